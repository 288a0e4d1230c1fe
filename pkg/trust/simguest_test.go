//go:build !race

package trust

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// visit is a schedule with a guest. The admin changes who may reach it and who may write a
// bucket, and removes entries, through partitions and crashes. The guest calls on every member,
// reports what it may not write, and tries the token too. Members lie in their extracts and write without the right.
type visit struct {
	*schedule
	guest  *guest
	signer entry.Signer
	others []*simNode // the members that never were admins

	plans   map[uint64]visitPlan // by the policy's serial
	given   []protocol.Extract   // all that honest members have made
	removed []blockchain.Entry
}

// visitPlan is what one policy says.
type visitPlan struct{ caller, writer *simNode }

func TestGuestsAndWriteGrants(t *testing.T) {
	events := map[string]int{}
	for seed := uint64(1); seed <= max(*seeds/6, 4); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { newVisit(newSchedule(t, seed, events)).play() })
	}
	t.Log(events)
	for _, event := range []string{"extracted", "turned away", "lied", "removed", "revoked", "called"} {
		if events[event] == 0 {
			t.Errorf("no schedule had anything %s", event)
		}
	}
}

func newVisit(s *schedule) *visit {
	v := &visit{schedule: s, others: []*simNode{s.nodes[2]}, plans: map[uint64]visitPlan{}}
	for range 3 {
		n := s.add()
		v.others = append(v.others, n)
		s.sign(s.first, s.root, func(a roster.Admin) (*roster.Statement, error) { return a.Pin(n.ID, n.Name, nil) })
	}
	s.pass(15 * time.Second)
	invite := s.token
	terms := InviteTerms{Tags: []string{"partner", protocol.GuestTag}, Member: roster.Terms{Relays: []peer.ID{s.first.ID}}, Expires: s.Wall().Add(time.Hour), Uses: 1}
	if s.sign(s.first, s.first.key, func(a roster.Admin) (statement *roster.Statement, err error) {
		invite, statement, err = NewInvite(a, s.token, terms)
		return statement, err
	}) == nil {
		s.t.Fatal("the guest cannot be invited")
	}
	key, id := s.newKey()
	g := must(New(Config{Network: invite, Key: key, Name: "guest", Logger: zap.NewNop()}))
	g.links, g.managed.clock, v.guest = noLinks{}, s.Wall, g.guest
	v.signer = s.AddAs(id, replica.Config{}).Config.Signer
	v.call(s.first)
	return v
}

func (v *visit) play() {
	for end := v.Now + chaos; v.Now < end; v.pass(time.Duration(v.Rand.IntN(10)) * beat) {
		switch n, dice := pick(v.schedule, v.others), v.Rand.IntN(100); {
		case dice < 8:
			v.plan()
		case dice < 10 && n != v.others[0]:
			if v.sign(v.first, v.root, func(a roster.Admin) (*roster.Statement, error) { return a.Revoke(n.ID, n.Name) }) != nil {
				v.revoked[n.ID] = true
				v.events["revoked"]++
			}
		case dice < 15:
			v.remove()
		case dice < 24:
			v.forceWrite(pick(v.schedule, []*simNode{n, cmp.Or(v.plans[n.roster().Serial()].writer, n)}))
		case dice < 34:
			v.lieToGuest(n)
		case dice < 45:
			v.call(pick(v.schedule, v.nodes))
		default:
			v.disturb(pick(v.schedule, v.nodes), dice)
			v.call(v.first)
		}
		v.checkGuest()
	}
	v.settle()
	last := v.plan()
	v.settle()
	for _, n := range v.others {
		v.lieToGuest(n)
	}
	v.call(v.first)
	v.call(v.first) // which corrects what the guest now reports
	for _, n := range v.nodes {
		if accepts := v.accepts(n, 22); accepts != (n == last.caller && !v.revoked[n.ID]) {
			v.t.Errorf("in the end the guest accepts %s: %t", n.Name, accepts)
		}
		if v.first.admits(n) {
			v.checkLedger(n, last)
		}
	}
}

func (v *visit) plan() visitPlan {
	p := visitPlan{pick(v.schedule, v.others), pick(v.schedule, v.others)}
	text := fmt.Sprintf("rules: [{from: any, to: any}, {from: %s, to: tag:partner, ports: 22}]\ngrants: {buckets: {notes: %s}}\n", p.caller.ID, p.writer.ID)
	if s := v.sign(v.first, v.first.key, func(a roster.Admin) (*roster.Statement, error) { return a.Apply(v.first.ID, text, nil) }); s != nil {
		v.plans[s.Policy.Serial] = p
	}
	return p
}

// forceWrite hands the neighbours an entry whether or not its writer may, or one that was removed.
func (v *visit) forceWrite(n *simNode) {
	e := v.entryBy(n.Config.Signer, "notes", fmt.Sprint(v.Rand.IntN(3)), n.Name)
	if v.removed != nil && v.Rand.IntN(2) == 0 {
		e = pick(v.schedule, v.removed)
	}
	for _, other := range n.Neighbours() {
		v.byID[other.ID].Merge(n.ID, nil, []blockchain.Entry{e})
	}
}

func (v *visit) entryBy(signer entry.Signer, bucket, key string, value any) blockchain.Entry {
	e := blockchain.Entry{Bucket: bucket, Key: key, Value: must(blockchain.Marshal(value)), Version: uint64(v.Wall().UnixNano()), UpdatedAt: v.Wall().Unix()}
	return e.SignedBy(signer)
}

func (v *visit) remove() {
	if held := v.first.Holders("notes"); held != nil {
		e := slices.MinFunc(held, entry.Compare)
		if v.sign(v.first, v.first.key, func(a roster.Admin) (*roster.Statement, error) {
			return a.Remove(roster.Remove{Bucket: e.Bucket, Key: e.Key, Owner: e.Owner, Version: e.Version})
		}) != nil {
			v.removed = append(v.removed, e)
			v.events["removed"]++
		}
	}
}

// spoken runs both ends of an exchange, and returns all that the member has sent.
func spoken(member, guest func(protocol.AdmissionStream) error) (string, error) {
	a, b := net.Pipe()
	var answer error
	var far sync.WaitGroup
	said := &recorder{Conn: b}
	far.Go(func() {
		defer b.Close()
		answer = member(protocol.AdmissionStream{Stream: said})
	})
	err := guest(protocol.AdmissionStream{Stream: a, Dialler: true})
	_ = a.Close()
	far.Wait()
	return said.text.String(), errors.Join(err, answer)
}

type recorder struct {
	net.Conn
	text strings.Builder
}

func (r *recorder) Write(p []byte) (int, error) {
	r.text.Write(p)
	return r.Conn.Write(p)
}

// call has the guest link with an honest member, report, and take its extract.
func (v *visit) call(n *simNode) {
	if !n.Running() {
		return
	}
	self := v.guest.self
	said, err := spoken(func(s protocol.AdmissionStream) error { return n.guard.vet(s, self) }, v.withToken)
	if err == nil || strings.Contains(said, `"Statements"`) && n.guard.IsGuest(self) {
		v.t.Fatalf("with the token, the guest gets from %s: %v, %s", n.Name, err, said)
	}

	plan := v.plans[n.roster().Serial()]
	said, err = spoken(func(s protocol.AdmissionStream) error { return n.guard.VetGuest(s, self, true) }, func(s protocol.AdmissionStream) error { return v.guest.vet(s, n.ID, false) })
	if n != v.first && n != plan.caller {
		if v.events["turned away"]++; err == nil || strings.Contains(said, n.ID.String()) {
			v.t.Fatalf("%s, which the rules do not connect with the guest, tells it: %v, %s", n.Name, err, said)
		}
	}
	if err != nil {
		return
	}
	report := v.guest.report(noEntries{})
	for _, e := range []blockchain.Entry{
		v.entryBy(v.signer, protocol.MachinesBucket, "10.1.0.100", protocol.Machine{PeerID: self.String(), Address: "10.1.0.100", Subnet: "10.1.0.0/24"}),
		v.entryBy(v.signer, protocol.MachinesBucket, "10.1.0.101", protocol.Machine{PeerID: self.String(), Address: "10.1.0.101"}),
		v.entryBy(v.signer, protocol.NamesBucket, "bank", protocol.Name{PeerID: self.String(), Published: true}),
		v.entryBy(v.signer, "open", "key", "value"),
	} {
		report.Entries = append(report.Entries, protocol.Entry(e))
		if e.Key != "10.1.0.100" {
			n.Merge(self, nil, []blockchain.Entry{e}) // as an accomplice would pass it on
		}
	}
	n.guard.takeReport(n, self, report)
	signed := must(n.guard.extract(n, self, report))
	for _, other := range v.others {
		known := other == plan.caller || slices.ContainsFunc(report.Believes, func(id roster.ID) bool {
			return v.guest.admissions[other.ID] != nil && v.guest.admissions[other.ID].ID() == id
		})
		if !known && (strings.Contains(string(signed.Text), other.ID.String()) || strings.Contains(string(signed.Text), `"`+other.Name+`"`)) {
			v.t.Fatalf("the extract of %s names %s", n.Name, other.Name)
		}
	}
	v.given = append(v.given, must(v.guest.open(n.ID, signed)).Extract)
	if v.guest.take(n.ID, signed) == nil {
		v.events["extracted"]++
	}
}

// withToken asks as a member would, and presents the guest's invite.
func (v *visit) withToken(s protocol.AdmissionStream) (err error) {
	for _, step := range []protocol.AdmissionMessage{{Format: protocol.Format}, {Join: v.guest.join.Text()}, {}, {}, {}} {
		if _, err = s.Exchange(step, protocol.MaxFrameSize); err != nil {
			break
		}
	}
	return err
}

// lieToGuest has a member replay an old extract, list all members, and make up a rule that lets everybody in.
func (v *visit) lieToGuest(n *simNode) {
	x := pick(v.schedule, v.given)
	x.Members, x.Statements = nil, slices.Clone(x.Statements)
	for _, s := range v.said {
		if s.Pin != nil {
			x.Members, x.Statements = append(x.Members, protocol.ExtractMember{ID: s.Pin.Peer, Live: true}), append(x.Statements, s.Text())
		}
	}
	if x.Rules != nil {
		rules := *x.Rules
		for _, part := range must(policy.Parse("rules: [{from: any, to: tag:partner}]", nil)).Parts(nil) {
			text := must(json.Marshal(part))
			if rules.Parts = append(slices.Clip(rules.Parts), text); v.Rand.IntN(4) == 0 {
				rules.Hashes = append(slices.Clip(rules.Hashes), sha256.Sum256(text))
			}
		}
		rules.Serial += uint64(v.Rand.IntN(2) * 1000)
		x.Rules = &rules
	}
	signed := protocol.SignedExtract{Text: must(json.Marshal(x))}
	signed.Sig = must(n.key.Sign(signed.SignedBytes(v.guest.network.ID, v.guest.self)))
	if v.guest.take(n.ID, signed) == nil {
		v.events["lied"]++
	}
}

func (v *visit) accepts(n *simNode, port uint16) bool {
	return v.guest.Access().Accepts(n.ID, policy.Target{Protocol: policy.TCP, Port: port})
}

// checkGuest holds that the guest lets in only whom the latest policy that an honest member has shown it does.
func (v *visit) checkGuest() {
	var latest uint64
	for _, x := range v.given {
		if x.Rules != nil {
			latest = max(latest, x.Rules.Serial)
		}
	}
	for _, n := range v.nodes {
		if v.accepts(n, 23) || v.accepts(n, 22) && n != v.plans[latest].caller {
			v.t.Fatalf("at %v the guest accepts %s, against policy %d", v.Now, n.Name, latest)
		} else if v.accepts(n, 22) {
			v.events["called"]++
		}
	}
}

func (v *visit) checkLedger(n *simNode, last visitPlan) {
	var guests []string
	for _, e := range n.Holders("notes", "open", protocol.MachinesBucket, protocol.NamesBucket) {
		if e.Owner == v.guest.self {
			guests = append(guests, e.Key)
		}
		if e.Bucket == "notes" && (e.Owner != last.writer.ID || slices.ContainsFunc(v.removed, func(gone blockchain.Entry) bool { return gone.Digest() == e.Digest() })) {
			v.t.Errorf("%s holds %s of %s", n.Name, e.Name(), e.Value)
		}
	}
	// This guest sends no heartbeats, so only the member that it has just called is sure to have its address.
	if !slices.Equal(guests, []string{"10.1.0.100"}) && (guests != nil || n == v.first) {
		v.t.Errorf("on %s the guest holds %q", n.Name, guests)
	}
}

type noEntries struct{ guestCopy }

func (noEntries) Own(...string) ([]blockchain.Entry, *protocol.Heartbeat) { return nil, nil }

func (n *simNode) Holders(buckets ...string) (all []blockchain.Entry) {
	for _, bucket := range buckets {
		if n.Core == nil {
			break
		}
		for keyState := range n.Core.KeyStates(bucket) {
			if holder := keyState.Holder(); holder != nil {
				all = append(all, holder.Entry)
			}
		}
	}
	return all
}

func (n *simNode) IsOwnerLive(id peer.ID) bool { return n.Core.Life(id) == merge.Live }

func (n *simNode) Merge(from peer.ID, live []peer.ID, entries []blockchain.Entry) {
	_ = n.Step(func() error {
		for _, id := range live {
			n.Core.Heard(id)
		}
		for _, e := range entries {
			n.Core.Import(from, e)
		}
		return nil
	})
}

func (*simNode) ImportBeat(protocol.Heartbeat) {}
