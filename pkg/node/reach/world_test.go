package reach

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	pb "github.com/libp2p/go-libp2p-kad-dht/pb"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/p2p/host/peerstore/pstoremem"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/quic-go/quic-go"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/discovery"
	"github.com/mudler/edgevpn/pkg/node/transport"
)

// world runs real nodes and stock DHT servers on a wire and a fake clock. In
// place of the ledger it tells each member of the others.
type world struct {
	layout  layout
	t       *testing.T
	wire    *wire
	network token.Network
	start   time.Time
	servers []server
	members []*simulated
	// idlers counts further live members that do nothing for the DHT, as when
	// theirs is off, they run an earlier release, or they died with a long lease.
	idlers int
}

// server is go-libp2p-kad-dht's.
type server struct {
	*dht.IpfsDHT
	socket *wireSocket
}

type simulated struct {
	*Reach
	socket *wireSocket
	dead   bool
	stop   func()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// layout describes a world's DHT.
type layout struct {
	servers    int // besides the bootstrap peer
	lanServers int // how many have private addresses, starting with the bootstrap peer
	options    []dht.Option
	untidy     bool           // the servers have an untidyStore
	listed     []ma.Multiaddr // what each server lists besides its address
}

func simulate(t *testing.T, servers int, options []dht.Option, run func(*world)) {
	layout{servers: servers, options: options}.simulate(t, run)
}

func (l layout) simulate(t *testing.T, run func(*world)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		w := &world{layout: l, t: t, wire: newWire(), network: token.Generate(token.DefaultInterval), start: time.Now()}
		t.Cleanup(func() { time.Sleep(2 * time.Minute) }) // for the library's timeouts to run out
		w.servers = []server{w.startEntry()}
		for range l.servers {
			w.servers = append(w.servers, w.startServer(l.options...))
		}
		for _, s := range w.servers {
			for _, other := range w.servers {
				if other != s {
					s.learn(other)
				}
			}
		}
		run(w)
	})
}

// startEntry starts the bootstrap peer, which is also the one relay. It drops
// records, as on the internet it would be far from their key and be sent none.
// Otherwise a node's lasting connection to it would keep the addresses alive.
func (w *world) startEntry() server {
	s := w.startServer(dht.OnRequestHook(func(_ context.Context, _ network.Stream, request *pb.Message) { request.ProviderPeers = nil }))
	relaying := must(relay.New(s.Host()))
	w.t.Cleanup(func() { _ = relaying.Close() })
	return s
}

// startServer changes no default that bears on records. The world fills the routing table.
// A server must never dial: libp2p would run a second QUIC transport on its socket, and hang when it closes.
func (w *world) startServer(options ...dht.Option) server {
	socket := w.wire.open(false, len(w.servers) < w.layout.lanServers)
	tidy := must(pstoremem.NewPeerstore())
	store := peerstore.Peerstore(tidy)
	if w.layout.untidy {
		store = untidyStore{tidy, tidy}
	}
	sockets := must(quicreuse.NewConnManager(quic.StatelessResetKey{}, quic.TokenGeneratorKey{},
		quicreuse.OverrideListenUDP(func(string, *net.UDPAddr) (net.PacketConn, error) { return socket, nil })))
	h := must(libp2p.New(
		libp2p.ListenAddrs(transport.Addr(transport.QUIC, socket.outside)), libp2p.Transport(libp2pquic.NewTransport),
		libp2p.Peerstore(store), libp2p.AddrsFactory(func(own []ma.Multiaddr) []ma.Multiaddr { return slices.Concat(own, w.layout.listed) }),
		libp2p.QUICReuse(func() *quicreuse.ConnManager { return sockets }),
		libp2p.DisableIdentifyAddressDiscovery(), libp2p.DisableMetrics(), libp2p.ResourceManager(&network.NullResourceManager{})))
	table := must(dht.New(h, append([]dht.Option{dht.Mode(dht.ModeServer), dht.DisableAutoRefresh()}, options...)...))
	w.t.Cleanup(func() { _, _, _ = table.Close(), h.Close(), sockets.Close() })
	return server{table, socket}
}

func (s server) learn(other server) {
	if _, err := s.RoutingTable().TryAddPeer(other.PeerID(), true, false); err == nil { // a bucket may be full
		s.Host().Peerstore().AddAddr(other.PeerID(), other.addr(), peerstore.PermanentAddrTTL)
	}
}

func (s server) addr() ma.Multiaddr {
	return transport.Addr(transport.QUIC, s.socket.outside)
}

// kind is what sets a node apart from one with an open port and the default settings.
type kind struct{ behindNAT, onLAN, noDHT, ownDHT, nativeOnly bool }

func (w *world) startNode(k kind) *simulated {
	key, _, err := crypto.GenerateEd25519Key(nil)
	first := w.servers[0]
	c := Config{Network: w.network, Key: must(key, err), Logger: zap.NewNop(), Relay: true, NativeOnly: k.nativeOnly}
	if !k.noDHT {
		c.DHT = discovery.NewDHT()
		c.Bootstrap = []ma.Multiaddr{ma.StringCast(fmt.Sprint(first.addr(), "/p2p/", first.PeerID()))}
	}
	n := &simulated{Reach: must(newReach(c)), socket: w.wire.open(k.behindNAT, k.onLAN)}
	n.addressBook.public, n.arrived = !k.noDHT && !k.ownDHT, func(peer.ID) {}
	inside := n.socket.outside
	if k.behindNAT {
		inside = netip.AddrPortFrom(netip.MustParseAddr("192.168.1.2"), inside.Port())
	}
	n.ports.udp = []netip.AddrPort{inside}
	n.updateReachability(func(p *reachability) {
		p.host = platform.Underlay{Subnets: []netip.Prefix{netip.PrefixFrom(inside.Addr(), 32)}, Route4: platform.DefaultRoute{Source: inside.Addr()}}
	})
	must(0, n.buildHost([]net.PacketConn{n.socket}, nil)) // libp2p's meters share a goroutine on the real clock
	must(0, n.startHost())
	n.stop = sync.OnceFunc(func() { _ = n.closeHost() })
	w.t.Cleanup(n.stop)
	return n
}

// found starts members, and links each to each as punching and replication would.
func (w *world) found(kinds ...kind) {
	for _, k := range kinds {
		n := w.startNode(k)
		for _, other := range w.members {
			if other.socket.invited != nil {
				other.addressBook.hear(n.id, nil)
				other.addressBook.touch(n.id) // or it would take the link for a sign that its port is open
				must(other.socket.WriteTo(nil, n.socket.LocalAddr()))
			}
			must(0, n.links.Dial(context.Background(), other.id, []transport.Route{{Addr: transport.Addr(transport.QUIC, other.socket.outside)}}))
			n.links.Keep(other.id)
			other.links.Keep(n.id)
		}
		w.members = append(w.members, n)
	}
	w.pass(time.Minute)
}

// kill ends a member without a word to anyone. The others go on listing it as live.
func (n *simulated) kill() {
	n.dead = true
	n.socket.unplug()
	n.stop()
}

// pass lets time go by.
func (w *world) pass(d time.Duration) {
	for _, n := range w.members {
		others := map[peer.ID]Member{}
		for i := range w.idlers {
			others[peer.ID(fmt.Sprint("\x00\x00idler", i))] = Member{Live: true} // lower than any real ID
		}
		for _, other := range w.members {
			if other != n {
				others[other.id] = Member{Advert: other.Advert(), Live: true}
			}
		}
		n.SetMembers(others)
	}
	time.Sleep(d)
}

func (w *world) now() time.Duration { return time.Since(w.start) }

func (w *world) isLiving(p peer.ID) bool {
	return slices.ContainsFunc(w.members, func(n *simulated) bool { return n.id == p && !n.dead })
}

// holders counts the servers that would now give a living member's address.
func (w *world) holders() (count int) {
	for _, s := range w.servers {
		records := must(s.ProviderStore().GetProviders(context.Background(), discovery.LastingRendezvous(w.network).Hash()))
		if slices.ContainsFunc(records, func(p peer.AddrInfo) bool { return w.isLiving(p.ID) && len(p.Addrs) > 0 }) {
			count++
		}
	}
	return count
}

// joinWithin is less than the time between two refreshes, so a newcomer cannot sit out a gap.
const joinWithin = 30 * time.Second

// wantJoin starts a node behind a NAT that has only the token, and stops it once it has joined.
func (w *world) wantJoin() {
	w.t.Helper()
	w.wantJoinOf(home)
}

func (w *world) wantJoinOf(k kind) {
	w.t.Helper()
	n := w.startNode(k)
	defer n.kill()
	if !n.waitUntil(n.ctx, joinWithin, func() bool { return !n.alone() }) {
		w.t.Fatalf("after %v, a newcomer does not join in %d rounds; %d servers have a member's address, and it knows %+v",
			w.now(), n.rounds.Load(), w.holders(), n.addressBook.all())
	}
}

// watch checks each minute that the servers know a way in, and has a newcomer take it now and then.
func (w *world) watch(span, newcomerEvery time.Duration) {
	w.t.Helper()
	for end, next := w.now()+span, w.now(); w.now() < end; w.pass(time.Minute) {
		if w.now() >= next {
			next += newcomerEvery
			w.wantJoin()
		}
		if w.holders() == 0 {
			w.t.Fatalf("after %v, no server has the address of a living member", w.now())
		}
	}
}

// spent returns the bytes that a member has exchanged with the servers.
func (w *world) spent(n *simulated) int {
	var sockets []*wireSocket
	for _, s := range w.servers {
		sockets = append(sockets, s.socket)
	}
	return w.wire.between(n.socket, sockets)
}
