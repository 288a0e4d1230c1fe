package vpn

import (
	"errors"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

// A sender makes a copy of a group's packet for each member that has joined. Only packets from
// a member's own address are sent or taken, and none is passed on, so there can be no loop.

// These are packets a second, of which a second's worth may come at once. Each rateUnit bytes count as a packet.
const (
	rateToGroup  = 1000 // less than the next, so that a flood of one group leaves room for the others
	rateOfMember = 2000
	rateInAll    = 20000 // of the copies that a node sends, and of the packets that it takes
	rateUnit     = 1500
)

// multicast is the state of a tunnel that carries multicast and broadcast.
type multicast struct {
	sent, copies, taken *rate.Limiter

	reported chan struct{} // the host may have joined or left a group
	own      atomic.Pointer[ownGroups]
	records  blockchain.Decoder[protocol.Node] // addressMu guards it
}

func newMulticast() *multicast {
	m := &multicast{sent: perSecond(rateOfMember), copies: perSecond(rateInAll), taken: perSecond(rateInAll), reported: make(chan struct{}, 1)}
	m.own.Store(new(ownGroups))
	return m
}

func perSecond(packets int) *rate.Limiter { return rate.NewLimiter(rate.Limit(packets), packets) }

func weightOf(p *packet.Packet) int { return (len(p.Data) + rateUnit - 1) / rateUnit }

func (c *Config) checkMulticast(system platform.System) error {
	switch {
	case !c.Multicast || c.joined != nil:
		return nil
	case c.noInterface || c.stack != nil || c.Interface != nil:
		return errors.New("multicast needs an interface of the host's: leave it off on this tunnel")
	}
	return system.NeedsLinux("--multicast", "leave it out")
}

func (v *VPN) isForGroup(p *packet.Packet) bool {
	_, destination := p.Addresses()
	return v.routes.Load().isGroup(destination)
}

// sendToGroup takes a packet that the host has sent to a multicast or broadcast address.
func (o *outbound) sendToGroup(t *routes, p *packet.Packet) {
	m := o.v.multicast
	source, destination := p.Addresses()
	switch g := t.groups[destination]; {
	case !p.SuitsGroup(): // most likely IGMP or MLD
		wake.Up(m.reported)
	case g == nil:
	case !t.isOwn(source):
		o.v.counters.add(dropSource, 1)
	case p.SegmentSize == 0:
		o.sendCopies(g, p)
	default:
		for segment := range p.Segments(p.SegmentSize) {
			o.sendCopies(g, &segment)
		}
	}
}

func (o *outbound) sendCopies(g *group, p *packet.Packet) {
	v, m, now, weight := o.v, o.v.multicast, time.Now(), weightOf(p)
	if !g.rate.AllowN(now, weight) || !m.sent.AllowN(now, weight) || !m.copies.AllowN(now, min(weight*len(g.members), rateInAll)) {
		v.counters.add(dropMulticastRate, 1)
		return
	}
	for _, r := range g.members {
		if v.filter != nil && !v.filter.ToGroup(r.id, p.Data) {
			v.counters.add(dropFiltered, 1)
			continue
		}
		v.counters.add(multicastSent, 1)
		if out := r.outlet.Load(); out == nil || !o.aim(r, out) {
			v.hold(r, p)
		} else {
			o.marks |= markSent
			o.sendWhole(p)
		}
	}
}

// admitToGroup is admit for a packet to a multicast or broadcast address.
func (v *VPN) admitToGroup(from *remote, p *packet.Packet) bool {
	source, destination := p.Addresses()
	switch t, m, now := v.routes.Load(), v.multicast, time.Now(); {
	case !t.isAddressOf(from, source):
		v.counters.add(dropSource, 1)
	case !p.SuitsGroup() || !slices.Contains(m.own.Load().announced, destination):
		v.counters.add(dropDestination, 1)
	case !from.groupLimit().AllowN(now, weightOf(p)):
		v.counters.add(dropMulticastRate, 1)
	case v.filter != nil && !v.filter.Inbound(from.id, p.Data, false):
		v.counters.add(dropFiltered, 1)
	case !m.taken.AllowN(now, weightOf(p)): // after the rules, so that what they refuse takes nothing from others
		v.counters.add(dropMulticastRate, 1)
	default:
		v.counters.add(multicastReceived, 1)
		return true
	}
	return false
}

// isAddressOf is vouches without the networks and the devices behind a member.
func (t *routes) isAddressOf(r *remote, addr netip.Addr) bool {
	return t.owners[addr] == r && t.memberAt(addr, r) == r.id || addr == r.derived && !t.static
}

// groupLimit allows twice the sender's burst, since packets bunch up on their way.
func (r *remote) groupLimit() *rate.Limiter {
	if r.groupRate.Load() == nil {
		r.groupRate.CompareAndSwap(nil, rate.NewLimiter(rateOfMember, 2*rateOfMember))
	}
	return r.groupRate.Load()
}
