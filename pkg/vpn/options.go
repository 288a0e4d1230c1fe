package vpn

import (
	"fmt"
	"io"
	"net/netip"
	"runtime"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/udp"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/tun"
)

// The defaults and bounds of a Config.
const (
	DefaultInterface = "edgevpn0"
	// DefaultMTU leaves room on an Ethernet for IPv6, or for IPv4 and a relay. It is
	// a multiple of the 128 bytes that AES-GCM takes in one step, since a remainder is slow.
	DefaultMTU = 1408
	MinMTU     = 576
	MaxMTU     = protocol.MaxPacket

	DefaultRekeyInterval = 2 * time.Minute
	MinRekeyInterval     = 500 * time.Millisecond
	DefaultTimeout       = 15 * time.Second

	maxQueues = 8
)

// Config holds a tunnel's settings. Options change it.
type Config struct {
	InterfaceName string
	InterfaceMTU  int
	// Interface, if set, stands in for the TUN device.
	Interface io.ReadWriteCloser
	// Address is what Register claims.
	Address netip.Prefix
	// Router, if valid, is the member that takes packets for other networks.
	Router netip.Addr
	// StaticPeers, if not empty, takes the place of the ledger's addresses.
	StaticPeers map[netip.Addr]peer.ID

	NetLinkBootstrap bool
	Multicast        bool
	Offload          bool
	Concurrency      int
	RekeyInterval    time.Duration
	Timeout          time.Duration

	// Logger is the node's unless set.
	Logger *zap.Logger

	stack       tun.Stack
	noInterface bool
	maxSessions int32
	checkDevice func(peer.ID) error
	joined      func() ([]netip.Addr, error) // stands in for the host's list of groups
}

// Option changes a Config. A nil Option is skipped.
type Option func(*Config) error

func newConfig(opts []Option) (Config, error) {
	c := Config{
		InterfaceName: DefaultInterface, InterfaceMTU: DefaultMTU, NetLinkBootstrap: true, Offload: true,
		Concurrency: runtime.GOMAXPROCS(0), RekeyInterval: DefaultRekeyInterval, Timeout: DefaultTimeout,
		maxSessions: maxSessions,
	}
	for _, opt := range opts {
		if opt == nil {
			continue
		}
		if err := opt(&c); err != nil {
			return Config{}, err
		}
	}
	return c, c.checkMulticast(platform.This)
}

func (c *Config) openDevice() (*tun.Device, error) {
	switch {
	case c.noInterface:
		return nil, nil
	case c.stack != nil:
		return tun.FromStack(c.stack), nil
	case c.Interface != nil:
		return tun.Wrap(c.Interface), nil
	}
	return tun.Open(tun.Config{
		Offload: c.Offload, Queues: min(c.Concurrency, maxQueues), Ethernet: c.Multicast,
		LinkConfig: platform.LinkConfig{
			Name: c.InterfaceName, MTU: c.InterfaceMTU, Unmanaged: !c.NetLinkBootstrap,
			// A super-packet then makes exactly one train.
			MaxSegments: min(udp.MaxTrainBytes/(c.InterfaceMTU+protocol.Overhead+protocol.RelayOverhead), udp.MaxTrainLength),
		},
	})
}

// set returns an Option that makes the change, or fails if the value is not valid.
func set(valid bool, refusal error, change func(*Config)) Option {
	return func(c *Config) error {
		if !valid {
			return refusal
		}
		change(c)
		return nil
	}
}

// ValidInterfaceName reports whether Linux takes the name as it stands.
func ValidInterfaceName(name string) bool {
	unfit := func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune("/:%", r) }
	return name != "" && name != "." && name != ".." && len(name) <= 15 && !strings.ContainsFunc(name, unfit)
}

// WithInterfaceName names the interface.
func WithInterfaceName(name string) Option {
	return set(ValidInterfaceName(name), fmt.Errorf("%q cannot name an interface", name),
		func(c *Config) { c.InterfaceName = name })
}

// WithInterfaceMTU sets the interface's MTU. Paths that carry less still work.
func WithInterfaceMTU(mtu int) Option {
	return set(mtu >= MinMTU && mtu <= MaxMTU, fmt.Errorf("the MTU %d is not between %d and %d", mtu, MinMTU, MaxMTU),
		func(c *Config) { c.InterfaceMTU = mtu })
}

// WithPacketMTU changes nothing, since every read takes a whole packet. It is
// there for programs written for EdgeVPN 0.35.
func WithPacketMTU(int) Option { return nil }

// WithInterfaceAddress sets the address, such as "10.1.0.1/24", that Register claims.
func WithInterfaceAddress(address string) Option {
	return func(c *Config) (err error) {
		c.Address, err = netip.ParsePrefix(strings.TrimSpace(address))
		return err
	}
}

// WithRouterAddress sends packets for other networks to the member with this
// address, and accepts theirs from it. The router itself needs the same option.
func WithRouterAddress(address string) Option {
	if address = strings.TrimSpace(address); address == "" {
		return nil
	}
	return func(c *Config) (err error) {
		c.Router, err = netip.ParseAddr(address)
		return err
	}
}

// WithTimeout sets how long finding and dialling a peer may take, as "15s".
func WithTimeout(duration string) Option {
	timeout, err := time.ParseDuration(strings.TrimSpace(duration))
	return set(err == nil && timeout > 0, fmt.Errorf("the timeout %q is not a duration such as 15s", duration),
		func(c *Config) { c.Timeout = timeout })
}

// WithConcurrency sets how many goroutines read the interface, up to eight.
// The default is one for each core.
func WithConcurrency(readers int) Option {
	return set(readers > 0, fmt.Errorf("the concurrency %d is not positive", readers),
		func(c *Config) { c.Concurrency = readers })
}

// WithRekeyInterval sets how often a session's keys change.
func WithRekeyInterval(interval time.Duration) Option {
	return set(interval >= MinRekeyInterval, fmt.Errorf("keys cannot change every %v; the least is %v", interval, MinRekeyInterval),
		func(c *Config) { c.RekeyInterval = interval })
}

// WithOffload turns the interface's offloads and its several queues on or off.
func WithOffload(on bool) Option { return set(true, nil, func(c *Config) { c.Offload = on }) }

// WithMulticast exchanges multicast and broadcast with the members that have it too. It needs an interface on Linux.
func WithMulticast(on bool) Option { return set(true, nil, func(c *Config) { c.Multicast = on }) }

// NetLinkBootstrap with false leaves the interface's addresses, MTU and state
// to the caller. The interface may exist beforehand, and outlives the tunnel.
func NetLinkBootstrap(on bool) Option {
	return set(true, nil, func(c *Config) { c.NetLinkBootstrap = on })
}

// WithInterface carries the packets of a device that is not the host's. Each
// Read and Write is one IP packet, and writes may be concurrent.
func WithInterface(device io.ReadWriteCloser) Option {
	return set(true, nil, func(c *Config) { c.Interface = device })
}

// WithStack carries the packets of a network stack of the process's own. The tunnel then has no interface name.
func WithStack(stack tun.Stack) Option {
	return set(true, nil, func(c *Config) { c.stack, c.InterfaceName = stack, "" })
}

// Logger gives the tunnel a go-log logger in place of the node's.
func Logger(log node.StandardLogger) Option {
	return set(true, nil, func(c *Config) { c.Logger = node.AdaptLogger(log) })
}

// WithoutInterface makes a tunnel that only relays and answers pings.
func WithoutInterface() Option { return set(true, nil, func(c *Config) { c.noInterface = true }) }

// WithStaticPeers has these pairs alone say who has which address, and so who
// may send packets. The ledger's addresses are then not routed.
func WithStaticPeers(owners map[netip.Addr]peer.ID) Option {
	return set(true, nil, func(c *Config) { c.StaticPeers = owners })
}
