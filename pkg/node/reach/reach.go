// Package reach keeps a node within reach of its network. It owns the port and
// the libp2p host, works out the node's own addresses, remembers those of
// others, and runs the loops that find members, hold relays and turn relayed
// links into direct ones. It knows of the ledger only what SetMembers tells it.
package reach

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/metrics"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/discovery"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/node/transport"
	"github.com/mudler/edgevpn/pkg/node/udp"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// Config says how a node is reached, and how it finds others.
type Config struct {
	Network token.Network
	Key     crypto.PrivKey
	State   *state.Dir // nil remembers nothing
	Logger  *zap.Logger

	Port      int            // 0 picks one, and remembers it
	Listen    []ma.Multiaddr // none means every address, by UDP and TCP
	Announce  []ma.Multiaddr // addresses that the host cannot see itself
	Bootstrap []ma.Multiaddr // with a peer ID each; none means the public DHT's
	Blocked   []netip.Prefix // underlay subnets to have nothing to do with
	Offload   bool
	Marked    bool // the sockets stay out of the tunnel

	DHT            *discovery.DHT  // nil turns it off
	MDNS           *discovery.MDNS // likewise
	SearchInterval time.Duration   // the longest wait between DHT searches; 0 goes quiet in company
	PortMapping    bool
	// NativeOnly leaves out what serves only the peers of another wire: libp2p's
	// hole punching, and the DHT's rendezvous that changes with the time.
	NativeOnly bool

	Relay     bool
	RelayRate int64 // in bits per second; 0 for no cap

	// Admit, if set, is asked about each peer that has proved the token.
	Admit func(peer.ID) error
	// The node sets these from its guard. Inviters are dialled as Bootstrap
	// peers are, but do not take the place of the public DHT's.
	Guard    link.Guard
	Guests   Guests
	Known    func(peer.ID) bool
	Inviters []ma.Multiaddr
}

// Reach is one node's presence on the underlay network.
type Reach struct {
	config       Config
	network      atomic.Pointer[token.Network] // in place of config.Network
	id           peer.ID
	log          *zap.Logger
	bandwidth    *transport.Bandwidth
	ports        ports
	socket       *udp.Socket
	host         *transport.Host
	links        *link.Manager
	watcher      platform.Monitor
	kademlia     *discovery.Kademlia // nil without the DHT
	derived      netip.Prefix        // of the overlay addresses that follow from keys
	addressBook  *addressBook
	upgrades     upgrades
	observations observations
	record       record
	resolved     sync.Map // []transport.Route, by the address of a bootstrap peer that has a DNS name

	reachabilityMu sync.Mutex // held while reachability is replaced
	reachability   atomic.Pointer[reachability]
	tunnel         atomic.Pointer[tunnel]
	reading        sync.Mutex // held from reading the host's network to storing it

	changed wake.Signal // links, our reachability, or what is known of members
	moved   wake.Signal // the host's network
	afresh  wake.Signal // see SeekAfresh

	searching   atomic.Bool               // the DHT's servers are needed
	wantOutside atomic.Bool               // a relay that is no member is needed
	aloneSince  atomic.Pointer[time.Time] // nil while there is a link

	rounds, refreshes atomic.Uint64 // in the DHT

	arrived func(peer.ID)
	started bool
	ctx     context.Context
	cancel  context.CancelFunc
	work    sync.WaitGroup
	parts   []io.Closer // closed before the host, last first
}

// tunnel is the node's own overlay, through which it must never connect.
type tunnel struct {
	name    string
	overlay func(netip.Addr) bool
}

// Open takes the port. Nothing is answered or dialled until Start.
func Open(c Config) (*Reach, error) {
	r, err := newReach(c)
	if err != nil {
		return nil, err
	}
	if r.watcher, err = platform.OpenMonitor(); err != nil {
		return nil, err
	}
	if r.ports, r.socket, err = takePorts(c); err != nil {
		r.watcher.Close()
		return nil, err
	}
	r.readHost(false)
	shared, err := r.ports.shareWithQUIC(r.socket)
	if err == nil {
		err = r.buildHost(shared, r.bandwidth)
	}
	if err != nil {
		r.watcher.Close()
		return nil, errors.Join(err, r.socket.Close())
	}
	return r, nil
}

func newReach(c Config) (r *Reach, err error) {
	r = &Reach{config: c, log: c.Logger, bandwidth: new(transport.Bandwidth), derived: protocol.DerivedPrefix(c.Network.ID())}
	r.reachability.Store(&reachability{})
	r.network.Store(&c.Network)
	if r.id, err = peer.IDFromPrivateKey(c.Key); err != nil {
		return nil, err
	}
	r.addressBook, err = openAddressBook(c, r.id)
	return r, err
}

func (r *Reach) buildHost(quic []net.PacketConn, meter metrics.Reporter) (err error) {
	c := r.config
	r.host, err = transport.New(transport.Config{
		Key: c.Key, QUIC: quic, Addrs: r.publicAddrs, Unlisted: r.unlisted,
		Member:    func(p peer.ID) bool { return r.addressBook.get(p).member || r.links.IsExempt(p) },
		Bandwidth: meter, Forbidden: r.Forbidden, Marked: c.Marked, Resolved: r.noteResolved,
	})
	if err != nil {
		return err
	}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.links = link.New(r.host, link.Config{
		Secret: helloSecret(c.Network), Known: c.Known, Relay: c.Relay, Admit: c.Admit, Guard: c.Guard, Guests: c.Guests,
		Routes: r.routesToDial, Welcome: r.searching.Load, Changed: r.changed.Raise, Arrived: r.linkArrived,
	})
	return nil
}

// Start begins to answer and to dial. It calls arrived for each new link.
func (r *Reach) Start(arrived func(peer.ID)) error {
	r.arrived, r.started = arrived, true
	r.work.Go(func() { r.watcher.Run(r.ctx, r.readHost) })
	r.links.Handle(protocol.PunchProtocol, r.answerPunch)
	if err := errors.Join(r.startDCUtR(), r.startHost()); err != nil {
		return err
	}
	if r.config.MDNS != nil {
		r.work.Go(r.searchLAN)
	}
	if r.config.PortMapping {
		r.work.Go(r.mapPorts)
	}
	for _, loop := range []func(){r.upgradeLinks, r.remember, r.forgetMeters} {
		r.work.Go(loop)
	}
	return nil
}

// startHost starts the parts that use the network through libp2p alone.
func (r *Reach) startHost() error {
	if r.config.Relay {
		relay, err := r.links.ServeRelay(r.config.RelayRate)
		if err != nil {
			return err
		}
		r.parts = append(r.parts, relay)
	}
	identified, err := r.host.EventBus().Subscribe(new(event.EvtPeerIdentificationCompleted))
	if err != nil {
		return err
	}
	r.work.Go(func() { r.collectSightings(identified) })
	r.host.Network().Notify(&network.NotifyBundle{DisconnectedF: func(network.Network, network.Conn) { r.changed.Raise() }})
	if err := errors.Join(r.host.Start(r.links.RelayClient()), r.ports.listenTCP(r.host)); err != nil {
		return err
	}
	if r.config.DHT != nil {
		if r.kademlia, err = r.config.DHT.Join(r.host, r.token); err != nil {
			return err
		}
		if r.config.Guests != nil {
			r.kademlia.Restrict(r.config.Guests)
		}
		r.parts = append(r.parts, r.kademlia)
		r.work.Go(r.searchDHT)
		r.work.Go(r.refreshRecord)
	}
	for _, loop := range []func(){r.observe, r.seek, r.holdRelays} {
		r.work.Go(loop)
	}
	return nil
}

// Close ends every connection and frees the port. It must not run during Start.
func (r *Reach) Close() error {
	if !r.started {
		r.watcher.Close()
	}
	return errors.Join(r.closeHost(), r.socket.Close())
}

func (r *Reach) closeHost() (err error) {
	r.cancel()
	for _, part := range slices.Backward(r.parts) {
		err = errors.Join(err, part.Close())
	}
	err = errors.Join(err, r.links.Close())
	r.work.Wait()
	return err
}

// Links returns the connections to members.
func (r *Reach) Links() *link.Manager { return r.links }

// Host returns the libp2p host.
func (r *Reach) Host() host.Host { return r.host }

// Socket returns the UDP port that QUIC shares with the tunnel.
func (r *Reach) Socket() *udp.Socket { return r.socket }

// Bandwidth returns the byte counts of libp2p's streams.
func (r *Reach) Bandwidth() *transport.Bandwidth { return r.bandwidth }

// forgetMeters keeps the byte counts from growing with every peer that the node has ever met.
func (r *Reach) forgetMeters() {
	const silence = 5 * time.Minute
	for wake.Sleep(r.ctx, silence) {
		r.bandwidth.Forget(time.Now().Add(-silence), func(p peer.ID) bool {
			return !r.addressBook.get(p).Live && r.host.Network().Connectedness(p) == network.NotConnected
		})
	}
}

// SetTunnel names the node's own tunnel and its addresses, which are from then
// on neither advertised, dialled nor accepted. overlay must not block.
func (r *Reach) SetTunnel(name string, overlay func(netip.Addr) bool) {
	r.tunnel.Store(&tunnel{name, overlay})
	r.readHost(false)
}

// Forbidden reports whether an address is blocked or inside the tunnel, so
// that nothing may be sent to it or taken from it on the underlay.
func (r *Reach) Forbidden(a netip.Addr) bool {
	t := r.tunnel.Load()
	return r.derived.Contains(a) || t != nil && t.overlay(a) ||
		slices.ContainsFunc(r.config.Blocked, func(p netip.Prefix) bool { return p.Contains(a) })
}

// Subnets returns the host's addresses beside the tunnel, with the lengths of their subnets. The caller must not change them.
func (r *Reach) Subnets() []netip.Prefix { return r.reachability.Load().host.Subnets }

// WatchNetwork signals when the host's addresses or default routes have
// changed, and when it has woken from sleep.
func (r *Reach) WatchNetwork() (changed <-chan struct{}, stop func()) { return r.moved.Watch() }

// WatchLinks signals when Links or UDPEndpoints may have changed.
func (r *Reach) WatchLinks() (changed <-chan struct{}, stop func()) { return r.changed.Watch() }

// readHost takes in the host's network, and starts afresh if it has changed.
func (r *Reach) readHost(woke bool) {
	r.reading.Lock()
	defer r.reading.Unlock()
	t := r.tunnel.Load()
	// The prefix also finds the tunnel of another process in the same network.
	now, err := platform.ReadUnderlay(func(name string, a netip.Addr) bool { return r.derived.Contains(a) || t != nil && name == t.name })
	before := r.reachability.Load()
	if err != nil {
		r.log.Debug("cannot read the host's network", zap.Error(err)) // it was changing, so another notice follows
		now = before.host
	}
	if before.moves > 0 && !woke && now.Equal(before.host) {
		return
	}
	rerouted := woke || now.Route4 != before.host.Route4 || now.Route6 != before.host.Route6
	r.updateReachability(func(p *reachability) {
		p.host, p.moves = now, p.moves+1
		if rerouted {
			p.proved = false
		}
	})
	if before.moves == 0 {
		return
	}
	r.log.Debug("the host's network changed", zap.Bool("woke", woke), zap.Stringers("addresses", now.Subnets))
	if rerouted {
		r.links.DropForeign()
	}
	r.links.ProbeAll()
	r.addressBook.retryAll()
	r.moved.Raise()
	r.changed.Raise()
}

func (r *Reach) linkArrived(l link.Info) {
	if unsolicited := r.addressBook.linked(l); unsolicited && !l.Outbound && iprange.IsPublic(l.Remote.Addr()) {
		r.updateReachability(func(p *reachability) { p.proved = p.proved || !p.sharesNAT(l.Remote.Addr()) })
	}
	r.arrived(l.Peer)
	r.changed.Raise()
}

// alone reports whether no member is connected. A guest leads to none.
func (r *Reach) alone() bool {
	return !slices.ContainsFunc(r.links.Links(), func(l link.Info) bool { return !l.Guest })
}

// onChange calls step now, after each change, and when the wait that it returns
// is over, until the node closes.
func (r *Reach) onChange(step func() (wait time.Duration)) {
	changed, stop := r.changed.Watch()
	defer stop()
	for r.ctx.Err() == nil {
		start := time.Now()
		due := time.After(step())
		wake.Rest(r.ctx, start, 10, 100*time.Millisecond)
		select {
		case <-due:
		case <-changed:
		case <-r.ctx.Done():
		}
	}
}

// forever is the wait of a step that only a change can give anything to do.
const forever = 24 * time.Hour

// waitUntil waits for done to hold after a change, but no longer than limit.
func (r *Reach) waitUntil(ctx context.Context, limit time.Duration, done func() bool) bool {
	changed, stop := r.changed.Watch()
	defer stop()
	for deadline := time.After(limit); !done(); {
		select {
		case <-changed:
		case <-deadline:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return true
}
