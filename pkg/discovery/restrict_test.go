package discovery

import (
	"testing"

	pb "github.com/libp2p/go-libp2p-kad-dht/pb"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/config/token"
)

// question is a stream on which a peer has sent a request.
type question struct {
	network.Stream
	from  asker
	reset bool
}

type asker struct {
	network.Conn
	id peer.ID
}

func (a asker) RemotePeer() peer.ID    { return a.id }
func (q *question) Conn() network.Conn { return q.from }
func (q *question) Reset() error       { q.reset = true; return nil }

// guard knows peers by what they are called.
type guard struct{}

func (guard) MayAsk(p peer.ID) bool  { return p == "member" }
func (guard) IsGuest(p peer.ID) bool { return p == "guest" }

// connected is a host that has one connection with every peer.
type connected struct {
	host.Host
	conns oneWay
}

type oneWay struct {
	network.Network
	conn directed
}

type directed struct {
	network.Conn
	way network.Direction
}

func (h connected) Network() network.Network        { return h.conns }
func (n oneWay) ConnsToPeer(peer.ID) []network.Conn { return []network.Conn{n.conn} }
func (directed) As(any) bool                        { return false }
func (c directed) Stat() network.ConnStats {
	return network.ConnStats{Stats: network.Stats{Direction: c.way}}
}

func TestNoGuestIsTakenForAServer(t *testing.T) {
	for _, c := range []struct {
		p      peer.ID
		way    network.Direction
		serves bool
	}{
		{"member", network.DirInbound, true},
		{"stranger", network.DirOutbound, true},
		{"stranger", network.DirInbound, false},
		{"guest", network.DirOutbound, false},
	} {
		k := &Kademlia{host: connected{conns: oneWay{conn: directed{way: c.way}}}}
		if !k.mayServe(c.p) {
			t.Errorf("with no guard, an %v %s is no server", c.way, string(c.p))
		}
		if k.Restrict(guard{}); k.mayServe(c.p) != c.serves {
			t.Errorf("an %v %s is a server: %t", c.way, string(c.p), !c.serves)
		}
	}
}

func TestARestrictedServerAnswersOnlyAboutTheRendezvous(t *testing.T) {
	n := token.Generate(token.DefaultInterval)
	k := &Kademlia{network: func() token.Network { return n }}
	k.Restrict(guard{})
	for _, c := range []struct {
		from    peer.ID
		kind    pb.Message_MessageType
		key     []byte
		refused bool
	}{
		{"member", pb.Message_FIND_NODE, []byte("anything"), false},
		{"newcomer", pb.Message_FIND_NODE, LastingRendezvous(n).Hash(), false},
		{"guest", pb.Message_FIND_NODE, []byte("anything"), true},
		{"guest", pb.Message_GET_PROVIDERS, LastingRendezvous(n.ForGuest()).Hash(), true},
	} {
		q := &question{from: asker{id: c.from}}
		if k.screen(t.Context(), q, pb.NewMessage(c.kind, c.key, 0)); q.reset != c.refused {
			t.Errorf("%v from a %s is refused: %t", c.kind, string(c.from), q.reset)
		}
	}
}

// The library handles a request even after its stream is reset.
func TestAServerStoresNoRecordUnderAnotherKey(t *testing.T) {
	n := token.Generate(token.DefaultInterval)
	k := &Kademlia{network: func() token.Network { return n }}
	k.Restrict(guard{})
	for _, from := range []peer.ID{"member", "stranger", "guest"} {
		record := pb.NewMessage(pb.Message_ADD_PROVIDER, []byte("anything"), 0)
		record.ProviderPeers = pb.RawPeerInfosToPBPeers([]peer.AddrInfo{{ID: from}})
		if k.screen(t.Context(), &question{from: asker{id: from}}, record); len(record.GetProviderPeers()) > 0 {
			t.Errorf("a %s's record is left for the library to store", string(from))
		}
	}
}
