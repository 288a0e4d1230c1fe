package vpn

import (
	"net/netip"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/pkg/vpn/packet"
	"github.com/mudler/edgevpn/pkg/vpn/path"
)

// What the tunnel cannot carry is answered with ICMP, as a router would, so that a program need not wait.

const (
	refusalsPerSecond = 500
	// An overlay address is refused once it has been tried for ownerPatience, since
	// its member may just be joining. So many are remembered, each for so long.
	ownerPatience    = 2500 * time.Millisecond
	maxSought        = 1024
	soughtRemembered = 30 * time.Second
	// pathPatience is how long a member may have lost its path before what it carries is refused.
	pathPatience = 2 * time.Second
)

// refusals decides which packets get an answer.
type refusals struct {
	limit *rate.Limiter

	mu      sync.Mutex // guards the fields below
	sought  map[netip.Addr]time.Time
	cleared time.Time
}

func newRefusals() *refusals {
	return &refusals{limit: rate.NewLimiter(refusalsPerSecond, refusalsPerSecond), sought: map[netip.Addr]time.Time{}}
}

// overdue notes that an overlay address has no owner within reach, and reports whether that has been so for long enough.
func (r *refusals) overdue(addr netip.Addr, now time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now.Sub(r.cleared) > soughtRemembered {
		clear(r.sought)
		r.cleared = now
	}
	since, known := r.sought[addr]
	if !known && len(r.sought) < maxSought {
		r.sought[addr] = now
	}
	return known && now.Sub(since) >= ownerPatience
}

// refuse tells the host that its packet has nowhere to go.
func (v *VPN) refuse(p *packet.Packet, destination netip.Addr) {
	t := v.routes.Load()
	// The host takes no packet from its own address, and one from the absent member's would pass for a sign of life.
	subnet, foreign := t.own[0], t.isForeign(destination)
	if destination.Is6() {
		subnet = t.derived
	}
	if !p.Refusable() || !foreign && (!subnet.IsValid() || !v.refusals.overdue(destination, time.Now())) || !v.refusals.limit.Allow() {
		return
	}
	v.withInbound(func(in *inbound) {
		if foreign {
			in.packet.Parse(p.Prohibited())
		} else {
			in.packet.Parse(p.HostUnreachable(subnet.Masked().Addr()))
		}
		in.writer.Write(&in.packet)
	})
}

// refusePing tells the host that no rule allows its ping, lest the member look dead.
// The ping still goes, since it is the receiver that enforces the rules.
func (v *VPN) refusePing(p *packet.Packet) {
	if v.filter == nil || !p.Refusable() {
		return
	}
	t := v.routes.Load()
	_, destination := p.Addresses()
	var to peer.ID
	if r := t.lookup(destination); r != nil {
		to = t.memberAt(destination, r)
	} else if d := t.ownDevices[destination]; d != nil {
		to = d.id
	}
	if to == "" || v.filter.MayPing(to, destination, t.isForeign(destination)) || !v.refusals.limit.Allow() {
		return
	}
	v.withInbound(func(in *inbound) {
		in.packet.Parse(p.Prohibited())
		in.writer.Write(&in.packet)
	})
}

// refusePeer tells a member that this host does not forward its packet.
func (v *VPN) refusePeer(r *remote, p *packet.Packet, destination netip.Addr) {
	if !v.routes.Load().isForeign(destination) || v.other.Carries(r.id) || !p.Refusable() || !v.refusals.limit.Allow() {
		return
	}
	var answer packet.Packet
	answer.Parse(p.Prohibited())
	v.hold(r, &answer)
	v.tell(r, func(*controller) {}) // each step sends what is held
}

// notePathless publishes whether the peer has been without a path for too long. A first one may take longer to find.
func (c *controller) notePathless(r report) {
	patience := pathPatience
	if c.connected.IsZero() {
		patience = holdTime
	}
	c.remote.pathless.Store(r.way.Kind == path.Idle && c.now.Sub(r.since) >= patience)
}
