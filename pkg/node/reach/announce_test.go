package reach

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	dht "github.com/libp2p/go-libp2p-kad-dht"
	pb "github.com/libp2p/go-libp2p-kad-dht/pb"
	"github.com/libp2p/go-libp2p/core/network"
)

// manyIdlers makes a member's turn last hours. The tests here end before the first refresh.
const manyIdlers = 200

func TestMembersThatMeetBeforeTheyReachTheDHTAnnounceAtOnce(t *testing.T) {
	simulate(t, 3, nil, func(w *world) {
		w.idlers = manyIdlers
		w.servers[0].socket.unplug()
		w.found(public, home)
		w.servers[0].socket.plug()
		w.pass(20 * time.Second)
		w.wantJoin()
	})
}

func TestAnAnnouncementThatNoServerTookIsRepeated(t *testing.T) {
	for name, spoil := range map[string]func(*pb.Message){
		"refused":            func(request *pb.Message) { request.ProviderPeers = nil },
		"dropped in silence": func(request *pb.Message) { request.Key = []byte("elsewhere") },
	} {
		t.Run(name, func(t *testing.T) {
			var mended atomic.Bool
			broken := dht.OnRequestHook(func(_ context.Context, _ network.Stream, request *pb.Message) {
				if request.GetType() == pb.Message_ADD_PROVIDER && !mended.Load() {
					spoil(request)
				}
			})
			simulate(t, 3, []dht.Option{broken}, func(w *world) {
				w.idlers = manyIdlers
				w.found(public, public)
				mended.Store(true)
				w.pass(time.Minute)
				w.wantJoin()
			})
		})
	}
}

// The record names a public relay, which the node leaves for a member that is in no record.
func TestARecordFollowsAChangeOfRelayAtOnce(t *testing.T) {
	simulate(t, 3, nil, func(w *world) {
		w.idlers = manyIdlers
		w.found(home)
		w.found(kind{noDHT: true})
		w.pass(time.Minute)
		w.wantJoin()
	})
}
