package discovery

import (
	"testing"

	pb "github.com/libp2p/go-libp2p-kad-dht/pb"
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

func TestARestrictedServerAnswersOnlyAboutTheRendezvous(t *testing.T) {
	n := token.Generate(token.DefaultInterval)
	k := &Kademlia{network: func() token.Network { return n }}
	k.Restrict(func(p peer.ID) bool { return p == "member" })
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
