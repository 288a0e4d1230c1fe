package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	golog "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/gologshim"
	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/logger"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/reach"
	"github.com/mudler/edgevpn/pkg/vpn"
)

// Config is a node and its tunnel as one value, for programs that fill in a
// struct. Only a token is needed: what is left zero keeps the library's default.
type Config struct {
	// NetworkToken is the token, and NetworkConfig the path of its YAML form, which wins.
	NetworkToken, NetworkConfig string
	Privkey                     []byte // as node.WithPrivKey takes it

	Address      string // such as 10.1.0.1/24
	Router       string
	Interface    string
	InterfaceMTU int

	// LogLevel drops the node's messages below it: debug, info, warn, error or fatal.
	LogLevel string
	// Libp2pLogLevel is the same for libp2p's own messages. It holds for the whole process.
	Libp2pLogLevel string

	Ledger  Ledger
	Network Network // here zero turns off discovery and relaying

	// The rest is where EdgeVPN 0.35 keeps the settings of Network. They add to those.

	ListenMaddrs      []string
	DHTAnnounceMaddrs []ma.Multiaddr
	Discovery         Discovery
	NAT               NAT
	Connection        Connection
	Limit             ResourceLimit
	LowProfile        bool // has no effect
}

// Discovery says how a node finds the others.
type Discovery struct {
	DHT, MDNS      bool
	BootstrapPeers []string      // multiaddresses that end in /p2p/ID, in place of the public DHT's
	Interval       time.Duration // the longest time between two searches of the DHT
}

// NAT says whether to ask the router to forward the port. Like their flags, the other fields have no effect.
type NAT struct {
	Service, Map, RateLimit        bool
	RateLimitGlobal, RateLimitPeer int
	RateLimitInterval              time.Duration
}

// Connection has no effect, like its flags: a node punches holes and uses relays whenever it needs to.
type Connection struct {
	HolePunch, AutoRelay bool
	MaxConnections       int
}

// ResourceLimit has no effect, like its flags: a node always has limits of its own.
type ResourceLimit struct {
	Enable   bool
	MaxConns int
}

// ToOpts returns the options for node.New and vpn.Register. If log is nil the
// node is silent, or with a LogLevel logs to standard output.
func (c Config) ToOpts(log node.StandardLogger) ([]node.Option, []vpn.Option, error) {
	if c.NetworkToken == "" && c.NetworkConfig == "" {
		return nil, nil, ErrNoToken
	}
	network, err := c.network()
	if err != nil {
		return nil, nil, err
	}
	logging, err := c.logging(log)
	if err != nil {
		return nil, nil, err
	}
	nodeOptions := slices.Concat([]node.Option{
		node.FromBase64(false, false, c.NetworkToken, nil, nil), node.FromYaml(false, false, c.NetworkConfig, nil, nil),
		node.WithPrivKey(c.Privkey),
	}, logging, c.Ledger.Options(), network.Options())

	tunnel := []vpn.Option{vpn.WithRouterAddress(c.Router)}
	if c.Address != "" {
		tunnel = append(tunnel, vpn.WithInterfaceAddress(c.Address))
	}
	if c.Interface != "" {
		tunnel = append(tunnel, vpn.WithInterfaceName(c.Interface))
	}
	if c.InterfaceMTU != 0 {
		tunnel = append(tunnel, vpn.WithInterfaceMTU(c.InterfaceMTU))
	}
	return nodeOptions, tunnel, nil
}

// network returns Network with 0.35's fields added.
func (c Config) network() (n Network, err error) {
	n = c.Network
	n.DHT, n.MDNS, n.PortMapping = n.DHT || c.Discovery.DHT, n.MDNS || c.Discovery.MDNS, n.PortMapping || c.NAT.Map
	n.SearchInterval = cmp.Or(n.SearchInterval, c.Discovery.Interval)
	n.Announce = slices.Concat(n.Announce, c.DHTAnnounceMaddrs)
	if n.Listen, err = appendAddresses(n.Listen, c.ListenMaddrs); err != nil {
		return n, fmt.Errorf("in ListenMaddrs: %w", err)
	}
	if n.Bootstrap, err = appendAddresses(n.Bootstrap, c.Discovery.BootstrapPeers); err != nil {
		return n, fmt.Errorf("in Discovery.BootstrapPeers: %w", err)
	}
	for _, addr := range n.Bootstrap[len(c.Network.Bootstrap):] {
		if err := reach.CheckBootstrap(addr); err != nil {
			return n, fmt.Errorf("in Discovery.BootstrapPeers: %w", err)
		}
	}
	return n, nil
}

// appendAddresses skips blank texts, which splitting an empty variable leaves.
func appendAddresses(addrs []ma.Multiaddr, texts []string) ([]ma.Multiaddr, error) {
	addrs = slices.Clip(addrs)
	for text := range strings.FieldsSeq(strings.Join(texts, " ")) {
		addr, err := ma.NewMultiaddr(text)
		if err != nil {
			return nil, err
		}
		addrs = append(addrs, addr)
	}
	return addrs, nil
}

// logging sets libp2p's level, and returns the option for the node's own log, if it has one.
func (c Config) logging(log node.StandardLogger) ([]node.Option, error) {
	const levels = "give debug, info, warn, error or fatal"
	level, err := zapcore.ParseLevel(cmp.Or(strings.TrimSpace(c.LogLevel), "debug"))
	if err != nil {
		return nil, fmt.Errorf("the LogLevel %q is not valid: %s", c.LogLevel, levels)
	}
	if text := strings.TrimSpace(c.Libp2pLogLevel); text != "" {
		theirs, err := zapcore.ParseLevel(text)
		if err != nil {
			return nil, fmt.Errorf("the Libp2pLogLevel %q is not valid: %s", text, levels)
		}
		// Not node.RouteLibraryLogs, which would also take the program's standard logger from it.
		golog.SetAllLoggers(golog.LogLevel(theirs))
		gologshim.SetDefaultHandler(golog.SlogHandler())
	}
	if log == nil && c.LogLevel == "" {
		return nil, nil
	} else if log == nil {
		return []node.Option{node.WithLogger(logger.New(golog.LogLevel(level)).Desugar())}, nil
	}
	return []node.Option{node.WithLogger(node.AdaptLogger(log).WithOptions(zap.IncreaseLevel(level)))}, nil
}

// Ledger says how the node of a Config treats the ownership of ledger entries.
type Ledger struct {
	Mode  blockchain.Mode
	Lease time.Duration // zero for the default

	SyncInterval     time.Duration // how often 0.35 peers are sent an unchanged ledger
	AnnounceInterval time.Duration // has no effect: entries last as long as their node
}

// Options returns the settings as options for node.New.
func (l Ledger) Options() []node.Option {
	options := []node.Option{node.WithOwnership(l.Mode), node.WithOwnershipTTL(l.Lease)}
	if l.SyncInterval > 0 {
		options = append(options, node.WithLedgerInterval(l.SyncInterval))
	}
	return options
}

// Network is edgevpn.Network for a Config, where all is off that is not asked for.
type Network struct {
	Port                        uint16
	Listen, Announce, Bootstrap []ma.Multiaddr
	DHT, MDNS, PortMapping      bool
	SearchInterval              time.Duration
	Relay                       bool
	RelayRate                   int64 // in bits per second; 0 for no cap
	BlockedSubnets              []netip.Prefix
	BlockedPeers                []peer.ID
}

// Options returns the settings as options for node.New.
func (n Network) Options() []node.Option {
	return edgevpn.Network{
		Port: n.Port, Listen: n.Listen, Announce: n.Announce, Bootstrap: n.Bootstrap,
		NoDHT: !n.DHT, NoMDNS: !n.MDNS, NoPortMapping: !n.PortMapping, NoRelay: !n.Relay,
		SearchInterval: n.SearchInterval, RelayRate: n.RelayRate, BlockedSubnets: n.BlockedSubnets, BlockedPeers: n.BlockedPeers,
	}.Options()
}
