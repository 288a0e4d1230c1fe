package transport

import (
	"net/netip"
	"time"

	"github.com/libp2p/go-libp2p/core/control"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	"github.com/libp2p/go-libp2p/x/rate"
	ma "github.com/multiformats/go-multiaddr"
)

// libp2p allows 8 connections from an address and a new one every 5 s, which
// an office behind one NAT exceeds at once. These limits replace its own.
const (
	maxInboundConns   = 4096
	maxConnsPerSource = 512 // an IPv4 address or an IPv6 /56
	maxConnsPerPeer   = 32
	connsPerSecond    = 200 // from one source
	maxTCPHandshakes  = 1024
	maxStreams        = 256 // that a peer may have open on one connection
)

func newResourceManager() (network.ResourceManager, error) {
	limits := rcmgr.PartialLimitConfig{
		System: rcmgr.ResourceLimits{ConnsInbound: maxInboundConns},
		// Only TCP counts as a descriptor, so sockets that connect and say
		// nothing leave room for members on QUIC.
		Transient:   rcmgr.ResourceLimits{FD: maxTCPHandshakes},
		PeerDefault: rcmgr.ResourceLimits{ConnsInbound: maxConnsPerPeer},
	}.Build(rcmgr.InfiniteLimits)
	perSource := rate.Limit{RPS: connsPerSecond, Burst: maxConnsPerSource}
	return rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(limits),
		rcmgr.WithMetricsDisabled(),
		rcmgr.WithLimitPerSubnet(
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 32, ConnCount: maxConnsPerSource}},
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 56, ConnCount: maxConnsPerSource}}),
		rcmgr.WithConnRateLimiters(&rate.Limiter{SubnetRateLimiter: rate.SubnetLimiter{
			IPv4SubnetLimits: []rate.SubnetLimit{{PrefixLength: 32, Limit: perSource}},
			IPv6SubnetLimits: []rate.SubnetLimit{{PrefixLength: 56, Limit: perSource}},
			GracePeriod:      time.Minute,
		}}))
}

// Forbidden reports whether no connection may go to or come from an address.
// It serves as libp2p's connection gater.
type Forbidden func(netip.Addr) bool

func (f Forbidden) allows(addr ma.Multiaddr) bool {
	endpoint, ok := Endpoint(addr)
	return !ok || !f(endpoint.Addr())
}

// InterceptAddrDial refuses to dial a forbidden address.
func (f Forbidden) InterceptAddrDial(_ peer.ID, addr ma.Multiaddr) bool { return f.allows(addr) }

// InterceptAccept refuses connections from a forbidden address.
func (f Forbidden) InterceptAccept(c network.ConnMultiaddrs) bool {
	return f.allows(c.RemoteMultiaddr())
}

// InterceptPeerDial allows every peer.
func (Forbidden) InterceptPeerDial(peer.ID) bool { return true }

// InterceptSecured allows every peer.
func (Forbidden) InterceptSecured(network.Direction, peer.ID, network.ConnMultiaddrs) bool {
	return true
}

// InterceptUpgraded allows every connection.
func (Forbidden) InterceptUpgraded(network.Conn) (bool, control.DisconnectReason) { return true, 0 }
