package reach

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	dht "github.com/libp2p/go-libp2p-kad-dht"
	pb "github.com/libp2p/go-libp2p-kad-dht/pb"
	"github.com/libp2p/go-libp2p/core/network"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/mudler/edgevpn/pkg/node/transport"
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

// A newcomer would dial that address at once, and spoil the punch that follows.
func TestNoRecordHasAnOutsideAddressBeforeItsCircuit(t *testing.T) {
	var records, bare atomic.Int32
	count := dht.OnRequestHook(func(_ context.Context, _ network.Stream, request *pb.Message) {
		for _, p := range request.GetProviderPeers() {
			records.Add(1)
			if !slices.ContainsFunc(p.Addresses(), func(addr ma.Multiaddr) bool { return transport.KindOf(addr) == transport.Circuit }) {
				bare.Add(1)
			}
		}
	})
	simulate(t, 3, []dht.Option{count}, func(w *world) {
		w.found(home, kind{behindNAT: true, ownDHT: true})
		if records.Load() == 0 || bare.Load() > 0 {
			w.t.Errorf("%d of %d records name no relay", bare.Load(), records.Load())
		}
	})
}
