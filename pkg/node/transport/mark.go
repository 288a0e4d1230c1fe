package transport

import (
	"net"

	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	ma "github.com/multiformats/go-multiaddr"
	madns "github.com/multiformats/go-multiaddr-dns"

	"github.com/mudler/edgevpn/internal/platform"
)

func dialer(marked bool) *net.Dialer {
	if marked {
		return platform.MarkedDialer()
	}
	return new(net.Dialer)
}

func tcpDialer(marked bool) tcp.Option {
	return tcp.WithDialerForAddr(func(ma.Multiaddr) (tcp.ContextDialer, error) { return dialer(marked), nil })
}

func newResolver(marked bool) (swarm.ResolverFromMaDNS, error) {
	base := net.DefaultResolver
	if marked {
		base = platform.MarkedResolver()
	}
	resolver, err := madns.NewResolver(madns.WithDefaultResolver(base))
	return swarm.ResolverFromMaDNS{Resolver: resolver}, err
}
