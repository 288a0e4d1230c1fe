package edgevpn

import (
	"cmp"
	"context"
	"errors"
	"net"
	"runtime/debug"
	"slices"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/api"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/services/certs"
	"github.com/mudler/edgevpn/pkg/services/devices"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/services/overlay"
	"github.com/mudler/edgevpn/pkg/services/zones"
	"github.com/mudler/edgevpn/pkg/vpn"
)

// Daemon is a running member of a network. Its methods may be called from any goroutine.
type Daemon struct {
	config Config // that it started with
	log    *zap.Logger
	level  zap.AtomicLevel
	life   context.Context // ends at Close, or when the invite is refused
	close  func() error

	node     *node.Node
	tunnel   *vpn.VPN         // nil in the mode Client
	overlay  *overlay.Network // nil without an address
	mesh     *services.Local
	names    *dns.Registry
	zones    *zones.Service
	certs    *certs.Service
	devices  *devices.Service // nil without an address
	server   *api.Server
	reloader reloader

	listeners []*api.Listener // the control socket, and then those of the API's Endpoints
}

// Status is a daemon's state, as `edgevpn status --json` prints it.
type Status = types.Status

// Member is who has an overlay address: its peer ID, name, person and tags.
type Member = overlay.Member

var errNoAddress = errors.New("the daemon has no overlay address: start it in the mode Kernel or Userspace")

// Status returns the node's addresses, its peers and routes, and its warnings.
func (d *Daemon) Status() Status { return d.server.Status() }

// Dial connects over "tcp" or "udp", or one family of either. It fits the
// DialContext of an http.Transport.
//
// The host is an address, a member's name, or any name that leads to an address
// that the tunnel reaches, through an accepted route or an exit node. Nothing is
// ever dialled beside the tunnel. Dial fails at once for a member that the node
// has not heard of yet.
func (d *Daemon) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	if d.overlay == nil {
		return nil, errNoAddress
	}
	return d.overlay.DialContext(ctx, network, address)
}

// Listen accepts TCP connections that come through the tunnel, and none from the
// host's other networks. An address such as ":80" stands for all of the node's
// overlay addresses, present and future. In a managed network the policy must
// allow the port. Once [Daemon.Done] is closed, Accept returns [Daemon.Err].
func (d *Daemon) Listen(network, address string) (net.Listener, error) {
	if d.overlay == nil {
		return nil, errNoAddress
	}
	return d.overlay.Listen(network, address)
}

// ListenPacket is [Daemon.Listen] for UDP. The caller closes the socket.
func (d *Daemon) ListenPacket(network, address string) (net.PacketConn, error) {
	if d.overlay == nil {
		return nil, errNoAddress
	}
	return d.overlay.ListenPacket(network, address)
}

// WhoIs returns the member at the remote address of a connection or an HTTP
// request that came through [Daemon.Listen]. The tunnel takes packets from that
// address only from that member. For a host behind a subnet router it returns an error.
func (d *Daemon) WhoIs(remoteAddr string) (Member, error) {
	if d.overlay == nil {
		return Member{}, errNoAddress
	}
	return d.overlay.WhoIs(remoteAddr)
}

// Done is closed when the daemon's invite is refused, or at [Daemon.Close].
func (d *Daemon) Done() <-chan struct{} { return d.life.Done() }

// Err returns nil until [Daemon.Done] is closed. Then it returns why the invite
// was refused, or else [net.ErrClosed].
func (d *Daemon) Err() error { return context.Cause(d.life) }

// Close leaves the network, undoes the daemon's changes to the host, and waits
// for all that it started. It may be called again. If the invite was refused,
// its error says so.
func (d *Daemon) Close() error {
	err := d.close()
	if refusal := d.Err(); !errors.Is(refusal, net.ErrClosed) {
		return errors.Join(refusal, err)
	}
	return err
}

// Node returns the daemon's node, which has its identity, ledger and logger.
func (d *Daemon) Node() *node.Node { return d.node }

// Mesh returns what the packages forward, files and egress offer and connect through.
func (d *Daemon) Mesh() services.Mesh { return d.mesh }

// Names returns the registry in which the node publishes and looks up names.
func (d *Daemon) Names() *dns.Registry { return d.names }

// ControlSocket returns the path of the Unix socket that serves the HTTP API to this user.
func (d *Daemon) ControlSocket() string { return d.node.State().Path(api.ControlSocket) }

// APIAddress returns where the HTTP API listens, or nil if it is not enabled.
func (d *Daemon) APIAddress() net.Addr {
	if !d.config.API.Enabled {
		return nil
	}
	return d.listeners[1].Addr()
}

// Version returns the version of this module that the go command recorded.
func Version() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return ""
	}
	if i := slices.IndexFunc(info.Deps, func(m *debug.Module) bool { return m.Path == "github.com/mudler/edgevpn" }); i >= 0 {
		return cmp.Or(info.Deps[i].Replace, info.Deps[i]).Version
	}
	return info.Main.Version
}
