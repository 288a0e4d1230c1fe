package trust

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

const (
	// takenLife is how long a guest leaves a key alone that it was told it cannot have.
	takenLife, maxTaken = 10 * time.Minute, 1024
	// introducedLife is how long a member that no extract lists counts by what it has shown, unless it is linked.
	introducedLife = time.Minute
)

// ErrGuest is a guest's answer to what only a member has.
var ErrGuest = errors.New("this node is a guest, and has neither the network's roster nor its policy: `edgevpn status` shows whom it may talk to")

var (
	errTaken    = errors.New("it is another member's")
	errUnlisted = errors.New("no extract lists it")
)

// guest is the guard of a node that is a guest. It makes the view that a member's
// guard would, out of extracts. Of those it believes only what an admin or an owner
// has signed, so a member that lies can leave things out, and another source makes up for that.
type guest struct {
	*managed
	listed atomic.Pointer[map[protocol.Hash]bool] // the digests of the entries in the extracts

	// known orders changes of view, and guards the rest. The ledger is never called under it.
	known      sync.Mutex
	decisions  *roster.Roster                // revocations and endorsements
	admissions map[peer.ID]*roster.Statement // the latest of each key, so that an earlier one cannot come back
	rules      *guestRules                   // the latest
	extracts   map[peer.ID]*extract          // by source
	witnessed  map[peer.ID]bool              // a member's extract has listed them
	introduced map[peer.ID]time.Time
	taken      map[policy.LedgerKey]time.Time
}

// extract is one source's latest.
type extract struct {
	protocol.Extract
	signed protocol.SignedExtract
	open   bool // its stream is
}

// vet is the guest's side of the exchange that protocol.GuestSecret describes.
func (g *guest) vet(stream protocol.AdmissionStream, p peer.ID, saysGuest bool) error {
	ours := protocol.AdmissionMessage{Format: protocol.Format}
	if g.join != nil && !saysGuest {
		ours.Join = g.join.Text()
	}
	if _, err := stream.Exchange(ours, maxGuestJoin); err != nil {
		return err
	}
	theirs, err := stream.Exchange(protocol.AdmissionMessage{}, maxProof)
	if err != nil {
		return err
	}
	g.change(func() {
		g.learnLocked(theirs.Statements)
		if theirs.Refusal == "" && !saysGuest && g.admissions[p] != nil && len(g.introduced) < protocol.MaxExtractMembers {
			g.introduced[p] = g.clock()
		}
	})
	switch v := g.view.Load(); {
	case theirs.Refusal != "":
		if !v.isGuest(g.self) { // one that has joined needs its invite no more
			admission{managed: g.managed, peer: p}.noteRefusal(theirs.Refusal)
		}
		return link.ErrRefused
	case v.isGuest(p) != saysGuest:
		return errStranger
	}
	return g.admit(p)
}

func (g *guest) admit(p peer.ID) error {
	v := g.view.Load()
	if err := v.admit(p); !errors.Is(err, errGuest) {
		return err
	} else if p != g.self && !v.policy.Connects(v.access.Self, v.access.Members[p]) {
		return errHidden
	}
	return nil
}

// learnLocked keeps the admins' decisions among statements, and each key's latest admission.
func (g *guest) learnLocked(texts []json.RawMessage) {
	have := map[roster.ID]bool{}
	for _, s := range g.admissions {
		have[s.ID()] = true
	}
	var decisions, admissions []*roster.Statement
	for _, text := range texts {
		if id := roster.IDOf(text); have[id] || g.decisions.Has(id) {
			continue
		}
		switch s, err := g.network.Decode(text); {
		case err != nil: // it may be a later release's, and admits nobody here
		case s.Revoke != nil, s.Confirm != nil:
			decisions = append(decisions, s)
		case s.Pin != nil, s.Join != nil:
			admissions = append(admissions, s)
		}
	}
	g.decisions = g.decisions.With(decisions...)
	for _, s := range admissions {
		id, _, granted := s.Admits()
		if before := g.admissions[id]; before != nil && g.decisions.Stands(before) {
			if _, _, earlier := before.Admits(); granted < earlier || granted == earlier && s.Pin == nil {
				continue
			}
		}
		if g.decisions.Stands(s) {
			g.admissions[id] = s
		}
	}
}

// take checks a member's extract, and makes it count.
func (g *guest) take(source peer.ID, signed protocol.SignedExtract) error {
	x, err := g.open(source, signed)
	if err != nil {
		return err
	}
	g.change(func() {
		g.learnLocked(x.Statements)
		g.learnRulesLocked(x.Rules)
		x.open, g.extracts[source] = true, x
		g.witnessLocked(source, x.Members)
		maps.DeleteFunc(g.extracts, func(id peer.ID, other *extract) bool { return !other.open && !g.namedLocked(id) })
		for _, key := range x.Taken {
			if len(g.taken) < maxTaken && key.Bucket != protocol.NodesBucket {
				g.taken[policy.LedgerKey(key)] = g.clock()
			}
		}
	})
	if err := g.view.Load().admit(source); err != nil {
		return fmt.Errorf("the extract is signed by a key that is %w", err)
	}
	return nil
}

// seatedLocked reports whether a key's admission is enough. Anybody who has seen an invite can
// make a Join, long after it is spent, so that takes the word of a member, as it does among members.
func (g *guest) seatedLocked(id peer.ID) bool {
	s := g.admissions[id]
	return s != nil && (s.Pin != nil || id == g.self || g.witnessed[id] || g.namedLocked(id))
}

// witnessLocked takes a member's word that those whom it lists have joined. An ephemeral member leaves
// nothing behind that could tell of its end, so it counts only while a lasting one lists it.
func (g *guest) witnessLocked(source peer.ID, listed []protocol.ExtractMember) {
	all, counting := g.sourcesLocked(g.clock().UnixMilli(), slices.Collect(maps.Keys(g.extracts))...)
	lasting, present := slices.DeleteFunc(slices.Clone(counting), g.isEphemeralLocked), map[peer.ID]bool{}
	for _, id := range lasting {
		for _, m := range g.extracts[id].Members {
			present[m.ID] = true
		}
	}
	for _, m := range listed {
		if slices.Contains(all, source) && (present[m.ID] || !g.isEphemeralLocked(m.ID)) {
			g.witnessed[m.ID] = true
		}
	}
	maps.DeleteFunc(g.witnessed, func(id peer.ID, _ bool) bool {
		return g.admissions[id] == nil || len(lasting) > 0 && !present[id] && g.isEphemeralLocked(id)
	})
}

func (g *guest) isEphemeralLocked(id peer.ID) bool {
	if g.admissions[id] == nil {
		return false
	}
	_, terms, _ := g.admissions[id].Admits()
	return terms.Ephemeral()
}

func (g *guest) open(source peer.ID, signed protocol.SignedExtract) (*extract, error) {
	x := &extract{signed: signed}
	if !entry.Verify(source, signed.SignedBytes(g.network.ID, g.self), signed.Sig) {
		return nil, fmt.Errorf("%w: the extract's signature is wrong", protocol.ErrBadFrame)
	} else if json.Unmarshal(signed.Text, &x.Extract) != nil || len(x.Members) > protocol.MaxExtractMembers || len(x.Taken) > protocol.MaxGuestEntries {
		return nil, fmt.Errorf("%w: not an extract", protocol.ErrBadFrame)
	}
	return x, nil
}

// learnRulesLocked takes the parts that an admin has vouched for, unless it has a later policy's.
// Sources may give different parts of the same, so those add up.
func (g *guest) learnRulesLocked(offered *protocol.ExtractRules) {
	if offered == nil || !g.endorsedLocked(*offered) {
		return
	}
	later := 1
	if g.rules != nil && g.endorsedLocked(g.rules.ExtractRules) {
		later = cmp.Or(cmp.Compare(offered.Serial, g.rules.Serial), cmp.Compare(offered.Time, g.rules.Time))
	}
	if later < 0 {
		return
	} else if later > 0 {
		g.rules = &guestRules{ExtractRules: protocol.ExtractRules{Serial: offered.Serial, Time: offered.Time, Hashes: offered.Hashes}}
	}
	wanted := map[roster.ID]bool{}
	for _, hash := range g.rules.Hashes {
		wanted[hash] = true
	}
	for _, text := range g.rules.Parts {
		delete(wanted, sha256.Sum256(text))
	}
	for _, text := range offered.Parts {
		var part policy.Part
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.DisallowUnknownFields() // a later release's may narrow the rule
		if hash := roster.ID(sha256.Sum256(text)); wanted[hash] && decoder.Decode(&part) == nil {
			delete(wanted, hash)
			g.rules.Parts, g.rules.parts = append(g.rules.Parts, text), append(g.rules.parts, part)
		}
	}
}

func (g *guest) endorsedLocked(rules protocol.ExtractRules) bool {
	return g.decisions.Endorsement(g.decisions.RulesID(rules)) != nil
}

// change alters what the guest knows, and makes the view anew.
func (g *guest) change(alter func()) {
	now := g.clock()
	var linked []link.Info
	if g.links != nil {
		linked = g.links.Links()
		now = now.Add(max(g.now().Sub(now), 0)) // no peer's clock puts an end off
	}
	g.known.Lock()
	defer g.known.Unlock()
	alter()
	maps.DeleteFunc(g.taken, func(_ policy.LedgerKey, at time.Time) bool { return g.clock().Sub(at).Abs() > takenLife })
	maps.DeleteFunc(g.introduced, func(id peer.ID, at time.Time) bool {
		return g.clock().Sub(at).Abs() > introducedLife && !slices.ContainsFunc(linked, func(l link.Info) bool { return l.Peer == id })
	})
	g.view.Store(g.viewLocked(now.UnixMilli()))
	wake.Up(g.wake)
}

// believedLocked returns the admissions of this node, of its sources, and of the members that they list.
func (g *guest) believedLocked(sources []peer.ID) []*roster.Statement {
	ids := slices.Concat(slices.Collect(maps.Keys(g.introduced)), slices.Collect(maps.Keys(g.extracts)), []peer.ID{g.self})
	for _, source := range sources {
		for _, m := range g.extracts[source].Members {
			ids = append(ids, m.ID)
		}
	}
	slices.Sort(ids)
	var believed []*roster.Statement
	for _, id := range slices.Compact(ids) {
		if g.seatedLocked(id) {
			believed = append(believed, g.admissions[id])
		}
	}
	return believed
}

// sourcesLocked lists the members, other than guests, among the candidates, and then those of
// them whose extracts count. What one said that is out of reach gives way to any that is in reach.
func (g *guest) sourcesLocked(now int64, candidates ...peer.ID) (all, counting []peer.ID) {
	r := g.decisions.Extract(now, slices.Collect(maps.Values(g.admissions)), nil)
	for _, id := range candidates {
		if m, isMember := r.Member(id); isMember && !m.IsGuest() && g.seatedLocked(id) {
			if all = append(all, id); g.extracts[id].open {
				counting = append(counting, id)
			}
		}
	}
	if counting == nil {
		return all, all
	}
	return all, counting
}

// namedLocked reports whether an admin has named a member as this guest's relay.
func (g *guest) namedLocked(id peer.ID) bool {
	for _, s := range []*roster.Statement{g.admissions[g.self], g.join} {
		if s != nil {
			if _, terms, _ := s.Admits(); slices.Contains(terms.Relays, id) {
				return true
			}
		}
	}
	return false
}

// signedInLocked returns the members that count on a named relay's word, which may be out of reach, while any source lists them.
func (g *guest) signedInLocked(all, counting []peer.ID, parts []policy.Part) map[peer.ID]roster.Terms {
	listed, signedIn := map[peer.ID]bool{}, map[peer.ID]roster.Terms{}
	for _, source := range counting {
		for _, m := range g.extracts[source].Members {
			listed[m.ID] = true
		}
	}
	for _, source := range slices.DeleteFunc(slices.Clone(all), func(id peer.ID) bool { return !g.namedLocked(id) }) {
		for _, m := range g.extracts[source].Members {
			if l := m.Login; l != nil && listed[m.ID] && m.ID != g.self && l.Until > signedIn[m.ID].Until && policy.SignsIn(parts, l.Tags) {
				signedIn[m.ID] = roster.Terms{Tags: l.Tags, User: l.User, Until: l.Until}
			}
		}
	}
	return signedIn
}

// partsLocked returns the rules, unless this node is out, or knows them to be overruled or older than its own terms.
func (g *guest) partsLocked(now int64) []policy.Part {
	own := g.admissions[g.self]
	if own == nil || g.rules == nil || !g.endorsedLocked(g.rules.ExtractRules) {
		return nil
	}
	_, isMember := g.decisions.Extract(now, append(g.successorsLocked(), own), nil).Member(g.self)
	if _, terms, _ := own.Admits(); !isMember || g.rules.Serial < terms.Serial {
		return nil
	}
	return g.rules.parts
}

func (g *guest) viewLocked(now int64) *view {
	all, sources := g.sourcesLocked(now, slices.Sorted(maps.Keys(g.extracts))...)
	believed, parts := g.believedLocked(sources), g.partsLocked(now)
	if len(g.admissions) > 2*protocol.MaxExtractMembers {
		maps.DeleteFunc(g.admissions, func(_ peer.ID, s *roster.Statement) bool { return !slices.Contains(believed, s) })
	}
	r := g.decisions.Extract(now, append(believed, g.successorsLocked()...), g.signedInLocked(all, sources, parts))
	var members []policy.Member
	guests := map[peer.ID][]peer.ID{}
	for _, m := range r.Members() {
		if members = append(members, subject(m.ID, m.Terms)); m.IsGuest() {
			guests[m.ID] = nil
		}
	}
	v := newView(r, g.self, g.config.Inbound, &view{roster: r, parsed: policy.Assemble(parts, members)})
	if v.guests, v.taken = guests, maps.Clone(g.taken); g.admissions[g.self] != nil {
		guests[g.self] = nil
	}
	g.listLocked(v, sources)
	return v
}

// successorsLocked returns the admissions that end other keys', whether or not a source lists them.
func (g *guest) successorsLocked() (all []*roster.Statement) {
	for _, s := range g.admissions {
		if _, terms, _ := s.Admits(); terms.Replaces != nil {
			all = append(all, s)
		}
	}
	return all
}

// listLocked notes which entries the ledger may hold. If none tells the subnet, it gives the policy a source's.
func (g *guest) listLocked(v *view, sources []peer.ID) {
	listed, addressed := map[protocol.Hash]bool{}, false
	var subnet netip.Prefix
	for _, source := range sources {
		x := g.extracts[source]
		for _, e := range x.Entries {
			owner, isMember := v.access.Members[e.Owner]
			if isMember && (e.Bucket == protocol.NodesBucket || v.policy.MayUse(v.access.Self, owner, policy.LedgerKey{Bucket: e.Bucket, Key: e.Key})) {
				listed[blockchain.Entry(e).Digest()] = true
				addressed = addressed || e.Bucket == protocol.MachinesBucket && e.Owner != g.self
			}
		}
		if p := x.Subnet; p.Addr().Is4() && iprange.IsPrivate(p) && p.Bits() <= 30 {
			subnet = cmp.Or(subnet, p.Masked())
		}
	}
	if g.listed.Store(&listed); !addressed {
		v.policy.Settings.Subnet = cmp.Or(v.policy.Settings.Subnet, subnet)
	}
}

// permit makes the ledger a copy of the extracts, with this node's own address and name.
func (g *guest) permit(e blockchain.Entry) error {
	v := g.view.Load()
	if e.Owner == g.self {
		return cmp.Or(permitGuest(e), v.permit(e, true))
	}
	if asksOfLife := e.Bucket == protocol.HealthcheckBucket && e.Version == 0; !asksOfLife && !(*g.listed.Load())[e.Digest()] {
		return blockchain.Routine{Cause: errUnlisted}
	} else if err := v.permit(e, true); err != nil {
		return blockchain.Routine{Cause: err}
	}
	return nil
}
