// Package underlay keeps a node's own packets out of its tunnel. Its sockets
// carry a mark, which the routes that lead into the tunnel pass over.
package underlay

import (
	"context"
	"net"
	"net/netip"

	"github.com/miekg/dns"
)

// Mark is the bit of a packet's firewall mark that keeps it out of the tunnel.
const Mark = 0x2000

// The priorities of the routing rules that send unmarked packets to the tunnel:
// without an exit node, and with one.
const (
	SubnetPriority = 5300
	ExitPriority   = 5310
)

// uplinkConf is where systemd-resolved lists the servers that it asks.
const uplinkConf = "/run/systemd/resolve/resolv.conf"

// Dialer returns a dialler whose sockets and DNS questions have the mark.
func Dialer() *net.Dialer { return &net.Dialer{Control: Control, Resolver: Resolver()} }

// Resolver returns a resolver that works while an exit node does not, as it
// must to find that exit again.
func Resolver() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, server string) (net.Conn, error) {
		return (&net.Dialer{Control: Control}).DialContext(ctx, network, pastStub(server))
	}}
}

// pastStub replaces systemd-resolved, whose own questions have no mark, with its
// first server while routes lead that server's traffic into a tunnel.
func pastStub(server string) string {
	if server != "127.0.0.53:53" || !diverted() {
		return server
	}
	if conf, err := dns.ClientConfigFromFile(uplinkConf); err == nil && len(conf.Servers) > 0 {
		if addr, err := netip.ParseAddr(conf.Servers[0]); err == nil {
			return netip.AddrPortFrom(addr, 53).String()
		}
	}
	return server
}
