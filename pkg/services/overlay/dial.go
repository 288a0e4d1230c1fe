package overlay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
)

// attemptTimeout is how long one of a name's addresses is tried while it has others.
const attemptTimeout = 5 * time.Second

// DialContext connects over "tcp" or "udp", or one family of either, and fits http.Transport.
//
// The host is an address, a member's name, or any name that leads to an address
// that the tunnel reaches. Nothing is ever dialled beside the tunnel.
func (w *Network) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	carrier, family := splitNetwork(network)
	name, port, err := splitAddress(address)
	if carrier != "tcp" && carrier != "udp" {
		err = net.UnknownNetworkError(network)
	}
	var addrs []netip.Addr
	if err = cmp.Or(context.Cause(w.life), err); err == nil {
		addrs, err = w.Lookup(ctx, name)
	}
	if err == nil {
		addrs = slices.DeleteFunc(addrs, func(a netip.Addr) bool {
			return !w.Tunnel.Reaches(a) || family != "" && a.Is4() != (family == "4")
		})
		err = services.Refuse(protocol.RefusedNoRoute, "no live member has that address, and no accepted route or exit node leads to it")
	}
	for i, addr := range addrs {
		if conn, err = w.dial(ctx, carrier, netip.AddrPortFrom(addr, port), i < len(addrs)-1); err == nil {
			return conn, nil
		}
	}
	return nil, fmt.Errorf("dial %s %s: %w", network, address, err)
}

// Dial is DialContext with no deadline.
func (w *Network) Dial(network, address string) (net.Conn, error) {
	return w.DialContext(context.Background(), network, address)
}

func (w *Network) dial(ctx context.Context, carrier string, to netip.AddrPort, othersWait bool) (net.Conn, error) {
	if othersWait {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, attemptTimeout)
		defer cancel()
	}
	if w.Stack == nil {
		dialer := net.Dialer{Control: platform.SocketOptions{Interface: w.Tunnel.Interface()}.Control}
		return dialer.DialContext(ctx, carrier, to.String())
	} else if carrier == "udp" {
		return w.Stack.DialUDP(to)
	}
	conn, err := w.Stack.DialTCP(ctx, to)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// Lookup returns the addresses that DialContext would choose from for a name.
func (w *Network) Lookup(ctx context.Context, name string) ([]netip.Addr, error) {
	if addr, err := netip.ParseAddr(name); err == nil {
		return []netip.Addr{addr.Unmap()}, nil
	}
	directory, whole := w.Names.Directory(), name
	if !strings.Contains(name, ".") {
		if addrs, _ := directory.Addresses(name + "." + protocol.ConfirmedDomain); len(addrs) > 0 {
			return addrs, nil
		}
		whole += "." + protocol.Domain
	}
	addrs, elsewhere := directory.Addresses(whole)
	switch {
	case len(addrs) > 0:
		return addrs, nil
	case elsewhere == "":
		return nil, &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
	}
	resolver := net.DefaultResolver
	if w.Routes.Status().ExitNode != "" {
		resolver = &net.Resolver{PreferGo: true, Dial: w.dialExitResolver}
		elsewhere = strings.TrimSuffix(elsewhere, ".") + "." // the host's search domains mean nothing there
	}
	addrs, err := resolver.LookupNetIP(ctx, "ip", elsewhere)
	for i := range addrs {
		addrs[i] = addrs[i].Unmap()
	}
	// The resolver's order goes by what the host reaches. Any exit has IPv4.
	slices.SortStableFunc(addrs, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return addrs, err
}

func (w *Network) dialExitResolver(ctx context.Context, network, _ string) (net.Conn, error) {
	own := w.Addresses()
	if len(own) == 0 || !w.Tunnel.Reaches(platform.ExitResolver(own[0])) {
		return nil, syscall.ENETUNREACH
	}
	return w.dial(ctx, network, netip.AddrPortFrom(platform.ExitResolver(own[0]), 53), false)
}

// splitNetwork turns "tcp4" into "tcp" and "4".
func splitNetwork(network string) (carrier, family string) {
	if strings.HasSuffix(network, "4") || strings.HasSuffix(network, "6") {
		return network[:len(network)-1], network[len(network)-1:]
	}
	return network, ""
}

func splitAddress(address string) (name string, port uint16, err error) {
	name, text, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0, err
	}
	number, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return "", 0, errors.New("the port must be a number up to 65535")
	}
	return name, uint16(number), nil
}
