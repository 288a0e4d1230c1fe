package platform

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/miekg/dns"
)

// upstreamLists are where systemd-resolved, NetworkManager and dnsmasq keep the servers that a local resolver asks.
var upstreamLists = []string{"/run/systemd/resolve/resolv.conf", "/run/NetworkManager/no-stub-resolv.conf", "/run/dnsmasq/resolv.conf"}

// resolverFailures counts the servers that have failed in place of a local resolver, and so picks the next.
var resolverFailures atomic.Uint32

// MarkedResolver returns a resolver that works while an exit node does not, as it
// must to find that exit again. A resolver on the host itself is no use then,
// since its own questions have no mark.
func MarkedResolver() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, server string) (net.Conn, error) {
		dialer := &net.Dialer{Control: SocketOptions{Marked: true}.Control}
		local, err := netip.ParseAddrPort(server)
		if err != nil || !local.Addr().IsLoopback() || !Diverted() {
			return dialer.DialContext(ctx, network, server)
		}
		servers, turn := substitutes(local), resolverFailures.Load()
		failed := func() { resolverFailures.CompareAndSwap(turn, turn+1) }
		conn, err := dialer.DialContext(ctx, network, servers[turn%uint32(len(servers))].String())
		if err != nil {
			failed()
		} else if udp, ok := conn.(*net.UDPConn); ok {
			conn = watchedConn{udp, failed}
		}
		return conn, err
	}}
}

// substitutes lists whom to ask in place of a local resolver: its own servers,
// or where those are unknown, itself and then the host's gateways.
func substitutes(local netip.AddrPort) (servers []netip.AddrPort) {
	add := func(addr netip.Addr) {
		if server := netip.AddrPortFrom(addr, 53); !addr.IsLoopback() && !slices.Contains(servers, server) {
			servers = append(servers, server)
		}
	}
	for _, list := range upstreamLists {
		for _, addr := range serversIn(list) {
			add(addr)
		}
	}
	known := len(servers) > 0
	if servers = append(servers, local); !known {
		for _, gateway := range gateways() {
			add(gateway)
		}
	}
	return servers
}

// gateways lists those of the host's default routes.
func gateways() (all []netip.Addr) {
	interfaces, _ := ReadInterfaces()
	routes, _ := interfaces.Routes()
	for _, route := range routes {
		if route.leadsOut() && route.Gateway.IsValid() {
			all = append(all, route.Gateway.WithZone(route.Interface))
		}
	}
	return all
}

// watchedConn reports a server that is silent or cannot help.
type watchedConn struct {
	*net.UDPConn
	failed func()
}

func (c watchedConn) Read(answer []byte) (int, error) {
	n, err := c.UDPConn.Read(answer)
	if n < 4 || !slices.Contains([]byte{dns.RcodeSuccess, dns.RcodeNameError}, answer[3]&0xf) {
		c.failed()
	}
	return n, err
}
