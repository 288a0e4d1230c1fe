package edgevpn

import (
	"cmp"
	"io/fs"
	"net/netip"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/api"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/services/routes"
	"github.com/mudler/edgevpn/pkg/services/userspace"
	"github.com/mudler/edgevpn/pkg/services/zones"
	"github.com/mudler/edgevpn/pkg/trust/peerguard"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/sso"
	"github.com/mudler/edgevpn/pkg/vpn"
)

// Config holds a daemon's settings. Only Token is needed: whatever is left zero
// is as in the edgevpn command without flags.
//
// [Daemon.Reconfigure] changes DNS, Zones, Egress, Routes, Gateway and Log.Level
// while the daemon runs. It ignores Logger, Block, Keeper, Warnings and Log.Output.
//
// Errors and warnings call a setting by its flag in that command. A field with
// a restart tag, which gives that name, changes only when the daemon starts anew.
type Config struct {
	// Token is the network's token or an invite, from [token.Parse].
	Token token.Network `restart:"the token"`
	Mode  Mode          `restart:"--userspace"`
	// Name resolves as NAME.edgevpn.internal. The default is the host's name.
	Name string `restart:"--name"`
	// StateDir keeps the identity, the ledger and the control socket. The default is
	// [DefaultStateDir], which the command uses too, so give each program its own.
	StateDir string `restart:"--state-dir"`

	Address   Address
	Tunnel    Tunnel
	Network   Network
	Ledger    Ledger
	Access    Access
	API       API
	Compat035 Compat035
	Log       Log

	DNS     DNS
	Zones   zones.Config // where to serve the network's DNS zones to anybody; nowhere by default
	Egress  Egress
	Routes  routes.Config     // the subnets and exit nodes to offer and to use; none by default
	Gateway userspace.Gateway // a proxy and forwarded ports for other programs, in Userspace; none by default

	// Logger, if set, takes the place of Log. [zap.NewNop] silences the daemon.
	Logger *zap.Logger
	// Block, if set, keeps the traffic that Routes sends into the tunnel from
	// leaving beside it after the daemon has stopped. An installed service has one.
	Block *routes.Block
	// Keeper, if set, lets `edgevpn set`, `up` and `down` change this daemon through its control socket.
	Keeper api.Keeper
	// Warnings, if set, adds the program's own to the daemon's status.
	Warnings func() []health.Warning
}

// Mode says how a daemon is joined to the network.
type Mode int

const (
	// Kernel puts the whole host on the network, through an interface. It needs root.
	Kernel Mode = iota
	// Userspace puts the program alone on the network, and needs no privileges.
	Userspace
	// Relay has no address. It is a relay and a meeting point, as `edgevpn start` is.
	Relay
	// Client has no tunnel at all, and the names that it publishes end with it.
	// It is for a short task with the ledger, a service or a file.
	Client
)

// hasAddress reports whether the daemon is a host of the overlay.
func (m Mode) hasAddress() bool { return m == Kernel || m == Userspace }

// Address says which overlay address to take. The default is a free one in the
// members' subnet, or else in 10.1.0.0/24.
type Address struct {
	// Fixed is the one address to take, such as 10.1.0.1/24.
	Fixed netip.Prefix `restart:"--address"`
	// Subnet is where to take a free one, unless the network's policy sets a
	// subnet. If its host bits are set, that address is tried first.
	Subnet netip.Prefix `restart:"--subnet"`
	// Inherited is tried first until the node remembers an address of its own.
	Inherited netip.Prefix `restart:"--lease-dir"`
}

// Tunnel holds the settings of the interface and of the sessions with members.
type Tunnel struct {
	Interface string `restart:"--interface"` // [vpn.DefaultInterface] by default
	MTU       int    `restart:"--mtu"`       // [vpn.DefaultMTU] by default
	// NoOffload moves packets one by one, on the interface and on the UDP socket.
	NoOffload bool `restart:"--offload"`
	// Multicast exchanges multicast and broadcast with the members that have it too. It is for the mode Kernel, on Linux.
	Multicast bool `restart:"--multicast"`
	// Unmanaged leaves the interface's addresses, MTU and state to the user.
	Unmanaged     bool          `restart:"--bootstrap-iface"`
	RekeyInterval time.Duration `restart:"--rekey-interval"` // [vpn.DefaultRekeyInterval] by default
	// Router is the member that takes what the user's own routes lead into the interface.
	Router netip.Addr `restart:"--router"`
	// Timeout bounds finding and dialling a member. It is [vpn.DefaultTimeout] by default.
	Timeout time.Duration `restart:"--timeout"`
	// Readers is how many goroutines read the interface. The default is one for each core.
	Readers int `restart:"--concurrency"`
	// StaticPeers, if not empty, takes the place of the ledger's addresses.
	StaticPeers map[netip.Addr]peer.ID `restart:"--static-peertable"`
}

// Network says where the node listens, and how it finds and helps the others.
type Network struct {
	// Port is for UDP and TCP. By default one is picked, and remembered.
	Port uint16 `restart:"--port"`
	// Listen takes the place of listening on every address.
	Listen []ma.Multiaddr `restart:"--listen-maddrs"`
	// Announce lists further addresses that lead here, as a forwarded port does.
	Announce []ma.Multiaddr `restart:"--announce-maddrs"`
	// Bootstrap lists members, DHT servers or relays, each ending in /p2p/ID, in place of the public DHT's.
	Bootstrap []ma.Multiaddr `restart:"--discovery-bootstrap-peers"`

	NoDHT         bool `restart:"--dht"`    // do not look for members in the DHT
	NoMDNS        bool `restart:"--mdns"`   // do not look for members on the LAN
	NoPortMapping bool `restart:"--natmap"` // do not ask the router to forward the port
	NoRelay       bool `restart:"--relay"`  // do not pass on traffic for members that cannot reach each other

	// SearchInterval is the longest pause between searches of the DHT. By default
	// the node all but stops once it has found members.
	SearchInterval time.Duration `restart:"--discovery-interval"`
	// RelayRate caps relayed traffic, in bits per second. By default there is no cap.
	RelayRate int64 `restart:"--relay-rate"`

	BlockedSubnets []netip.Prefix `restart:"--blacklist"` // never connect to these, or accept them
	BlockedPeers   []peer.ID      `restart:"--blacklist"` // likewise
}

// Ledger says how the node treats the ownership of ledger entries.
type Ledger struct {
	Ownership Ownership `restart:"--ownership"`
	// Lease is how long the node's entries outlast its last sign of life: 10
	// seconds to 24 hours, and 4 minutes by default.
	Lease time.Duration `restart:"--ownership-ttl"`
}

// Ownership says what becomes of a write to what another member owns.
type Ownership int

// A managed network enforces ownership whatever is set.
const (
	OwnershipEnforce Ownership = iota // it is dropped
	OwnershipObserve                  // it is logged and accepted
	OwnershipOff                      // nothing is signed or checked
)

// Access is what the node asks of members beyond the token and the policy. A list
// that allows everything when it is nil is refused when it is merely empty.
type Access struct {
	// Inbound, from [policy.ParseInbound], is all that members may reach on this node.
	Inbound []policy.Rule `restart:"--allow-inbound"`
	// AllowPeers are the only members to deal with.
	AllowPeers []peer.ID `restart:"--allow-peers"`
	// BlockPeers are members never to deal with.
	BlockPeers []peer.ID `restart:"--block-peers"`
	// PeerGuard keeps a trust zone in an open network.
	PeerGuard *peerguard.Config `restart:"--peerguard"`
	// Login has a CI job or a pod join a managed network with its own ID tokens.
	Login sso.Workload `restart:"--login"`
	// FlowLog is a file, or "-" for standard output, that gets a line for each flow that members open to this node.
	FlowLog string `restart:"--flow-log"`
}

// API says where the HTTP API is served besides the control socket.
type API struct {
	// Enabled serves the API, the dashboard and the metrics on Listen.
	Enabled bool `restart:"--api"`
	// Listen is HOST:PORT or unix://PATH, and 127.0.0.1:8080 by default.
	Listen string `restart:"--api-listen"`
	// Token is the bearer secret, of 16 characters or more. It is needed beyond loopback.
	Token string `restart:"--api-token"`
	// SocketMode is that of a Unix socket, and 0660 by default.
	SocketMode fs.FileMode `restart:"APILISTENUNIXMODE"`
	// HealthListen, if set, is where to serve /healthz and /readyz alone, to anybody.
	HealthListen string `restart:"--health-listen"`
	// Debug also serves Go's profiles.
	Debug bool `restart:"--debug"`
}

// Compat035 says how the node deals with peers that run EdgeVPN 0.35, which
// only an open network has.
type Compat035 struct {
	// Off stops speaking their protocols, so they can no longer reach this node.
	Off bool `restart:"--compat-035"`
	// Broadcast is how often they are sent the ledger.
	Broadcast time.Duration `restart:"--ledger-synchronization-interval"`
	// Heartbeat is 0.35's way to set the lease, as its interval of health checks.
	Heartbeat time.Duration `restart:"--aliveness-healthcheck-interval"`
	// Present shows the node to them even while it owns no entry.
	Present bool `restart:"--enable-healthchecks"`
	// KeyCache is a directory in which 0.35 left an identity for this node to use.
	KeyCache string `restart:"--privkey-cache"`
	// LedgerState is a directory in which 0.35 left a ledger to start from.
	LedgerState string `restart:"--ledger-state"`
}

// DNS holds the settings of the resolver for the network's names, which a daemon with an address runs.
type DNS struct {
	Off bool
	// Listen is [dns.DefaultListen] by default, or any free port if that is taken.
	Listen netip.AddrPort
	// Allow lists domains, beside the network's own, in which published names resolve.
	Allow []string
	// Clients may ask, beside this host and the members. A public range may be at most a /16, or a /48 in IPv6.
	Clients []netip.Prefix
	// NoForward refuses questions about other names.
	NoForward bool
	// Upstreams answer those questions. The default is the host's resolvers.
	Upstreams []netip.AddrPort
	// CacheSize is how many forwarded answers to remember, 200 by default. NoCache remembers none.
	CacheSize int
	NoCache   bool
	// NoSplit gives the network's names to neither systemd-resolved nor /etc/hosts.
	NoSplit bool
	// InTunnel lists those of the host's resolvers that are members, or behind one. The tunnel leaves out all others.
	InTunnel []netip.Addr `restart:"--dns-in-tunnel"`
}

// Egress says whether members may reach the internet through this host with `edgevpn proxy`.
type Egress struct {
	Enabled bool
	// Allow lists private or local ranges that they may reach too.
	Allow []netip.Prefix
}

// WithDefaults returns c with the default in each field that is zero and has a
// fixed one. Name and StateDir depend on the host, and stay as they are.
func (c Config) WithDefaults() Config {
	c.Tunnel.Interface = cmp.Or(c.Tunnel.Interface, vpn.DefaultInterface)
	c.Tunnel.MTU = cmp.Or(c.Tunnel.MTU, vpn.DefaultMTU)
	c.Tunnel.RekeyInterval = cmp.Or(c.Tunnel.RekeyInterval, vpn.DefaultRekeyInterval)
	c.Tunnel.Timeout = cmp.Or(c.Tunnel.Timeout, vpn.DefaultTimeout)
	c.API, c.DNS = c.API.withDefaults(), c.DNS.withDefaults()
	if c.Access.PeerGuard != nil {
		c.Access.PeerGuard = new(*c.Access.PeerGuard)
		c.Access.PeerGuard.Interval = cmp.Or(c.Access.PeerGuard.Interval, 2*time.Minute)
	}
	return c
}

func (a API) withDefaults() API {
	a.Listen, a.SocketMode = cmp.Or(a.Listen, "127.0.0.1:8080"), cmp.Or(a.SocketMode, 0o660)
	return a
}

func (d DNS) withDefaults() DNS {
	d.Listen, d.CacheSize = cmp.Or(d.Listen, dns.DefaultListen()), cmp.Or(d.CacheSize, 200)
	return d
}
