// Package egress lets members reach the internet through one of them.
//
// An exit dials host:port for any member, unless its guard refuses the address. A proxy serves HTTP, CONNECT and
// SOCKS5 to local programs, and takes each of their connections to an exit.
package egress

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
)

// Config is how an exit is set up.
type Config struct {
	// Allow lists ranges to dial although the guard would refuse them.
	Allow []netip.Prefix
	// Interface names the tunnel device, whose networks are the overlay. It is empty on a node without one.
	Interface string
}

// Exit offers a node as a way out.
type Exit struct {
	config Config
	node   *node.Node
	log    *zap.Logger
	stop   context.CancelFunc
	tasks  sync.WaitGroup
	failed atomic.Pointer[error] // why the offer ended early
}

// Start offers n as an exit until Close.
func Start(n *node.Node, mesh services.Mesh, c Config) (*Exit, error) {
	ctx, stop := context.WithCancel(context.Background())
	e := &Exit{config: c, node: n, log: n.Logger().Named("egress"), stop: stop}
	offered := make(chan struct{})
	ready := sync.OnceFunc(func() { close(offered) })
	e.tasks.Go(func() {
		defer ready()
		err := mesh.Serve(ctx, services.Offer{
			Entry: services.Entry{Kind: services.Exit}, Handle: e.serve, Notify: func(services.OfferStatus) { ready() },
		})
		if err != nil {
			e.failed.Store(&err)
		}
	})
	<-offered
	if err := e.failed.Load(); err != nil {
		_ = e.Close()
		return nil, *err
	}
	e.log.Info("offered as an exit", zap.Stringers("allowed", c.Allow))
	return e, nil
}

// Close withdraws the exit and aborts its connections.
func (e *Exit) Close() error {
	e.stop()
	e.tasks.Wait()
	return nil
}

// Warnings says so if the exit has stopped by itself.
func (e *Exit) Warnings() []health.Warning {
	if err := e.failed.Load(); err != nil {
		return []health.Warning{{Code: "egress-stopped", Message: fmt.Sprintf("this node is no longer an exit (%v): restart the daemon", *err)}}
	}
	return nil
}

func (e *Exit) serve(ctx context.Context, c *services.Conn) {
	if services.ServeLane(ctx, c) {
		return
	}
	if err := checkTarget(c.Target); err != nil {
		_ = services.WriteVerdict(c, err)
		return
	}
	// Control sees each address after resolution and just before connect, so no name can lead past the guard.
	dialer := net.Dialer{Timeout: services.TargetTimeout, Control: e.guard}
	conn, err := dialer.DialContext(ctx, "tcp", c.Target)
	if err != nil {
		e.log.Debug("did not connect", zap.Stringer("caller", c.Peer), zap.String("target", c.Target), zap.Error(err))
		_ = services.WriteVerdict(c, services.DialRefusal(c.Target, err))
		return
	}
	defer conn.Close()
	if target, ok := conn.(*net.TCPConn); ok && services.Connected(c) == nil {
		services.Splice(ctx, c, target)
	}
}

func (e *Exit) guard(_, address string, _ syscall.RawConn) error {
	target, err := netip.ParseAddrPort(address)
	if err != nil {
		return services.Refuse(protocol.RefusedForbidden, "the exit cannot tell which address this is")
	}
	host, err := e.survey()
	if err != nil {
		e.log.Warn("cannot list this host's addresses", zap.Error(err))
		return services.Refuse(protocol.RefusedNoRoute, "the exit cannot list its own addresses")
	}
	host.onLink, err = platform.OnLink(iprange.Unwrap(target.Addr()))
	if c := judge(target.Addr(), host, e.config.Allow); c != iprange.Public {
		return services.Refuse(protocol.RefusedForbidden, "the exit refuses %s unless its --egress-allow lists them", c)
	} else if err != nil {
		return services.Refuse(protocol.RefusedNoRoute, "the exit has no usable route to that address")
	}
	return keepOutOf(host.foreign, target)
}

// keepOutOf refuses a target to which the host's routes lead through one of those tunnels.
func keepOutOf(tunnels platform.Interfaces, target netip.AddrPort) error {
	if len(tunnels) == 0 {
		return nil
	}
	probe, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(target)) // which chooses a source, and sends nothing
	if err != nil {
		return err
	}
	defer probe.Close()
	if source, ok := probe.LocalAddr().(*net.UDPAddr); !ok || tunnels.Has(source.AddrPort().Addr().Unmap()) {
		return services.Refuse(protocol.RefusedForbidden, "the exit reaches that address through another of its host's networks, and nothing passes between the two")
	}
	return nil
}

// survey reads the host's addresses afresh, since they can change at any time.
func (e *Exit) survey() (surroundings, error) {
	interfaces, err := platform.ReadInterfaces()
	if err != nil {
		return surroundings{}, err
	}
	derived := protocol.DerivedPrefix(e.node.Network().ID())
	host := surroundings{own: interfaces.Prefixes(), overlay: []netip.Prefix{derived}}
	// Behind NAT, the address that others see leads to the router's own services, or back to this host.
	for _, endpoint := range node.PartsOf(e.node).Reach.UDPEndpoints() {
		a := endpoint.Addr().Unmap()
		host.own = append(host.own, netip.PrefixFrom(a, a.BitLen()))
	}
	others := interfaces.Without(e.config.Interface).Tunnels()
	host.overlay = append(host.overlay, others.Prefixes()...)
	host.foreign = slices.DeleteFunc(others, func(i platform.Interface) bool { // another daemon may be in this network too
		return slices.ContainsFunc(i.Addresses, func(a platform.Address) bool { return derived.Contains(a.Addr()) })
	})
	if e.config.Interface == "" {
		return host, nil
	}
	tunnel := interfaces.Named(e.config.Interface)
	if len(tunnel) == 0 {
		return surroundings{}, fmt.Errorf("%s is gone", e.config.Interface)
	}
	host.overlay = append(host.overlay, tunnel.Prefixes()...)
	return host, nil
}
