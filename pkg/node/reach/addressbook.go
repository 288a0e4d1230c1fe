package reach

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/mudler/edgevpn/pkg/discovery"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/node/transport"
)

const (
	// maxStrangers bounds the peers known only from mDNS or the DHT.
	maxStrangers = 256
	maxWorked    = 3
	// natMemory is how long a NAT may let a peer in after our last packet to it.
	natMemory = 3 * time.Minute
)

// Member is what the ledger says of another node.
type Member struct {
	Advert
	Name string
	Live bool
}

// contact is all that is known of how to reach one peer.
type contact struct {
	Member                // its addresses outlast its entry in the ledger
	given  []ma.Multiaddr // as a bootstrap peer
	heard  []ma.Multiaddr // from mDNS or the DHT
	worked []ma.Multiaddr // of the latest links

	member     bool      // it has proved the token, or the ledger has listed it
	remembered bool      // it was read from the disk
	foreign    bool      // it is no EdgeVPN node
	order      uint64    // higher for one linked or heard of more recently
	touched    time.Time // when we last sent it anything
	dials
}

// dials is the seeker's record of a contact.
type dials struct {
	fresh    bool      // not tried since the start, or since news of it
	since    time.Time // when it became fresh
	dialling bool
	failures int       // in a row
	failedAt time.Time // the latest
	firstTry time.Time // of that row
	err      error
	missed   int // tries that failed while other members were in reach
}

// addressBook holds the contacts.
type addressBook struct {
	self   peer.ID
	public bool // the bootstrap peers are the public DHT's

	mu       sync.Mutex
	contacts map[peer.ID]*contact
	order    uint64
	met      int // dials to non-members that have come due since metSince
	metSince time.Time
}

// CheckBootstrap says why addr cannot name a bootstrap peer, or returns nil.
func CheckBootstrap(addr ma.Multiaddr) error {
	at, id := peer.SplitAddr(addr)
	if id == "" {
		return fmt.Errorf("%s does not end in /p2p/ and a peer ID", addr)
	}
	return CheckDialable(at)
}

// CheckDialable says why nobody could dial addr, or returns nil.
func CheckDialable(addr ma.Multiaddr) error {
	at, isIP := transport.Endpoint(addr)
	switch {
	case len(addr) == 0:
		return errors.New("a peer ID alone is no address")
	case len(addr) == 1 && addr[0].Code() == ma.P_DNSADDR:
		return nil
	case transport.KindOf(addr) == transport.Unknown:
		return fmt.Errorf("%s has none of /udp/PORT/quic-v1, /tcp/PORT, /tcp/PORT/ws and /tcp/PORT/wss", addr)
	case isIP && (at.Port() == 0 || at.Addr().IsUnspecified() || at.Addr().IsMulticast()):
		return fmt.Errorf("%s is not the address and port of a host", addr)
	}
	return nil
}

func openAddressBook(c Config, self peer.ID) (*addressBook, error) {
	b := &addressBook{self: self, contacts: map[peer.ID]*contact{}}
	bootstrap := c.Bootstrap
	if len(bootstrap) == 0 && c.DHT != nil {
		b.public, bootstrap = true, discovery.PublicBootstrapPeers()
	}
	if err := b.load(c); err != nil {
		return nil, err
	}
	for i, addr := range slices.Concat(bootstrap, c.Inviters) {
		if err := CheckBootstrap(addr); err != nil {
			return nil, fmt.Errorf("bootstrap peer: %w", err)
		}
		// Every member may be given the same list, the bootstrap peers included.
		if at, id := peer.SplitAddr(addr); id != self {
			entry := b.contactLocked(id)
			entry.given, entry.foreign = append(entry.given, at), b.public && i < len(bootstrap)
			entry.refresh()
		}
	}
	return b, nil
}

func (b *addressBook) contactLocked(p peer.ID) *contact {
	c := b.contacts[p]
	if c == nil {
		c = &contact{}
		b.contacts[p] = c
		b.promoteLocked(c)
	}
	return c
}

func (b *addressBook) promoteLocked(c *contact) {
	b.order++
	c.order = b.order
}

// refresh makes a dial due.
func (d *dials) refresh() {
	if !d.fresh {
		d.fresh, d.since = true, time.Now()
	}
}

// trimLocked drops the oldest contacts of a kind that has grown past its limit.
func (b *addressBook) trimLocked(limit int, kind func(*contact) bool) {
	var ids []peer.ID
	for p, c := range b.contacts {
		if len(c.given) == 0 && kind(c) {
			ids = append(ids, p)
		}
	}
	if len(ids) > limit {
		for _, p := range b.newestFirstLocked(ids)[limit:] {
			delete(b.contacts, p)
		}
	}
}

func (b *addressBook) newestFirstLocked(ids []peer.ID) []peer.ID {
	slices.SortFunc(ids, func(x, y peer.ID) int { return int(b.contacts[y].order - b.contacts[x].order) })
	return ids
}

// get returns a copy of a contact. Its slices are never changed in place.
func (b *addressBook) get(p peer.ID) contact {
	b.mu.Lock()
	defer b.mu.Unlock()
	if c := b.contacts[p]; c != nil {
		return *c
	}
	return contact{}
}

// all returns a copy of every contact.
func (b *addressBook) all() map[peer.ID]contact {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := make(map[peer.ID]contact, len(b.contacts))
	for p, c := range b.contacts {
		all[p] = *c
	}
	return all
}

func (b *addressBook) bootstrapsAreMembers() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range b.contacts {
		if len(c.given) > 0 && !c.member {
			return false
		}
	}
	return true
}

func (b *addressBook) countLive() int { return b.countLiveWhere(func(peer.ID) bool { return true }) }

func (b *addressBook) countLiveWhere(counts func(peer.ID) bool) (live int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for p, c := range b.contacts {
		if c.Live && counts(p) {
			live++
		}
	}
	return live
}

func (b *addressBook) touch(p peer.ID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if c := b.contacts[p]; c != nil {
		c.touched = time.Now()
	}
}

// hear notes what mDNS or the DHT said, and reports whether it was news.
func (b *addressBook) hear(p peer.ID, addrs []ma.Multiaddr) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	c := b.contactLocked(p)
	news := slices.ContainsFunc(addrs, func(addr ma.Multiaddr) bool { return !ma.Contains(c.heard, addr) })
	if news {
		c.heard = union(addrs, c.heard[:min(len(c.heard), maxAddrs/2)])
		c.refresh()
	}
	b.trimLocked(maxStrangers, func(c *contact) bool { return !c.member })
	return news
}

// linked notes a new link, and reports whether we did nothing to invite it.
func (b *addressBook) linked(l link.Info) (unsolicited bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	c := b.contactLocked(l.Peer)
	unsolicited = c.touched.IsZero() || time.Since(c.touched) > natMemory
	c.member, c.foreign, c.touched, c.dials = true, false, time.Now(), dials{dialling: c.dialling}
	b.promoteLocked(c)
	// The source port of a TCP connection leads nowhere.
	if at, _ := peer.SplitAddr(l.Addr); l.Kind == transport.QUIC || l.Outbound && l.Kind != transport.Circuit {
		c.worked = union([]ma.Multiaddr{at}, c.worked)
		c.worked = c.worked[:min(len(c.worked), maxWorked)]
	}
	b.trimLocked(maxAbsent, func(c *contact) bool { return c.member && !c.Live })
	return unsolicited
}

// setMembers takes in the ledger's list, and reports whether it was news.
func (b *addressBook) setMembers(members map[peer.ID]Member) (news bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for p, c := range b.contacts {
		if _, listed := members[p]; !listed && c.Live {
			c.Live, news = false, true
		}
	}
	for p, m := range members {
		c := b.contactLocked(p)
		if !sameAddrs(c.Addrs, m.Addrs) {
			// It has moved, or has told us its address for the first time.
			if len(c.Addrs) > 0 {
				c.heard = nil
			}
			c.failures, news = 0, true
		}
		if m.Live && !c.Live && len(c.given) == 0 {
			c.failures = 0
		}
		news = news || c.Live != m.Live || c.Relay != m.Relay
		c.Member, c.member = m, true
		if m.Live {
			c.missed = 0
		}
	}
	b.trimLocked(maxAbsent, func(c *contact) bool { return c.member && !c.Live })
	return news
}

// retryAll forgets the failures of the network that the host has left.
func (b *addressBook) retryAll() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for c := range maps.Values(b.contacts) {
		c.failures = 0
	}
}

// retryRefused ends the long wait after a peer has refused our token or our key.
func (b *addressBook) retryRefused() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for c := range maps.Values(b.contacts) {
		if errors.Is(c.err, link.ErrRefused) || errors.Is(c.err, link.ErrWrongToken) {
			c.failures, c.err = 0, nil
		}
	}
}

// Trusted reports whether p is a bootstrap peer, or was known before this run.
func (r *Reach) Trusted(p peer.ID) bool {
	c := r.addressBook.get(p)
	return len(c.given) > 0 || c.remembered
}

// SetMembers tells of the other nodes that the ledger lists.
func (r *Reach) SetMembers(members map[peer.ID]Member) {
	if r.addressBook.setMembers(members) {
		r.changed.Raise()
	}
}

// heard takes a peer that mDNS or the DHT has found.
func (r *Reach) heard(p peer.AddrInfo) {
	reachability := r.reachability.Load()
	addrs := slices.DeleteFunc(slices.Clone(p.Addrs), func(addr ma.Multiaddr) bool {
		// Our own ID at another's address is a clone, which a link will show.
		return CheckDialable(addr) != nil || p.ID == r.id && reachability.mayBeOwn(addr)
	})
	// A server gives all that a roaming member has had in a day, so each search tries others.
	rand.Shuffle(len(addrs), func(i, j int) { addrs[i], addrs[j] = addrs[j], addrs[i] })
	addrs = addrs[:min(len(addrs), maxAddrs)]
	slices.SortFunc(addrs, ma.Multiaddr.Compare)
	if len(addrs) > 0 && r.addressBook.hear(p.ID, addrs) {
		r.changed.Raise()
	}
}
