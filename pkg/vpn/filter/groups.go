package filter

import (
	"net/netip"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// answerTime is how long a member may take to answer a packet to a group. SSDP allows 5 s.
const answerTime = 10 * time.Second

// ToGroup reports whether the network's rules let a peer have a multicast or broadcast packet of
// this host's. The sender decides that too, since it did not choose who gets the packet.
// If so, the peer may answer it by unicast, from any port.
func (f *Filter) ToGroup(to peer.ID, packet []byte) bool {
	var h header
	if !h.parse(packet, false) {
		return false
	}
	g, now := f.lock(to), f.now()
	defer g.mu.Unlock()
	if h.offset > 0 {
		_, found := g.fragments.find(h.fragmentKey(), now)
		return found
	}
	if !g.outbound.allows(netip.Addr{}, point(h.protocol, h.destinationPort)) {
		return false
	}
	if h.fragmented {
		g.fragments.put(h.fragmentKey(), entry{expires: now.add(briefIdle)})
	}
	g.ours.put(h.sentKey().withAnyRemote(), entry{expires: now.add(answerTime), asked: h.destinationPort})
	return true
}

func (k flowKey) withAnyRemote() flowKey {
	k.remote, k.remotePort = [16]byte{}, 0
	return k
}

// askedGroup reports whether a flow's own end has just sent the peer a packet for a group, and still may.
func (g *gate) askedGroup(key flowKey, now moment) bool {
	e, found := g.ours.find(key.withAnyRemote(), now)
	return found && g.outbound.allows(netip.Addr{}, point(key.protocol, e.asked))
}
