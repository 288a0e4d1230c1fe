package selftest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/services/dns"
)

// settingsDelay is how long macOS and Windows are given to read a new rule. Before that, they would pass a question on.
const settingsDelay = 3 * time.Second

// checkNames asks the system for the peer's name, once that has taken the setting for it.
func (n *network) checkNames(ctx context.Context) (string, error) {
	name := n.peerName()
	if err := eventually(ctx, func() error {
		if addrs, _ := n.host.Names().Directory().Addresses(name); !slices.Contains(addrs, n.peerIPv4()) {
			return fmt.Errorf("the node itself does not know %s", name)
		}
		return nil
	}); err != nil {
		return "", err
	}
	resolver, err := dns.Serve(n.host.Names(), dns.Config{
		Listen: netip.MustParseAddrPort("127.0.0.1:0"), Split: true, Link: n.tunnel, SplitOnly: []string{name},
	}, n.host.Node().Logger())
	if err != nil {
		return "", err
	}
	n.opened = append(n.opened, resolver)
	var way string
	var refusal error
	if err := eventually(ctx, func() error {
		if way, refusal = resolver.Split(); way == "" && refusal == nil {
			return errors.New("the host's resolver does not answer")
		}
		return nil
	}); err != nil || refusal != nil {
		return "", fmt.Errorf("the host does not take the network's names: %w", cmp.Or(err, refusal))
	}
	if platform.This != platform.Linux {
		wake.Sleep(ctx, settingsDelay)
	}
	addrs, err := systemResolver(way).LookupNetIP(ctx, "ip4", name+".")
	if err == nil && !slices.ContainsFunc(addrs, func(a netip.Addr) bool { return a.Unmap() == n.peerIPv4() }) {
		err = fmt.Errorf("the system finds %s at %v, and not at %s", name, addrs, n.peerIPv4())
	}
	return fmt.Sprintf("the system finds %s through %s", name, way), err
}

// systemResolver looks names up as the host's programs do. On Linux that is
// Go's own code, which is kept from asking any server but systemd-resolved.
func systemResolver(way string) *net.Resolver {
	if platform.This != platform.Linux {
		return net.DefaultResolver
	}
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, server string) (net.Conn, error) {
		if way != platform.Linux.SplitDNS() || server != "127.0.0.53:53" && server != "127.0.0.54:53" {
			return nil, errors.New("the name is not where it was put")
		}
		return new(net.Dialer).DialContext(ctx, network, server)
	}}
}
