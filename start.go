package edgevpn

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/api"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/services/address"
	"github.com/mudler/edgevpn/pkg/services/certs"
	"github.com/mudler/edgevpn/pkg/services/devices"
	"github.com/mudler/edgevpn/pkg/services/diagnose"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/services/forward"
	"github.com/mudler/edgevpn/pkg/services/overlay"
	"github.com/mudler/edgevpn/pkg/services/serve"
	"github.com/mudler/edgevpn/pkg/services/zones"
	"github.com/mudler/edgevpn/pkg/vpn"
	"github.com/mudler/edgevpn/pkg/vpn/netstack"
)

// Start runs a daemon until [Daemon.Close]; the end of ctx does not stop it.
//
// It waits for no other member, so the daemon may have no IPv4 address yet, and
// a refusal of its invite comes later: see [Daemon.Done]. After an error the
// host is as it was, but for the state directory.
func Start(ctx context.Context, c Config) (*Daemon, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	d := &Daemon{config: c.snapshot(), log: c.Logger, level: zap.NewAtomicLevelAt(c.Log.Level)}
	if d.log == nil {
		d.log = c.Log.logger(d.level)
	}
	a := &assembly{Daemon: d}
	// The host's part comes first, so that a node that cannot run neither logs anything nor shows itself to the network.
	for _, step := range []func(context.Context) error{a.openTunnel, a.openState, a.listen, a.startNode, a.startServices, a.startKept, a.serveAPI} {
		if err := step(context.WithoutCancel(ctx)); err != nil {
			return nil, errors.Join(err, a.stop())
		}
	}
	d.close = sync.OnceValue(a.stop)
	switch c.Mode {
	case Kernel:
		d.log.Info("tunnel up", zap.String("interface", d.tunnel.Interface()), zap.Stringers("addresses", d.tunnel.Addresses()))
	case Userspace:
		d.log.Info("tunnel up in userspace", zap.Stringers("addresses", d.tunnel.Addresses()))
	default:
	}
	return d, nil
}

// assembly is a daemon with what only starting and stopping it needs.
type assembly struct {
	*Daemon
	stack *netstack.Stack // only in the mode Userspace
	dir   *state.Dir

	sites    *serve.Service  // nil without an address
	forwards *forward.Keeper // nil in the mode Client

	started []io.Closer // in the order they started
	parts   []api.Part
	endLife func()
}

// own has part closed before all that started earlier, and shows its warnings in the status.
func (a *assembly) own(part io.Closer) {
	a.started = append(a.started, part)
	if reporter, ok := part.(api.Part); ok {
		a.parts = append(a.parts, reporter)
	}
}

func (a *assembly) stop() (err error) {
	if a.endLife != nil {
		a.endLife()
	}
	for _, part := range slices.Backward(a.started) {
		err = errors.Join(err, part.Close())
	}
	return err
}

func (a *assembly) openTunnel(context.Context) (err error) {
	options := append(a.config.Tunnel.options(), vpn.WithDeviceCheck(a.config.Access.admit))
	switch a.config.Mode {
	case Kernel:
	case Userspace:
		if a.stack, err = netstack.New(a.config.Tunnel.MTU); err != nil {
			return err
		}
		a.own(a.stack)
		options = append(options, vpn.WithStack(a.stack))
	case Relay:
		options = append(options, vpn.WithoutInterface())
	case Client:
		return nil
	}
	if a.tunnel, err = vpn.Open(options...); err == nil {
		a.own(a.tunnel)
	}
	return err
}

func (a *assembly) openState(context.Context) error {
	root, err := filepath.Abs(a.config.StateDir)
	if a.config.StateDir == "" {
		root, err = DefaultStateDir()
	}
	if err != nil {
		return err
	}
	if a.dir, err = state.Open(root, a.config.Token.ID(), a.config.Mode.role()); err != nil {
		return err
	}
	a.own(a.dir)
	return a.adoptCachedKey()
}

// listen opens the control socket, and the API's own addresses.
func (a *assembly) listen(ctx context.Context) error {
	keep := func(l *api.Listener, err error) error {
		if err == nil {
			a.own(l)
			a.listeners = append(a.listeners, l)
		}
		return err
	}
	endpoints, err := a.config.API.Endpoints()
	if err == nil {
		err = keep(api.ListenControl(ctx, a.dir.Path(api.ControlSocket)))
	}
	for _, endpoint := range endpoints {
		if err == nil {
			err = keep(api.Listen(ctx, endpoint))
		}
	}
	return err
}

func (a *assembly) startNode(ctx context.Context) error {
	wire, err := a.config.Compat035.wire()
	if err != nil {
		return err
	}
	if level := a.config.Log.Libp2p; level != nil {
		node.RouteLibraryLogs(a.log, *level)
	}
	if a.node, err = node.Open(append(append([]node.Option{wire}, a.config.nodeOptions()...), node.WithState(a.dir), node.WithLogger(a.log))...); err != nil {
		return err
	}
	a.started = append(a.started, a.node) // not as a part: the API asks the node for its warnings itself
	a.life, a.endLife = overlay.UntilRefused(a.node)
	if err := a.node.Start(ctx); err != nil || a.tunnel == nil {
		return err
	}
	// From here on the tunnel closes before the node, through which it tells the peers.
	a.started = append(slices.DeleteFunc(a.started, func(part io.Closer) bool { return part == a.tunnel }), a.tunnel)
	return a.tunnel.Start(a.node)
}

func (a *assembly) startServices(context.Context) (err error) {
	if a.mesh, err = services.Start(a.node); err != nil {
		return err
	}
	a.own(a.mesh)
	if a.zones, err = zones.Start(a.node); err != nil {
		return err
	}
	a.own(a.zones)
	if a.config.Mode.hasAddress() {
		err = a.startOverlay()
	} else if a.names, err = dns.Join(a.node, nil); err == nil {
		a.own(a.names)
	}
	if err != nil {
		return err
	}
	if a.certs, err = certs.Start(a.node, a.names, a.zones); err != nil {
		return err
	}
	a.own(a.certs)
	a.reloader.services = a.reloadables()
	a.own(&a.reloader)
	return a.reloader.apply(a.config)
}

func (a *assembly) startOverlay() (err error) {
	wanted := a.config.Address
	resolvers := append([]netip.Addr{a.config.DNS.Listen.Addr()}, a.config.DNS.InTunnel...)
	a.overlay, err = overlay.Start(a.life, a.node, a.tunnel, a.stack,
		address.Config{Fixed: wanted.Fixed, Subnet: wanted.Subnet, Inherited: wanted.Inherited, Resolvers: resolvers, Version: Version()})
	if err != nil {
		return err
	}
	a.own(a.overlay)
	a.names = a.overlay.Names
	if a.config.Block != nil {
		a.overlay.Routes.Keep(a.config.Block)
	}
	if a.devices, err = devices.Start(a.node, a.overlay); err == nil {
		a.own(a.devices)
	}
	return err
}

// startKept starts the sites and forwards that the node remembers. They come last, so that they take no port from a setting.
func (a *assembly) startKept(context.Context) (err error) {
	if a.config.Mode == Client {
		return nil
	}
	if a.forwards, err = forward.Keep(a.mesh, a.dir, a.log); err != nil {
		return err
	}
	a.own(a.forwards)
	if a.overlay == nil {
		return nil
	}
	if a.sites, err = serve.Start(a.node, a.overlay, a.certs); err == nil {
		a.own(a.sites)
	}
	return err
}

// warningsFunc is a function as an api.Part.
type warningsFunc func() []health.Warning

func (f warningsFunc) Warnings() []health.Warning { return f() }

func (a *assembly) serveAPI(context.Context) error {
	c := api.Config{Node: a.node, Names: a.names, Zones: a.zones, Certs: a.certs, Tunnel: a.tunnel, Mesh: a.mesh, Parts: a.parts, Version: Version(), Debug: a.config.API.Debug}
	c.Keeper = a.config.Keeper
	c.Host = diagnose.Host{Node: a.node, Tunnel: a.tunnel, Overlay: a.overlay, Devices: a.devices, Forwards: a.reloader.forwards, Split: a.reloader.split}
	c.Sites, c.Forwards = a.sites, a.forwards
	if a.overlay != nil {
		c.Routes, c.Devices = a.overlay.Routes, a.devices
		a.own(diagnose.Respond(c.Host))
	}
	if a.config.Token.Pasted() {
		pasted := health.Warning{Code: "token-pasted", Message: "the token's secrets have curly quotes or invisible characters, so this is " +
			"another network than that of the same token without them: if that was not meant, delete them on every member that has them"}
		a.log.Warn(pasted.Message)
		c.Parts = append(c.Parts, warningsFunc(func() []health.Warning { return []health.Warning{pasted} }))
	}
	if a.config.Warnings != nil {
		c.Parts = append(c.Parts, warningsFunc(a.config.Warnings))
	}
	a.server = api.New(c)
	a.own(a.server)
	for _, l := range a.listeners {
		a.server.Serve(l)
	}
	return nil
}
