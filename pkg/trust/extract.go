package trust

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain"
	ledgerpolicy "github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// How a member makes a guest's extract, and takes its entries in.

const (
	// extractRest is the least time between two extracts.
	extractRest = 100 * time.Millisecond
	// maxExtractStreams leaves one guest room for a stream that has died unnoticed.
	maxExtractStreams = 4
)

// extractBuckets are those from which a guest may get entries.
func extractBuckets() []string {
	return append(guestBuckets(), protocol.ServicesBucket, protocol.FilesBucket, protocol.EgressBucket, protocol.RoutesBucket)
}

// guestLedger is the part of a member's ledger that its guests need.
type guestLedger interface {
	Holders(buckets ...string) []blockchain.Entry
	IsOwnerLive(peer.ID) bool
	Merge(from peer.ID, live []peer.ID, entries []blockchain.Entry)
	ImportBeat(protocol.Heartbeat)
}

// guestRules is the policy in force, taken apart.
type guestRules struct {
	protocol.ExtractRules // with all the parts
	parts                 []policy.Part
}

func takeApart(s *roster.Statement, p *policy.Policy) (rules guestRules) {
	// The signature stays among the members, as the statement does.
	rules.Serial, rules.Time, rules.parts = s.Policy.Serial, s.Time, p.Parts(s.Sig)
	for _, part := range rules.parts {
		text, _ := json.Marshal(part) // every field has a plain type
		rules.Parts, rules.Hashes = append(rules.Parts, text), append(rules.Hashes, sha256.Sum256(text))
	}
	return rules
}

// GuestRules returns an admin's word to guests on the parts of the policy, or nil if they need none or have it.
func (d *Directory) GuestRules(admin roster.Admin) (*roster.Statement, error) {
	return d.endorseGuestRules(admin)
}

func (v *view) endorseGuestRules(admin roster.Admin) (*roster.Statement, error) {
	if v.guestRules == nil || !v.hosts {
		return nil, nil
	}
	if id := v.roster.RulesID(v.guestRules().ExtractRules); v.roster.Endorsement(id) == nil {
		return admin.Endorse([]roster.ID{id})
	}
	return nil, nil
}

// vouchForRules has an admin's node do that by itself.
func (m *managed) vouchForRules(r *roster.Roster) (*roster.Statement, error) {
	admin, err := r.Admin(m.config.Key, m.clock())
	if err != nil {
		return nil, nil
	}
	return m.view.Load().endorseGuestRules(admin)
}

// ServeGuest speaks protocol.ExtractProtocol with a guest until the stream fails or ctx ends. The caller then resets the stream.
func (g *Guard) ServeGuest(ctx context.Context, stream io.ReadWriter, guest peer.ID, ledger *blockchain.Ledger) error {
	m := g.managed
	if m == nil || g.guest != nil || !m.hosting.count(guest, +1) {
		return errors.New("no extract is served")
	}
	defer m.hosting.count(guest, -1)
	entries, stopEntries := ledger.Watch(extractBuckets()...)
	defer stopEntries()
	decided, stopDecided := g.Watch()
	defer stopDecided()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	reports := readFrames[protocol.GuestReport](ctx, cancel, stream, protocol.MaxGuestReport)

	var report protocol.GuestReport
	var last []byte
	for {
		asked := false
		select {
		case report = <-reports:
			asked = true
			m.takeReport(ledger, guest, report)
		case <-entries:
		case <-decided:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if !asked && last == nil {
			continue // the guest would take an extract without its entries for a refusal of them
		}
		start := time.Now()
		signed, err := m.extract(ledger, guest, report)
		switch {
		case err != nil:
			return err
		case !bytes.Equal(signed.Text, last):
			last, err = signed.Text, protocol.WriteFrame(stream, signed)
		case asked:
			err = protocol.WriteFrame(stream, protocol.SignedExtract{})
		}
		if err != nil {
			return err
		}
		wake.Rest(ctx, start, 10, 2*time.Second)
		wake.Sleep(ctx, extractRest)
	}
}

// count notes that a guest has opened or closed a stream, and reports whether it may.
func (h *hosting) count(guest peer.ID, change int) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.streams == nil {
		h.streams = map[peer.ID]int{}
	} else if h.streams[guest]+change > maxExtractStreams {
		return false
	}
	if h.streams[guest] += change; h.streams[guest] == 0 {
		delete(h.streams, guest)
	}
	return true
}

// readFrames reads until the stream fails, and then calls fail.
func readFrames[T any](ctx context.Context, fail context.CancelCauseFunc, stream io.Reader, limit int) <-chan T {
	frames := make(chan T)
	go func() {
		for {
			frame, err := protocol.ReadFrame[T](stream, limit)
			if err != nil {
				fail(err)
				return
			}
			select {
			case frames <- frame:
			case <-ctx.Done():
				return
			}
		}
	}()
	return frames
}

func reported(guest peer.ID, report protocol.GuestReport) (entries []blockchain.Entry) {
	for _, e := range report.Entries[:min(len(report.Entries), protocol.MaxGuestEntries)] {
		if e.Owner == guest && slices.Contains(guestBuckets(), e.Bucket) && blockchain.Entry(e).Name().Fits() {
			entries = append(entries, blockchain.Entry(e))
		}
	}
	return entries
}

// takeReport puts a guest's word in the ledger: the tombstones of what it holds, and then one key in each bucket.
func (m *managed) takeReport(ledger guestLedger, guest peer.ID, report protocol.GuestReport) {
	if beat := report.Beat; beat != nil && beat.Owner == guest && beat.Mode == uint8(blockchain.Enforce) {
		ledger.ImportBeat(*beat)
	}
	held := func() []blockchain.Entry {
		return slices.DeleteFunc(ledger.Holders(guestBuckets()...), func(e blockchain.Entry) bool { return e.Owner != guest })
	}
	entries, before := reported(guest, report), held()
	holds := func(among []blockchain.Entry, e blockchain.Entry) bool {
		return slices.ContainsFunc(among, func(other blockchain.Entry) bool { return other.Name() == e.Name() })
	}
	ledger.Merge(guest, []peer.ID{guest}, slices.DeleteFunc(slices.Clone(entries), func(e blockchain.Entry) bool { return !e.Deleted || !holds(before, e) }))

	var claims []blockchain.Entry
	kept := held()
	for _, e := range entries {
		inBucket := func(other blockchain.Entry) bool { return other.Bucket == e.Bucket }
		if !e.Deleted && !slices.ContainsFunc(claims, inBucket) && (holds(kept, e) || !slices.ContainsFunc(kept, inBucket)) {
			claims = append(claims, e)
		}
	}
	ledger.Merge(guest, nil, claims)
}

// extract returns all that a guest may know now. The same state gives the same text.
func (m *managed) extract(ledger guestLedger, guest peer.ID, report protocol.GuestReport) (signed protocol.SignedExtract, err error) {
	if err := m.admitPeer(guest); err != nil {
		return signed, err
	}
	v := m.view.Load()
	if !v.isGuest(guest) {
		return signed, errors.New("not a guest")
	}
	known, admissions := m.acquaintancesOf(v, guest), v.roster.Admissions()
	var x protocol.Extract
	statements := slices.Concat(v.roster.Overrulings(), v.roster.Corrections(report.Believes))
	for _, id := range append(slices.Sorted(maps.Keys(known)), guest) {
		listed := protocol.ExtractMember{ID: id, Live: ledger.IsOwnerLive(id)}
		if member, _ := v.roster.Member(id); v.roster.LoginOf(id) != nil {
			listed.Login = &protocol.ExtractLogin{Tags: member.Tags, User: member.User, Until: member.Until}
		}
		x.Members, statements = append(x.Members, listed), append(statements, admissions[id])
	}
	var endorsement *roster.Statement
	x.Rules, endorsement = v.rulesFor(guest, known)
	statements = slices.DeleteFunc(append(statements, endorsement), isNil)
	slices.SortFunc(statements, func(a, b *roster.Statement) int { return bytes.Compare(a.Text(), b.Text()) })
	x.Statements = encodeAll(slices.Compact(statements), math.MaxInt)

	holders := ledger.Holders(extractBuckets()...)
	for _, e := range holders {
		if v.shows(guest, known, e) {
			x.Entries = append(x.Entries, protocol.Entry(e))
		}
	}
	slices.SortFunc(x.Entries, func(a, b protocol.Entry) int {
		return cmp.Or(cmp.Compare(a.Bucket, b.Bucket), cmp.Compare(a.Key, b.Key))
	})
	x.Taken, x.Subnet = v.refusedClaims(reported(guest, report), holders), v.commonSubnet(holders)

	if signed.Text, err = json.Marshal(x); err == nil {
		signed.Sig, err = m.config.Key.Sign(signed.SignedBytes(m.network.ID, guest))
	}
	return signed, err
}

// rulesFor returns the parts of the policy that concern a guest, once an admin has vouched for them.
func (v *view) rulesFor(guest peer.ID, known acquaintances) (*protocol.ExtractRules, *roster.Statement) {
	if v.guestRules == nil {
		return nil, nil
	}
	all := v.guestRules()
	rules, endorsement := all.ExtractRules, v.roster.Endorsement(v.roster.RulesID(all.ExtractRules))
	if rules.Parts = nil; endorsement == nil {
		return nil, nil
	}
	member := func(id peer.ID) (policy.Member, bool) { return v.access.Members[id], id == guest || known[id] }
	for i, part := range all.parts {
		if v.policy.Concerns(part, v.access.Members[guest], member) {
			rules.Parts = append(rules.Parts, all.Parts[i])
		}
	}
	return &rules, endorsement
}

// shows reports whether an entry is for a guest's eyes.
func (v *view) shows(guest peer.ID, known acquaintances, e blockchain.Entry) bool {
	var name protocol.Name
	switch {
	case e.Owner == guest:
		return true
	case !known.has(e.Owner), ledgerpolicy.DeviceIn(e.Value) != "":
		return false
	case e.Bucket == protocol.NodesBucket: // its owner leaves such circuits out, once it has heard of the guest
		return !slices.ContainsFunc(presenceOf(e.Value, false).via, func(relay peer.ID) bool { return v.hides(known, relay) })
	case e.Bucket == protocol.NamesBucket && (e.Value.Unmarshal(&name) != nil || name.Published):
		return false
	}
	return known[e.Owner] && v.policy.MayUse(v.access.Members[guest], v.access.Members[e.Owner], policy.LedgerKey{Bucket: e.Bucket, Key: e.Key})
}

// refusedClaims tells of one address and one name at most, so that a report tests no more than that.
func (v *view) refusedClaims(claims, holders []blockchain.Entry) (taken []protocol.ExtractKey) {
	for _, bucket := range []string{protocol.MachinesBucket, protocol.NamesBucket} {
		i := slices.IndexFunc(claims, func(e blockchain.Entry) bool { return e.Bucket == bucket && !e.Deleted })
		if i < 0 {
			continue
		}
		e := claims[i]
		if v.permit(e, true) != nil || slices.ContainsFunc(holders, func(held blockchain.Entry) bool { return held.Name() == e.Name() && held.Owner != e.Owner }) {
			taken = append(taken, protocol.ExtractKey{Bucket: bucket, Key: e.Key})
		}
	}
	return taken
}

// commonSubnet returns the subnet in which most members have their address.
func (v *view) commonSubnet(holders []blockchain.Entry) (common netip.Prefix) {
	users := map[netip.Prefix]int{}
	for _, e := range holders {
		var machine protocol.Machine
		if e.Bucket == protocol.MachinesBucket && !v.isGuest(e.Owner) && e.Value.Unmarshal(&machine) == nil {
			if subnet, err := netip.ParsePrefix(machine.Subnet); err == nil {
				users[subnet]++
			}
		}
	}
	for _, subnet := range slices.SortedFunc(maps.Keys(users), netip.Prefix.Compare) {
		if users[subnet] > users[common] {
			common = subnet
		}
	}
	return common
}

// WouldConnect reports whether the rules connect a guest that joins on those terms with a member.
func (d *Directory) WouldConnect(terms roster.Terms, id peer.ID) bool {
	return d.policy.Connects(d.policy.Tagged(subject("", terms)), d.access.Members[id])
}
