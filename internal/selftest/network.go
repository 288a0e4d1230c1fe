package selftest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// network is the two nodes, and all that they have on the machine.
type network struct {
	token token.Network
	id    string // tells its names from those of any other
	log   logBuffer

	dir        string
	subnet     netip.Prefix
	host, peer *edgevpn.Daemon
	tunnel     string
	notices    chan struct{}
	opened     []io.Closer
}

func newNetwork() *network {
	return &network{token: token.Generate(token.DefaultInterval), id: fmt.Sprintf("%06x", rand.N(1<<24)), notices: make(chan struct{}, 1)}
}

func (n *network) name(node string) string { return "selftest-" + n.id + "-" + node }

// peerName is the one name that the host's resolver is told of.
func (n *network) peerName() string { return n.name("peer") + "." + protocol.Domain }

// config returns the settings of a node that knows no way off the machine.
func (n *network) config(node string, mode edgevpn.Mode, address netip.Addr) edgevpn.Config {
	return edgevpn.Config{
		Token: n.token, Mode: mode, Name: n.name(node), StateDir: filepath.Join(n.dir, node),
		Logger:  edgevpn.Log{Output: &n.log}.Logger().Sugar().With("node", node).Desugar(),
		Address: edgevpn.Address{Fixed: netip.PrefixFrom(address, n.subnet.Bits())},
		Tunnel:  edgevpn.Tunnel{Interface: "evpntest" + n.id},
		DNS:     edgevpn.DNS{Off: true},
		Network: edgevpn.Network{
			NoDHT: true, NoMDNS: true, NoPortMapping: true, NoRelay: true, Listen: []ma.Multiaddr{ma.StringCast("/ip4/127.0.0.1/udp/0/quic-v1")},
		},
	}
}

// tempDir returns a place whose path leaves room for a socket's. The user's own is too deep on macOS, and may be on Windows.
func tempDir() string {
	switch platform.This {
	case platform.MacOS:
		return "/tmp"
	case platform.Windows:
		if platform.IsRoot() {
			return filepath.Dir(edgevpn.SystemStateDir)
		}
	default:
	}
	return os.TempDir()
}

// usedNetworks returns what the host has addresses in, routes to or resolvers at. Routes as wide as a VPN's way to the internet do not count.
func usedNetworks() ([]netip.Prefix, error) {
	interfaces, listErr := platform.ReadInterfaces()
	routes, routeErr := interfaces.Routes()
	policy, policyErr := interfaces.ReadPolicy()
	used := interfaces.Prefixes()
	for _, route := range append(routes, policy.Routes...) {
		if route.To.Bits() >= 8 {
			used = append(used, route.To)
		}
	}
	resolvers := platform.OpenResolvers("")
	defer resolvers.Close()
	for _, resolver := range resolvers.List() {
		used = append(used, netip.PrefixFrom(resolver, resolver.BitLen()))
	}
	return used, errors.Join(listErr, routeErr, policyErr)
}

// freeSubnet picks one that overlaps none in use, from the ranges for benchmarks and for documentation, which no real network should have.
func freeSubnet(used []netip.Prefix) (netip.Prefix, error) {
	for _, block := range [][3]byte{{198, 19, byte(rand.N(256))}, {198, 18, byte(rand.N(256))}, {203, 0, 113}, {192, 0, 2}} {
		for _, part := range rand.Perm(32) {
			if subnet := netip.PrefixFrom(netip.AddrFrom4([4]byte{block[0], block[1], block[2], byte(part * 8)}), 29); !slices.ContainsFunc(used, subnet.Overlaps) {
				return subnet, nil
			}
		}
	}
	return netip.Prefix{}, errors.New("the host has routes to all the ranges that are set aside for tests")
}

func (n *network) hostIPv4() netip.Addr { return n.subnet.Addr().Next() }
func (n *network) peerIPv4() netip.Addr { return n.hostIPv4().Next() }

// ipv6Of returns the zero Addr for a node that has none.
func ipv6Of(d *edgevpn.Daemon) netip.Addr {
	for _, addr := range d.Status().Self.Addresses {
		if addr.Is6() {
			return addr
		}
	}
	return netip.Addr{}
}

type closerFunc func()

func (f closerFunc) Close() error {
	f()
	return nil
}

func (n *network) startHost(ctx context.Context) (string, error) {
	used, err := usedNetworks()
	if err != nil {
		return "", err
	}
	if n.subnet, err = freeSubnet(used); err != nil {
		return "", err
	}
	if n.dir, err = os.MkdirTemp(tempDir(), "edgevpn-"); err != nil {
		return "", err
	}
	monitor, err := platform.OpenMonitor()
	if err != nil {
		return "", err
	}
	n.opened = append(n.opened, closerFunc(wake.Go(context.WithoutCancel(ctx), func(ctx context.Context) {
		monitor.Run(ctx, func(bool) { wake.Up(n.notices) })
	})))
	if n.host, err = edgevpn.Start(ctx, n.config("host", edgevpn.Kernel, n.hostIPv4())); err != nil {
		return "", err
	}
	n.opened, n.tunnel = append(n.opened, n.host), n.host.Status().Self.Interface
	return n.tunnel + " is made", nil
}

func (n *network) checkAddresses(ctx context.Context) (string, error) {
	want := slices.DeleteFunc([]netip.Addr{n.hostIPv4(), ipv6Of(n.host)}, func(a netip.Addr) bool { return !a.IsValid() })
	return fmt.Sprintf("the system lists %v on it", want), eventually(ctx, func() error {
		interfaces, err := platform.ReadInterfaces()
		for _, addr := range want {
			if tunnel := interfaces.Named(n.tunnel); err == nil && !tunnel.Has(addr) {
				return fmt.Errorf("%s has %v, and not %s", n.tunnel, tunnel.Prefixes(), addr)
			}
		}
		return err
	})
}

func (n *network) checkNotices(ctx context.Context) (string, error) {
	if !wake.Wait(ctx, n.notices) {
		return "", errors.New("the system has not told of the new interface")
	}
	return "the system has told of the new interface", nil
}

func (n *network) checkState(context.Context) (string, error) {
	dir := n.host.Node().State()
	return "no other user has access to it", errors.Join(platform.CheckPrivate(dir.Folder), platform.CheckPrivate(dir.Path("identity.json")))
}

func (n *network) checkControl(ctx context.Context) (string, error) {
	daemon := client.NewClient(client.WithHost("unix://" + n.host.ControlSocket()))
	return "the node answers on its socket, and is healthy", eventually(ctx, func() error { return daemon.Ready(ctx) })
}

func (n *network) startPeer(ctx context.Context) (_ string, err error) {
	c := n.config("peer", edgevpn.Userspace, n.peerIPv4())
	for _, listen := range n.host.Status().Self.Listen {
		addr, err := ma.NewMultiaddr(listen)
		if err != nil {
			return "", err
		}
		c.Network.Bootstrap = append(c.Network.Bootstrap, addr)
	}
	if n.peer, err = edgevpn.Start(ctx, c); err != nil {
		return "", err
	}
	n.opened = append(n.opened, n.peer)
	if err := n.serveEcho(); err != nil {
		return "", err
	}
	return fmt.Sprintf("a second node has joined over loopback, as %s", n.peerIPv4()), eventually(ctx, func() error {
		_, peerErr := n.host.WhoIs(netip.AddrPortFrom(n.peerIPv4(), echoPort).String())
		_, hostErr := n.peer.WhoIs(netip.AddrPortFrom(n.hostIPv4(), echoPort).String())
		return errors.Join(peerErr, hostErr)
	})
}

func (n *network) cleanUp(ctx context.Context) (_ string, err error) {
	for _, part := range slices.Backward(n.opened) {
		err = errors.Join(err, part.Close())
	}
	if n.dir != "" {
		err = errors.Join(err, os.RemoveAll(n.dir))
	}
	if n.host == nil {
		return "nothing is left", err
	}
	return "the interface, its routes, the name and the state are gone", errors.Join(err, eventually(ctx, n.findRemains))
}

func (n *network) findRemains() error {
	interfaces, _ := platform.ReadInterfaces() // usedNetworks tells of a failure
	used, err := usedNetworks()
	named, nameErr := platform.KeepsName(n.peerName())
	switch {
	case len(interfaces.Named(n.tunnel)) > 0:
		return fmt.Errorf("%s is still there", n.tunnel)
	case slices.ContainsFunc(used, n.subnet.Overlaps):
		return fmt.Errorf("the host still has an address or a route in %s", n.subnet)
	case named:
		return fmt.Errorf("the host's resolver still has %s", n.peerName())
	}
	return errors.Join(err, nameErr)
}
