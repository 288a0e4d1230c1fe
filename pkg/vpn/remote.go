package vpn

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/packet"
	"github.com/mudler/edgevpn/pkg/vpn/path"
	"github.com/mudler/edgevpn/pkg/vpn/session"
)

const (
	// maxEvents is how many control messages of one peer may wait.
	maxEvents = 64
	// So many packets wait for a session, for so long. The oldest give way.
	maxHeld  = 32
	holdTime = 5 * time.Second

	// maxSessions leaves room for every member of a full network. Peers can open that many, and this host a quarter more.
	maxSessions = 4096
)

// marks are what the data path has seen of a peer. Its controller collects them.
type marks uint32

const (
	markSent      marks = 1 << iota // a packet of this host's
	markReceived                    // a packet for this host
	markCarried                     // an envelope was sent to it
	markHeard                       // any authentic datagram
	markByCurrent                   // a packet or envelope came by the way that we send by
	markLarge                       // more was sent at once than every path carries
	markBulk                        // a super-packet was sent that could have gone in bundles
)

// outlet is all that sending to a peer takes. It is never changed.
type outlet struct {
	key    *session.Key
	way    path.Way
	relay  *remote // if the way is through one
	stream *stream // if the way is over one
	// room is the largest packet that fits a datagram on this way, and narrow
	// says that this is known to be less than the MTU.
	room   int
	narrow bool
	singly bool // trains do not get through
	jumbo  int  // the largest bundle that fits a datagram, if any does
}

// remote is another member. It has a controller only while there is a session.
type remote struct {
	id      peer.ID
	handle  protocol.Handle
	derived netip.Addr

	outlet    atomic.Pointer[outlet] // nil without a session
	rx, tx    atomic.Uint64          // bytes of IP packets
	marks     atomic.Uint32
	attentive atomic.Bool // the controller will collect the marks without being told
	pathless  atomic.Bool // the controller has looked for a path in vain
	evicted   atomic.Bool // the controller is to end the session

	searched searchRecord

	groupRate atomic.Pointer[rate.Limiter] // nil until it sends multicast or broadcast

	mu     sync.Mutex // guards the fields below
	events chan event // nil while there is no controller
	held   []heldPacket
	report report
}

// event is work for a peer's controller, and runs on its goroutine.
type event func(c *controller)

type heldPacket struct {
	packet.Packet
	since time.Time
}

// mark notes traffic, which starts a session if there is none.
func (v *VPN) mark(r *remote, m marks) {
	if marks(r.marks.Load())&m != m {
		r.marks.Or(uint32(m))
	}
	if !r.attentive.Load() && !r.attentive.Swap(true) {
		v.post(r, func(*controller) {})
	}
}

// post hands an event to the peer's controller, starting one if need be. It
// never waits, and reports whether there was room.
func (v *VPN) post(r *remote, e event) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.events == nil {
		if !v.roomForSession(v.config.maxSessions + v.config.maxSessions/4) {
			r.attentive.Store(false) // the next packet tries again
			v.counters.add(dropNoSession, len(r.held))
			r.held = nil
			return false
		}
		events := make(chan event, maxEvents)
		if !v.spawn(func() { v.newController(r).run(events) }) {
			return false
		}
		v.sessions.Add(1)
		r.events = events
	}
	return v.offer(r.events, e)
}

// roomForSession reports whether there are fewer sessions than limit, and notes a refusal if not.
func (v *VPN) roomForSession(limit int32) bool {
	if v.sessions.Load() < limit {
		return true
	}
	v.counters.add(dropSessionLimit, 1)
	v.refusedAt.Store(new(time.Now()))
	return false
}

func (r *remote) inSession() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.events != nil
}

// tell is post for an event that matters only if there is a session.
func (v *VPN) tell(r *remote, e event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.events != nil {
		v.offer(r.events, e)
	}
}

func (v *VPN) offer(events chan<- event, e event) bool {
	select {
	case events <- e:
		return true
	default:
		v.counters.add(dropControlBacklog, 1)
		return false
	}
}

// Evict ends the session of every peer that keep refuses: its keys, its waiting
// packets and its use of this node as a relay. Whether it may open another is
// up to the node's admission.
func (v *VPN) Evict(keep func(peer.ID) bool) {
	for _, r := range v.remotes.all() {
		if keep(r.id) {
			continue
		}
		// A flag, since the peer can keep its own queue of events full.
		r.evicted.Store(true)
		v.post(r, func(*controller) {})
	}
}

// hold keeps a copy of a packet until the peer has an outlet.
func (v *VPN) hold(r *remote, p *packet.Packet) {
	held := heldPacket{*p, time.Now()}
	held.Data = slices.Clone(p.Data)
	r.mu.Lock()
	if len(r.held) == maxHeld {
		r.held = slices.Delete(r.held, 0, 1)
		v.counters.add(dropNoSession, 1)
	}
	r.held = append(r.held, held)
	r.mu.Unlock()
	v.mark(r, markSent)
}

func (r *remote) takeHeld() (held []heldPacket) {
	r.mu.Lock()
	defer r.mu.Unlock()
	held, r.held = r.held, nil
	return held
}

// directory holds the members that are live or have a session.
type directory struct {
	mu       sync.RWMutex
	byID     map[peer.ID]*remote
	byHandle map[protocol.Handle]*remote
}

// get finds or adds a member.
func (d *directory) get(network protocol.NetworkID, id peer.ID) *remote {
	if r := d.find(id); r != nil {
		return r
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byID == nil {
		d.byID, d.byHandle = map[peer.ID]*remote{}, map[protocol.Handle]*remote{}
	}
	if d.byID[id] == nil {
		r := &remote{id: id, handle: protocol.HandleOf(network, []byte(id)), derived: protocol.DerivedAddress(network, []byte(id))}
		d.byID[id] = r
		// A newcomer whose key was ground to match does not take a handle over.
		if d.byHandle[r.handle] == nil {
			d.byHandle[r.handle] = r
		}
	}
	return d.byID[id]
}

func (d *directory) find(id peer.ID) *remote {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.byID[id]
}

func (d *directory) withHandle(h protocol.Handle) *remote {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.byHandle[h]
}

func (d *directory) all() []*remote {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Collect(maps.Values(d.byID))
}

// prune forgets the members that are neither live nor in a session.
func (d *directory) prune(live map[peer.ID]bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for id, r := range d.byID {
		if !live[id] && !r.inSession() {
			delete(d.byID, id)
			if d.byHandle[r.handle] == r {
				delete(d.byHandle, r.handle)
			}
		}
	}
}
