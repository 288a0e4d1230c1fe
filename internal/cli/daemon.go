package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/pkg/api"
	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/services/routes"
	"github.com/mudler/edgevpn/pkg/services/zones"
	"github.com/mudler/edgevpn/pkg/vpn"
	"github.com/mudler/edgevpn/pkg/vpn/netstack"
)

// daemon is the node that a command works through: one that was already
// running, or one in this process.
type daemon struct {
	client *client.Client
	socket string // the control socket's path
	log    *zap.Logger
	mesh   services.Mesh

	started []io.Closer // in the order they started

	// The rest is set only for a node in this process.
	node     *node.Node
	tunnel   *vpn.VPN        // nil unless the node has one
	stack    *netstack.Stack // nil unless the tunnel runs in userspace
	routes   *routes.Service // nil unless the node runs the VPN
	names    *dns.Registry
	zones    *zones.Service
	resolver atomic.Pointer[dns.Resolver] // nil unless the node runs one
	reloader *reloader                    // nil for a command's own node
	server   *api.Server
	parts    []api.Part
}

// plan says what a node in this process is to run.
type plan struct {
	role    state.Role
	options []node.Option
	tunnel  []vpn.Option // nil for no tunnel
	// stackMTU, unless 0, has the tunnel run in userspace.
	stackMTU int
	api      config.API
	// services, if set, starts what runs on top of the node and its tunnel.
	services func(*daemon) error
}

// nodeFlags are the flags of every command that may run a node.
func nodeFlags() []cli.Flag { return config.NodeFlags() }

// withDaemon runs work with the network's running daemon, or else with a node of its own.
func withDaemon(c *cli.Context, work func(context.Context, *daemon) error) (err error) {
	found, err := findDaemon(c, state.RoleVPN, state.RoleNode)
	switch {
	case errors.Is(err, errNoDaemon) && hasToken(c):
		return ownNode(c, work)
	case errors.Is(err, errNoDaemon):
		return fmt.Errorf("%w; with --token-file, this command needs no daemon", err)
	case err != nil:
		return err
	}
	logging, err := config.ReadLog(c)
	if err != nil {
		return err
	}
	found.log = logging.Logger(zapcore.AddSync(c.App.ErrWriter))
	remote := services.NewRemote(found.client.Mesh)
	found.mesh = remote
	found.own(remote)
	defer func() { err = errors.Join(err, found.close()) }()
	noteIgnoredFlags(c, found.log)
	return work(c.Context, found)
}

// ownNode runs work with a node of its own that has no tunnel.
func ownNode(c *cli.Context, work func(context.Context, *daemon) error) error {
	settings, err := config.ReadNode(c)
	if err != nil {
		return err
	}
	return runNode(c, settings, plan{role: state.RoleClient, api: config.API{Debug: c.Bool("debug")}}, work)
}

// runNode starts a node, runs work, and stops the node.
func runNode(c *cli.Context, settings config.Node, p plan, work func(context.Context, *daemon) error) (err error) {
	d := &daemon{log: settings.Log.Logger(zapcore.AddSync(c.App.ErrWriter))}
	defer func() { err = errors.Join(err, d.close()) }()
	defer trimMemory()()
	// A signal must not stop the parts itself: they close above, in order.
	if err := d.start(context.WithoutCancel(c.Context), settings, p); err != nil {
		return err
	}
	noteIgnoredFlags(c, d.log)
	return d.untilRejected(c.Context, work)
}

// start first takes what the host may refuse, so that a node that cannot run
// neither logs anything nor shows itself to the network.
func (d *daemon) start(ctx context.Context, settings config.Node, p plan) (err error) {
	if p.stackMTU != 0 {
		if d.stack, err = netstack.New(p.stackMTU); err != nil {
			return err
		}
		d.own(d.stack)
		p.tunnel = append(slices.Clone(p.tunnel), vpn.WithStack(d.stack))
	}
	if p.tunnel != nil {
		if d.tunnel, err = vpn.Open(slices.Concat(p.tunnel, settings.Legacy.Tunnel)...); err != nil {
			return err
		}
		d.own(d.tunnel)
	}
	dir, err := state.Open(settings.StateDir, settings.Token.ID(), p.role)
	if err != nil {
		return err
	}
	d.own(dir)
	if err := d.adoptCachedKey(dir, settings.Legacy.KeyCache); err != nil {
		return err
	}
	listeners, err := d.listen(ctx, dir, p.api)
	if err != nil {
		return err
	}

	node.RouteLibraryLogs(d.log, settings.Network.LibraryLogLevel)
	d.node, err = node.New(slices.Concat(settings.Options(), p.options,
		[]node.Option{node.WithState(dir), node.WithLogger(d.log)})...)
	if err != nil {
		return err
	}
	d.started = append(d.started, d.node) // not as a part: the API asks the node for its warnings itself
	if err := d.node.Start(ctx); err != nil {
		return err
	}
	if d.tunnel != nil {
		d.closeNext(d.tunnel)
		if err := d.tunnel.Start(d.node); err != nil {
			return err
		}
	}
	mesh, err := services.Start(d.node)
	if err != nil {
		return err
	}
	d.mesh = mesh
	d.own(mesh)
	if err := d.startZones(); err != nil {
		return err
	}
	if p.services != nil {
		if err := p.services(d); err != nil {
			return err
		}
	}
	if d.names == nil {
		if err := d.startNames(nil); err != nil {
			return err
		}
	}

	d.server, err = api.New(api.Config{
		Node: d.node, Names: d.names, Zones: d.zones, Routes: d.routes, Tunnel: d.tunnel, Mesh: mesh,
		Parts: d.parts, Version: buildVersion(), Debug: p.api.Debug,
	})
	if err != nil {
		return err
	}
	d.own(d.server)
	for _, l := range listeners {
		d.server.Serve(l)
	}
	return nil
}

// listen opens the control socket, and the API's own address if it has one.
func (d *daemon) listen(ctx context.Context, dir *state.Dir, settings config.API) ([]*api.Listener, error) {
	d.socket = dir.Path(api.ControlSocket)
	d.client = client.NewClient(client.WithHost("unix://" + d.socket))
	control, err := api.ListenControl(ctx, d.socket)
	if err != nil {
		return nil, err
	}
	d.own(control)
	listeners := []*api.Listener{control}
	for _, endpoint := range settings.Endpoints {
		l, err := api.Listen(ctx, endpoint)
		if err != nil {
			return nil, err
		}
		d.own(l)
		listeners = append(listeners, l)
	}
	return listeners, nil
}

// serveAPI serves the node's API on further addresses, until the command ends.
func (d *daemon) serveAPI(ctx context.Context, settings config.API) error {
	for _, endpoint := range settings.Endpoints {
		l, err := api.Listen(ctx, endpoint)
		if err != nil {
			return err
		}
		if d.server != nil {
			d.server.Serve(l)
		} else {
			d.own(api.Forward(l, d.socket, d.log))
		}
		d.log.Info("serving the API", zap.Stringer("address", l.Addr()))
	}
	return nil
}

// close stops all that d owns, the last first.
func (d *daemon) close() (err error) {
	for _, part := range slices.Backward(d.started) {
		err = errors.Join(err, part.Close())
	}
	return err
}

// own has part closed when the node stops, before all that started earlier,
// and shows its warnings in status.
func (d *daemon) own(part io.Closer) {
	d.started = append(d.started, part)
	if reporter, ok := part.(api.Part); ok {
		d.parts = append(d.parts, reporter)
	}
}

// closeNext moves a part that is already owned to the front of the closing order.
func (d *daemon) closeNext(part io.Closer) {
	d.started = append(slices.DeleteFunc(d.started, func(other io.Closer) bool { return other == part }), part)
}
