package reach

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	pb "github.com/libp2p/go-libp2p-kad-dht/pb"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/test"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/pkg/discovery"
	"github.com/mudler/edgevpn/pkg/node/transport"
)

// untidyStore has a server add to every peer that it names what those of the public DHT
// do: addresses on other people's LANs, and of transports that we lack. None is TCP's, so
// all dials stay on the wire.
type untidyStore struct {
	peerstore.Peerstore
	peerstore.CertifiedAddrBook
}

var clutter = addrs("10.0.0.7:4001", "192.168.1.1:4001", "172.17.0.2:4001", "100.64.0.9:4001", "127.0.0.1:4001", "169.254.7.7:4001",
	"/ip4/192.168.1.1/udp/4001/quic-v1"+circuitVia, "/ip4/198.19.0.1/udp/4001/quic-v1/webtransport", "/ip4/198.19.0.1/udp/4001/webrtc-direct")

func (s untidyStore) PeerInfo(p peer.ID) peer.AddrInfo {
	info := s.Peerstore.PeerInfo(p)
	if len(info.Addrs) > 0 {
		info.Addrs = append(info.Addrs, clutter...)
	}
	return info
}

// wantNothingPrivateTold fails if a server at a public address holds a private one of a member.
func (w *world) wantNothingPrivateTold() {
	w.t.Helper()
	for _, s := range w.servers {
		for _, n := range w.members {
			for _, addr := range s.Host().Peerstore().Addrs(n.id) {
				if at, _ := transport.Endpoint(addr); iprange.IsPublic(s.socket.outside.Addr()) && !iprange.IsPublic(at.Addr()) {
					w.t.Fatalf("a server was told %v", addr)
				}
			}
		}
	}
}

func (w *world) wantNothingPrivateDialled() {
	w.t.Helper()
	w.wire.mu.Lock()
	defer w.wire.mu.Unlock()
	for ends := range w.wire.bytes {
		if !iprange.IsPublic(ends[1].Addr()) {
			w.t.Fatalf("%v sent to %v", ends[0], ends[1])
		}
	}
}

// The user's own bootstrap peer may well be a way into the public DHT.
func TestUntidyServersLeadNowherePrivate(t *testing.T) {
	layout{servers: *servers, untidy: true}.simulate(t, func(w *world) {
		w.found(home)
		w.found(kind{behindNAT: true, ownDHT: true})
		w.wantJoin()
		w.wantNothingPrivateTold()
		w.wantNothingPrivateDialled()
	})
}

func TestABootstrapPeerOnTheLANThatLeadsOutsideGivesNothingAway(t *testing.T) {
	layout{servers: 3, lanServers: 1}.simulate(t, func(w *world) {
		w.found(kind{behindNAT: true, ownDHT: true})
		if w.holders() == 0 {
			w.t.Error("no server has the record")
		}
		w.wantNothingPrivateTold()
	})
}

func TestADHTOnALANTakesPrivateAddresses(t *testing.T) {
	layout{servers: 5, lanServers: 6}.simulate(t, func(w *world) {
		onLAN := kind{ownDHT: true, onLAN: true}
		w.found(onLAN)
		w.wantJoinOf(onLAN)
		if holders := w.holders(); holders != 5 {
			w.t.Errorf("%d servers have the record", holders)
		}
	})
}

func TestAFullAddressStoreHidesNeitherServersNorMembers(t *testing.T) {
	simulate(t, 5, nil, func(w *world) {
		w.servers[0].socket.unplug()
		w.found(public, kind{noDHT: true})
		n, member := w.members[0], w.members[1].id
		store, known := n.host.Peerstore(), addrs("198.19.0.1:1")
		for _, c := range n.host.Network().ConnsToPeer(member) {
			w.members[1].kill()
			must(0, c.Close())
		}
		w.pass(time.Second)
		store.AddAddrs(member, known, time.Hour)
		var few []ma.Multiaddr
		for port := range uint16(4) {
			few = append(few, transport.Addr(transport.QUIC, netip.AddrPortFrom(netip.MustParseAddr("198.19.0.2"), 1+port)))
		}
		for i := range 5000 {
			store.AddAddrs(peer.ID(fmt.Sprint("stranger", i)), few, time.Hour)
		}
		if got := store.Addrs(member); !ma.Contains(got, known[0]) {
			w.t.Errorf("the member has %v", got)
		}
		if stored := len(store.PeersWithAddrs()); stored > 2100 {
			w.t.Errorf("%d peers are stored", stored)
		}
		w.servers[0].socket.plug()
		w.pass(30 * time.Second)
		if holders := w.holders(); holders != 5 {
			w.t.Errorf("%d servers have the record", holders)
		}
	})
}

func TestTheAddressesOfPeersThatHaveLeftAreFreed(t *testing.T) {
	simulate(t, 1, nil, func(w *world) {
		w.found(kind{noDHT: true})
		n, visited := w.members[0], w.servers[1]
		must(0, n.Visit(context.Background(), visited.PeerID(), []ma.Multiaddr{visited.addr()}))
		stored := func() bool { return slices.Contains(n.host.Peerstore().PeersWithAddrs(), visited.PeerID()) }
		if w.pass(time.Second); !stored() {
			w.t.Fatal("the server's addresses were not stored")
		}
		w.pass(20 * time.Minute)
		n.host.Peerstore().AddAddrs(must(test.RandPeerID()), addrs("198.19.0.1:1"), time.Minute)
		if stored() {
			w.t.Error("they still are")
		}
	})
}

// A member that serves the DHT reads its own records too.
func TestARecordFromAPublicAddressNamesNoPrivateOne(t *testing.T) {
	layout{servers: 1, listed: addrs("10.0.0.7:4001")}.simulate(t, func(w *world) {
		w.found(kind{ownDHT: true})
		n, stranger := w.members[0], w.servers[1]
		must(0, n.Visit(context.Background(), stranger.PeerID(), []ma.Multiaddr{stranger.addr()}))
		w.pass(time.Second)
		sender, key := must(pb.NewProtocolMessenger(stranger.MessageSender())), discovery.LastingRendezvous(w.network).Hash()
		record := peer.AddrInfo{ID: stranger.PeerID(), Addrs: stranger.Host().Addrs()}
		must(0, sender.PutProviderAddrs(network.WithNoDial(context.Background(), "connected"), n.id, key, record))
		w.pass(3 * time.Minute)
		if heard := n.addressBook.get(stranger.PeerID()).heard; len(heard) != 1 {
			w.t.Errorf("it heard of %v", heard)
		}
		w.wantNothingPrivateDialled()
	})
}

// A member that serves the DHT knows the private addresses of those that reach it over its LAN.
func TestAnAnswerToAPublicAddressNamesNoPrivateOne(t *testing.T) {
	simulate(t, 1, nil, func(w *world) {
		w.found(kind{ownDHT: true})
		n, stranger, neighbour := w.members[0], w.servers[1], must(test.RandPeerID())
		known := addrs("198.19.0.1:1")
		for port := range 30 { // so that the answer takes several writes
			known = append(known, ma.StringCast(fmt.Sprintf("/ip4/10.0.0.7/tcp/%d/tls/sni/%0200d/ws", 1+port, 0)))
		}
		n.host.Peerstore().AddAddrs(neighbour, known[:2], time.Hour)
		crowded := must(test.RandPeerID())
		n.host.Peerstore().AddAddrs(crowded, known[1:], time.Hour)
		must(0, n.Visit(context.Background(), stranger.PeerID(), []ma.Multiaddr{stranger.addr()}))
		w.pass(time.Second)
		sender := must(pb.NewProtocolMessenger(stranger.MessageSender()))
		for p, want := range map[peer.ID][]ma.Multiaddr{neighbour: known[:1], crowded: nil} {
			var told []ma.Multiaddr
			for _, named := range must(sender.GetClosestPeers(network.WithNoDial(context.Background(), "connected"), n.id, p)) {
				if named.ID == p {
					told = named.Addrs
				}
			}
			if !sameAddrs(told, want) {
				w.t.Errorf("the stranger is told %d addresses, and not %v", len(told), want)
			}
		}
	})
}
