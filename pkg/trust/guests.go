package trust

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/mudler/edgevpn/internal/order"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/node/transport"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// How a member deals with guests: whom each may know of, and what it may write.

// maxGuestJoin bounds the frames of a peer that holds no token.
const maxGuestJoin = 32 << 10

var (
	errGuest       = errors.New("a guest of this managed network")
	errHidden      = errors.New("a guest that the rules do not connect with this node")
	errGuestWrites = errors.New("a guest writes nothing but its own address and name")
)

// guestBuckets are those in which a guest writes.
func guestBuckets() []string {
	return []string{protocol.NodesBucket, protocol.MachinesBucket, protocol.NamesBucket}
}

func (v *view) isGuest(p peer.ID) bool {
	_, guest := v.guests[p]
	return guest
}

// permitGuest takes only the kinds of address and name of which the ledger gives one owner few.
func permitGuest(e blockchain.Entry) error {
	var value struct {
		Subnet           string
		Published, Relay bool
	}
	switch {
	case e.Bucket == protocol.HealthcheckBucket && e.Version == 0: // the question whether it may count as live
	case !slices.Contains(guestBuckets(), e.Bucket):
		return errGuestWrites
	case e.Deleted:
	case e.Value.Unmarshal(&value) != nil, value.Published, value.Relay, e.Bucket == protocol.MachinesBucket && value.Subnet == "":
		return errGuestWrites
	}
	return nil
}

// presence is what the ledger says of how a member is reached.
type presence struct {
	live, relay bool
	via         []peer.ID // the relays that its addresses name
}

func presenceOf(value blockchain.Data, live bool) presence {
	var node protocol.Node
	_ = value.Unmarshal(&node) // the ledger has checked it
	p := presence{live: live, relay: node.Relay}
	for _, text := range node.Addrs {
		if relay := relayIn(text); relay != "" {
			p.via = append(p.via, relay)
		}
	}
	return p
}

func relayIn(addr string) (relay peer.ID) {
	if parsed, err := ma.NewMultiaddr(addr); err == nil {
		relay, _ = transport.RelayOf(parsed)
	}
	return relay
}

// acquaintances are the members that one guest may know of: true for those that it may talk to, and false for its relays.
type acquaintances map[peer.ID]bool

// hosting is a member's memory of its guests' acquaintances.
type hosting struct {
	mu        sync.Mutex
	presences map[peer.ID]presence
	view      *view // that known follows from
	known     map[peer.ID]acquaintances
	streams   map[peer.ID]int
}

// notePresences takes in the nodes bucket, and reports whether a guest's relays may have changed.
func (m *managed) notePresences(nodes []blockchain.Entry, live func(peer.ID) bool) bool {
	next := map[peer.ID]presence{}
	for _, e := range nodes {
		next[e.Owner] = presenceOf(e.Value, live(e.Owner))
	}
	h := &m.hosting
	h.mu.Lock()
	defer h.mu.Unlock()
	if maps.EqualFunc(next, h.presences, func(a, b presence) bool { return a.live == b.live && a.relay == b.relay && slices.Equal(a.via, b.via) }) {
		return false
	}
	h.presences, h.view = next, nil
	return true
}

// followGuests keeps the guests' relays in step with the ledger.
func (m *managed) followGuests(ledger *blockchain.Ledger) {
	if len(m.view.Load().guests) > 0 && m.notePresences(ledger.Holders(protocol.NodesBucket), ledger.IsOwnerLive) {
		m.changed()
	}
}

// acquaintancesOf returns nothing for a key that is no guest now. Do not change the map.
func (m *managed) acquaintancesOf(v *view, guest peer.ID) acquaintances {
	h := &m.hosting
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.view != v {
		h.view, h.known = v, map[peer.ID]acquaintances{}
	}
	if h.known[guest] == nil && errors.Is(v.admit(guest), errGuest) {
		h.known[guest] = v.acquaint(guest, h.presences, true)
	}
	return h.known[guest]
}

// acquaint gives a guest the members that the rules connect it with, the relays that an admin has named for it,
// and those without which it could not reach the former. Every member that has the same ledger comes to the same.
func (v *view) acquaint(guest peer.ID, presences map[peer.ID]presence, viaGuests bool) acquaintances {
	known := acquaintances{}
	for id, m := range v.access.Members {
		if id != guest && v.policy.Connects(v.access.Members[guest], m) {
			known[id] = true
		}
	}
	relays := v.relaysOf(guest, known, presences)
	for id := range known {
		switch p := presences[id]; {
		case p.relay: // it is reached directly
		case !v.isGuest(id): // see Advertisable
			if via := slices.DeleteFunc(slices.Clone(p.via), func(relay peer.ID) bool { return v.admit(relay) != nil }); len(via) == 1 {
				relays = append(relays, via[0])
			}
		case viaGuests: // a guest's word introduces nobody whom it does not know itself
			theirs := v.acquaint(id, presences, false)
			relays = append(relays, slices.DeleteFunc(slices.Clone(p.via), func(relay peer.ID) bool { return !theirs.has(relay) })...)
		}
	}
	for _, id := range relays {
		if v.admit(id) == nil && !known[id] {
			known[id] = false
		}
	}
	return known
}

func (a acquaintances) has(p peer.ID) bool {
	_, known := a[p]
	return known
}

// relaysOf returns the relays that an admin has named for a guest, and another for each that is gone.
func (v *view) relaysOf(guest peer.ID, talks acquaintances, presences map[peer.ID]presence) []peer.ID {
	named := v.guests[guest]
	gone := len(slices.DeleteFunc(slices.Clone(named), func(id peer.ID) bool { return v.admit(id) == nil && presences[id].live }))
	var others []peer.ID
	for id, p := range presences {
		if gone > 0 && p.live && p.relay && v.admit(id) == nil && v.roster.LoginOf(id) == nil && !slices.Contains(named, id) {
			others = append(others, id)
		}
	}
	rank := func(id peer.ID) string { sum := sha256.Sum256([]byte(guest + id)); return string(sum[:]) }
	slices.SortFunc(others, func(a, b peer.ID) int { return cmp.Or(order.Bools(talks[b], talks[a]), cmp.Compare(rank(a), rank(b))) })
	return slices.Concat(named, others[:min(gone, len(others))])
}

// IsGuest reports whether a key, which may be this node's, is or was a guest.
func (g *Guard) IsGuest(p peer.ID) bool {
	return g.guest != nil && p == g.self || g.managed != nil && p != g.self && g.managed.view.Load().isGuest(p)
}

// HasGuests reports whether the network has or had any, as far as this node knows.
func (g *Guard) HasGuests() bool { return g.managed != nil && len(g.managed.view.Load().guests) > 0 }

// ExpectsGuests reports whether an admin has invited any.
func (g *Guard) ExpectsGuests() bool { return g.managed != nil && g.managed.view.Load().hosts }

// MayAsk reports whether a peer may be told of other members by this node's DHT server. A guest
// knows this node's address and can make a new key, so once one is invited only members may.
func (g *Guard) MayAsk(p peer.ID) bool { return !g.ExpectsGuests() || g.Knows(p) }

// Acquainted reports whether two keys may know of each other, which is in doubt only for a guest.
func (g *Guard) Acquainted(a, b peer.ID) bool {
	if g.managed == nil || g.guest != nil {
		return true
	}
	v := g.managed.view.Load()
	return (!v.isGuest(a) || g.managed.acquaintancesOf(v, a).has(b)) && (!v.isGuest(b) || g.managed.acquaintancesOf(v, b).has(a))
}

// Advertisable returns those of this node's addresses that its record may hold. Guests that know of
// the node read that, so it leaves out a circuit through a member that one of them is not to know of.
// If that leaves a node behind a NAT with none, it keeps one, and the guests are told of that relay.
func (g *Guard) Advertisable(addrs []string, reachable bool) []string {
	if !g.HasGuests() || g.guest != nil {
		return addrs
	}
	v := g.managed.view.Load()
	var readers []acquaintances
	needed := false
	for guest := range v.guests {
		if known := g.managed.acquaintancesOf(v, guest); known.has(g.self) {
			readers, needed = append(readers, known), needed || known[g.self] && !reachable
		}
	}
	kept := slices.DeleteFunc(slices.Clone(addrs), func(addr string) bool {
		return slices.ContainsFunc(readers, func(known acquaintances) bool { return v.hides(known, relayIn(addr)) })
	})
	viaMember := func(addr string) bool { return v.admit(relayIn(addr)) == nil }
	if i := slices.IndexFunc(addrs, viaMember); needed && i >= 0 && !slices.ContainsFunc(kept, viaMember) {
		return append(kept, addrs[i])
	}
	return kept
}

func (v *view) hides(known acquaintances, p peer.ID) bool {
	_, isMember := v.access.Members[p]
	return isMember && !known.has(p)
}

// admitPeer is view.admit for a link, which a guest may have with its acquaintances.
func (m *managed) admitPeer(p peer.ID) error {
	v := m.view.Load()
	switch err := v.admit(p); {
	case !errors.Is(err, errGuest):
		return err
	case v.admit(m.self) != nil || !m.acquaintancesOf(v, p).has(m.self):
		return errHidden
	}
	return nil
}

// GuestSecret keys the hellos that have a guest at one end.
func (g *Guard) GuestSecret() [32]byte { return protocol.GuestSecret(g.managed.network.ID) }

// VetGuest runs the admission exchange of a link that has a guest at one end. See protocol.GuestSecret.
func (g *Guard) VetGuest(stream protocol.AdmissionStream, p peer.ID, saysGuest bool) error {
	if g.guest != nil {
		return g.guest.vet(stream, p, saysGuest)
	}
	m := g.managed
	theirs, err := stream.Exchange(protocol.AdmissionMessage{Format: protocol.Format}, maxGuestJoin)
	if err != nil {
		return err
	}
	refusal := m.witnessGuest(p, theirs.Join)
	ours := m.answerGuest(p, refusal, theirs.Format)
	if _, err = stream.Exchange(ours, maxGuestJoin); err == nil && ours.Refusal != "" {
		err = fmt.Errorf("%w, nor this node it: %s", link.ErrRefused, ours.Refusal)
	}
	return err
}

// witnessGuest admits a guest on its invite. One that is in already may use another, for its relays.
func (m *managed) witnessGuest(p peer.ID, text json.RawMessage) protocol.AdmissionRefusal {
	join, err := m.network.Decode(text)
	if err != nil {
		return ""
	}
	if id, terms, _ := join.Admits(); id != p || join.Join == nil || !terms.IsGuest() {
		return ""
	}
	if v := m.view.Load(); errors.Is(v.admit(p), errGuest) && v.admit(m.self) == nil && !v.roster.HasSeat(join) {
		now := m.now()
		_ = m.declare(func(r *roster.Roster) (*roster.Statement, error) { return r.Witness(m.config.Key, join, now) }) // it stays as it is
		return ""
	}
	return admission{managed: m, peer: p}.witness(text)
}

// answerGuest shows who this node is only to a guest that may know. One that is out learns only why.
func (m *managed) answerGuest(p peer.ID, refusal protocol.AdmissionRefusal, format int) protocol.AdmissionMessage {
	v := m.view.Load()
	switch admissions := v.roster.Admissions(); {
	case !v.isGuest(p), format < requiredFormat(v.roster):
	case admissions[p] == nil: // its last terms were a sign-in's
	case m.admitPeer(p) == nil:
		shown := append(v.roster.Overrulings(), admissions[m.self])
		return protocol.AdmissionMessage{Statements: encodeAll(slices.DeleteFunc(shown, isNil), maxProof-briefProof)}
	case errors.Is(v.admit(p), errRevoked), errors.Is(v.admit(p), errEnded):
		shown := v.roster.Corrections([]roster.ID{admissions[p].ID()})
		return protocol.AdmissionMessage{Refusal: cmp.Or(refusal, protocol.AdmissionNotMember), Statements: encodeAll(shown, maxProof-briefProof)}
	}
	return protocol.AdmissionMessage{Refusal: cmp.Or(refusal, protocol.AdmissionNotMember)}
}

func isNil(s *roster.Statement) bool { return s == nil }

// memberLinks leaves out the links with guests, which are no company and whose clocks count for nothing.
type memberLinks struct{ all Links }

func (l memberLinks) Links() []link.Info {
	return slices.DeleteFunc(l.all.Links(), func(info link.Info) bool { return info.Guest })
}

func (l memberLinks) Readmit() { l.all.Readmit() }
