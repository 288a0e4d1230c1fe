// Package transport assembles the libp2p host from the few parts that a node
// needs, and dials for it. It knows nothing of tokens or members.
package transport

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/metrics"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/sec"
	"github.com/libp2p/go-libp2p/core/transport"
	basichost "github.com/libp2p/go-libp2p/p2p/host/basic"
	"github.com/libp2p/go-libp2p/p2p/host/eventbus"
	"github.com/libp2p/go-libp2p/p2p/muxer/yamux"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/net/upgrader"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"github.com/libp2p/go-libp2p/p2p/transport/tcpreuse"
	"github.com/libp2p/go-libp2p/p2p/transport/websocket"
	ma "github.com/multiformats/go-multiaddr"
)

// IdentifyLag is more than the 5 s at which libp2p looks for a change of addresses.
const IdentifyLag = 7 * time.Second

// Config describes a host.
type Config struct {
	Key crypto.PrivKey
	// QUIC holds the sockets to run QUIC on, at most one for each family.
	QUIC []net.PacketConn
	// Addrs returns the addresses that a peer may be told before it has proved anything.
	// Identify lists the private ones only until the first connection with a public address.
	Addrs func() []ma.Multiaddr
	// Unlisted, if set, reports whether libp2p's identify leaves them out. Peers
	// hear of a change within IdentifyLag.
	Unlisted func() bool
	// Member, if set, reports whether a peer's addresses are kept however many strangers are named.
	Member func(peer.ID) bool
	// Forbidden reports the addresses that are never dialled or accepted.
	Forbidden Forbidden
	Bandwidth metrics.Reporter
	// Marked has dials and DNS questions stay out of the tunnel.
	Marked bool
	// Resolved, if set, hears where each DNS name that Dial has looked up leads.
	Resolved func(name ma.Multiaddr, routes []Route)
}

// Host is a libp2p host with QUIC, TCP under Noise, WebSocket and identify.
// It has no AutoNAT, ping or connection manager, so it is silent when idle.
type Host struct {
	*basichost.BasicHost

	addrs     func() []ma.Multiaddr
	member    func(peer.ID) bool
	swarm     *swarm.Swarm
	upgrader  transport.Upgrader
	adopter   *adopter
	gate      *gater
	forbidden Forbidden
	resolver  swarm.ResolverFromMaDNS
	hearsay   hearsayResolver
	resolved  func(ma.Multiaddr, []Route)
	quic      *quicStack
	relays    host.Host    // set by Start
	handshake atomic.Int64 // a moving average of those that won, in nanoseconds

	mu     sync.Mutex // orders dials.Go before dials.Wait
	closed bool
	dials  sync.WaitGroup
}

// New builds a host that accepts nothing until Start and Listen are called.
func New(c Config) (*Host, error) {
	id, err := peer.IDFromPrivateKey(c.Key)
	if err != nil {
		return nil, err
	}
	resolver, err := newResolver(c.Marked)
	if err != nil {
		return nil, err
	}
	store, err := newAddressStore(func(p peer.ID) bool { return p == id || c.Member != nil && c.Member(p) })
	if err != nil {
		return nil, err
	}
	if err := errors.Join(store.AddPrivKey(id, c.Key), store.AddPubKey(id, c.Key.GetPublic())); err != nil {
		return nil, errors.Join(err, store.Close())
	}
	resources, err := newResourceManager()
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	bus := identifyBus{eventbus.NewBus(), make(chan int, 1)}
	gate := newGater(c.Forbidden, bus)
	hearsay := hearsayResolver{resolver, gate}
	sw, err := swarm.NewSwarm(id, store, bus,
		swarm.WithResourceManager(resources), swarm.WithConnectionGater(gate), swarm.WithMetrics(c.Bandwidth),
		swarm.WithMultiaddrResolver(hearsay), // it dials only for the DHT
		// These would keep refusing UDP or IPv6 long after either came back.
		swarm.WithUDPBlackHoleSuccessCounter(nil), swarm.WithIPv6BlackHoleSuccessCounter(nil))
	if err != nil {
		return nil, errors.Join(err, resources.Close(), store.Close())
	}
	store.conns = sw.ConnsToPeer
	basic, err := basichost.NewHost(sw, &basichost.HostOpts{
		EventBus:                bus,
		UserAgent:               "edgevpn",
		AddrsFactory:            func([]ma.Multiaddr) []ma.Multiaddr { return gate.filter(c.listedAddrs()) },
		DisableSignedPeerRecord: true, // they are ordered by the wall clock
	})
	if err != nil {
		return nil, errors.Join(err, sw.Close(), resources.Close(), store.Close())
	}
	h := &Host{BasicHost: basic, addrs: c.Addrs, member: store.member, swarm: sw, adopter: newAdopter(), gate: gate, forbidden: c.Forbidden, resolver: resolver, hearsay: hearsay, resolved: c.Resolved}
	if err := h.addTransports(c, resources); err != nil {
		h.BasicHost.Start() // Close waits for loops that only Start begins
		return nil, errors.Join(fmt.Errorf("set up transports: %w", err), h.Close())
	}
	return h, nil
}

func (c Config) listedAddrs() []ma.Multiaddr {
	if c.Unlisted != nil && c.Unlisted() {
		return nil
	}
	return c.Addrs()
}

// Addrs returns the host's addresses, whether or not identify lists them.
func (h *Host) Addrs() []ma.Multiaddr { return h.addrs() }

// IsMember reports whether p is this host, or one that Config.Member knows.
func (h *Host) IsMember(p peer.ID) bool { return h.member(p) }

func (h *Host) addTransports(c Config, resources network.ResourceManager) error {
	muxers := []upgrader.StreamMuxer{{ID: yamux.ID, Muxer: newMuxer()}}
	security, err := noise.New(noise.ID, c.Key, muxers)
	if err != nil {
		return err
	}
	secured, err := upgrader.New([]sec.SecureTransport{security}, muxers, nil, resources, c.Forbidden)
	if err != nil {
		return err
	}
	h.upgrader = shortQueues{secured}
	// Without SO_REUSEPORT, so that a port in use is an error and not shared.
	sharedPort := tcpreuse.NewConnMgr(false, h.upgrader)
	plain, err := tcp.NewTCPTransport(h.upgrader, resources, sharedPort, tcp.DisableReuseport(), tcpDialer(c.Marked))
	if err != nil {
		return err
	}
	library, err := websocket.New(h.upgrader, resources, sharedPort)
	if err != nil {
		return err
	}
	web := transport.Transport(library)
	if c.Marked {
		web = &markedWebSocket{library, h.upgrader, resources}
	}
	if h.quic, err = newQUICStack(c, resources); err != nil {
		return err
	}
	for _, t := range []transport.Transport{plain, web, h.quic, h.adopter} {
		if err := h.swarm.AddTransport(t); err != nil {
			return err
		}
	}
	return nil
}

// Start begins to answer on the QUIC sockets and over circuits. Connections and
// streams to relays are opened through relays, which may wrap h.
func (h *Host) Start(relays host.Host) error {
	h.relays = relays
	h.BasicHost.Start()
	if err := client.AddTransport(relays, h.upgrader); err != nil {
		return err
	}
	for _, addr := range append([]ma.Multiaddr{h.adopter.Multiaddr()}, h.quic.listen...) {
		if err := h.swarm.AddListenAddr(addr); err != nil {
			return fmt.Errorf("listen on %s: %w", addr, err)
		}
	}
	return nil
}

// Listen accepts both plain and WebSocket connections on a TCP address.
func (h *Host) Listen(addr ma.Multiaddr) error {
	if err := h.swarm.AddListenAddr(addr); err != nil {
		return err
	}
	return h.swarm.AddListenAddr(addr.Encapsulate(ma.StringCast("/ws")))
}

// Close ends every connection. The contexts of all dials must have ended.
func (h *Host) Close() error {
	h.gate.closing.Store(true)
	h.mu.Lock()
	h.closed = true
	h.mu.Unlock()
	err := h.BasicHost.Close()
	if h.quic != nil {
		err = errors.Join(err, h.quic.stop())
	}
	h.dials.Wait()
	return err
}

// StreamHandler returns the function that inbound streams now go to.
func (h *Host) StreamHandler() network.StreamHandler { return h.swarm.StreamHandler() }
