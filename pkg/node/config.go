package node

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/discovery"
	"github.com/mudler/edgevpn/pkg/node/reach"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/node/wire"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/sso"
)

// MaxNameLength is the most bytes that a node's name may have.
const MaxNameLength = 253

// Config is what the options of Open add up to.
type Config struct {
	reach.Config

	Name      string
	Ownership blockchain.Mode
	Lease     time.Duration // 0 for the ledger's default
	Policies  blockchain.Registry
	Services  []NetworkService
	Trust     trust.Options
	Workload  sso.Workload
	FlowLog   string

	Wire wire.Plugin // may be nil
	// AlwaysListed has the peers of Wire list the node even while it owns no entry.
	AlwaysListed bool

	unnamed bool // Name is the host's
}

// Option changes a Config. A nil one is skipped.
type Option func(*Config) error

// NetworkService runs on a node once it has started.
type NetworkService func(context.Context, Config, *Node, *blockchain.Ledger) error

func newConfig(options []Option) (c Config, err error) {
	c.Logger, c.Relay, c.Offload, c.Policies = zap.NewNop(), true, true, blockchain.Registry{}
	for _, option := range options {
		if option == nil {
			continue
		}
		if err := option(&c); err != nil {
			return c, err
		}
	}
	if c.Network.RoomName == "" && c.Network.OTP.Crypto.Key == "" {
		return c, errors.New("the node has no token: give one with node.WithNetwork or node.FromBase64")
	}
	if c.unnamed = c.Name == ""; c.unnamed {
		if c.Name, err = os.Hostname(); err != nil {
			return c, fmt.Errorf("cannot read the host name (%w): name the node with --name", err)
		}
	}
	switch {
	case c.Key != nil:
	case c.State != nil:
		c.Key = c.State.Identity()
	default:
		c.Key, _, err = crypto.GenerateEd25519Key(nil)
	}
	return c, err
}

// set makes an option that cannot fail.
func set(change func(*Config)) Option {
	return func(c *Config) error {
		change(c)
		return nil
	}
}

// WithNetwork gives the token. Every node needs one.
func WithNetwork(network token.Network) Option { return set(func(c *Config) { c.Network = network }) }

// WithState keeps the identity, the port, the ledger and known peers in dir,
// which the caller closes after the node. Without it nothing is stored.
func WithState(dir *state.Dir) Option { return set(func(c *Config) { c.State = dir }) }

// WithLogger makes the node log. Without it the node is silent.
func WithLogger(log *zap.Logger) Option { return set(func(c *Config) { c.Logger = log }) }

// WithName gives the node a name other than the host's.
func WithName(name string) Option {
	return func(c *Config) error {
		c.Name = strings.TrimSpace(name)
		if c.Name == "" || len(c.Name) > MaxNameLength || !utf8.ValidString(c.Name) || text.Plain(c.Name) != c.Name {
			return fmt.Errorf("the name %.80q is not valid: give 1 to %d printable characters", name, MaxNameLength)
		}
		return nil
	}
}

// WithPrivKey sets the identity, as crypto.MarshalPrivateKey encodes an Ed25519
// key. It takes the place of the state directory's. An empty key is ignored.
func WithPrivKey(key []byte) Option {
	return func(c *Config) (err error) {
		if len(key) == 0 {
			return nil
		}
		if c.Key, err = crypto.UnmarshalPrivateKey(key); err != nil || c.Key.Type() != crypto.Ed25519 {
			return errors.New("the private key is not valid: give an Ed25519 key in libp2p's binary form")
		}
		return nil
	}
}

// WithOwnership says what the ledger does with a write to what another owns.
// The default is off; the edgevpn command's is enforce.
func WithOwnership(mode blockchain.Mode) Option { return set(func(c *Config) { c.Ownership = mode }) }

// WithOwnershipTTL sets how long the node's entries outlast its last sign of life.
func WithOwnershipTTL(lease time.Duration) Option { return set(func(c *Config) { c.Lease = lease }) }

// WithHeartbeat states the lease by the time between two heartbeats, of which it
// spans four. It yields to WithOwnershipTTL. Zero changes nothing.
func WithHeartbeat(interval time.Duration) Option {
	return set(func(c *Config) {
		if c.Lease == 0 && interval > 0 {
			c.Lease = min(max(4*interval, replica.MinLease), replica.MaxLease)
		}
	})
}

// WithWire attaches a plug-in for peers that speak other protocols. With nil there is none.
func WithWire(plugin wire.Plugin) Option { return set(func(c *Config) { c.Wire = plugin }) }

// WithPolicy registers a bucket's rules. Every member needs the same ones.
func WithPolicy(bucket string, policy blockchain.BucketPolicy) Option {
	return set(func(c *Config) { c.Policies[bucket] = policy })
}

// WithNetworkService adds services for Start to run, one after another.
func WithNetworkService(services ...NetworkService) Option {
	return set(func(c *Config) { c.Services = append(c.Services, services...) })
}

// WithOffload says whether the UDP socket uses the kernel's segmentation. It does by default.
func WithOffload(on bool) Option { return set(func(c *Config) { c.Offload = on }) }

// WithMark gives the node's sockets a firewall mark, which keeps their packets out
// of subnet routes and exit nodes. A node that uses either on its host needs it.
func WithMark(on bool) Option { return set(func(c *Config) { c.Marked = on }) }

// WithPort fixes the UDP and TCP port. With 0, the default, one is picked and remembered.
func WithPort(port uint16) Option { return set(func(c *Config) { c.Port = int(port) }) }

// WithListen listens on these addresses and not on all. Port 0 stands for the node's port.
func WithListen(addrs ...ma.Multiaddr) Option {
	return func(c *Config) error {
		c.Listen = append(c.Listen, addrs...)
		return reach.CheckListen(c.Listen)
	}
}

// WithAnnounce tells others of addresses that lead here, such as a forwarded port.
func WithAnnounce(addrs ...ma.Multiaddr) Option {
	return func(c *Config) error {
		for _, addr := range addrs {
			if err := reach.CheckDialable(addr); err != nil {
				return fmt.Errorf("announced address: %w", err)
			}
			addr, _ = peer.SplitAddr(addr)
			c.Announce = append(c.Announce, addr)
		}
		return nil
	}
}

// WithBootstrapPeers names members, DHT servers or relays to dial, each with
// /p2p/ and its ID. They take the place of the public DHT's.
func WithBootstrapPeers(addrs ...ma.Multiaddr) Option {
	return set(func(c *Config) { c.Bootstrap = append(c.Bootstrap, addrs...) })
}

// WithBlockedSubnets refuses connections to and from these underlay subnets.
func WithBlockedSubnets(subnets ...netip.Prefix) Option {
	return set(func(c *Config) { c.Blocked = append(c.Blocked, subnets...) })
}

// WithDHT looks for members in a DHT: the bootstrap peers', or else the public
// one. Nil, the default, does not.
func WithDHT(dht *discovery.DHT) Option { return set(func(c *Config) { c.DHT = dht }) }

// WithMDNS looks for members on the LAN. Nil, the default, does not.
func WithMDNS(mdns *discovery.MDNS) Option { return set(func(c *Config) { c.MDNS = mdns }) }

// WithSearchInterval searches the DHT at least this often. With 0, the default,
// the node all but stops once it has found members.
func WithSearchInterval(d time.Duration) Option { return set(func(c *Config) { c.SearchInterval = d }) }

// WithPortMapping says whether to ask the router to forward the port. The default is not to.
func WithPortMapping(on bool) Option { return set(func(c *Config) { c.PortMapping = on }) }

// WithRelay says whether the node relays for other members, as it does by
// default, and caps that traffic unless bitsPerSecond is 0.
func WithRelay(on bool, bitsPerSecond int64) Option {
	return set(func(c *Config) { c.Relay, c.RelayRate = on, bitsPerSecond })
}

// WithTrust restricts inbound traffic, or turns PeerGuard on.
func WithTrust(options trust.Options) Option { return set(func(c *Config) { c.Trust = options }) }

// WithAdmission has admit decide on each peer that has proved the token. It is
// asked several times, so it must be quick. Call Readmit when its answers change.
// If there are several, each must agree.
func WithAdmission(admit func(peer.ID) error) Option {
	return set(func(c *Config) {
		if earlier := c.Admit; earlier != nil {
			c.Admit = func(p peer.ID) error { return errors.Join(earlier(p), admit(p)) }
		} else {
			c.Admit = admit
		}
	})
}
