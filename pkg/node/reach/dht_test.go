package reach

import (
	"context"
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/ipfs/go-cid"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/libp2p/go-libp2p-kad-dht/records"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/test"

	"github.com/mudler/edgevpn/pkg/discovery"
)

var (
	public = kind{}
	home   = kind{behindNAT: true}
)

// Most turns fall to members that do nothing, and at noon the only member with an open port dies.
func TestANewcomerJoinsAllDayThroughStockServers(t *testing.T) {
	hour := time.Hour
	if testing.Short() {
		hour /= 6
	}
	simulate(t, 5, nil, func(w *world) {
		w.idlers = 20
		w.found(public, home, home)
		w.watch(12*hour, 47*time.Minute)
		w.members[0].kill()
		w.pass(2 * time.Minute)
		w.watch(14*hour, 47*time.Minute)
	})
}

// Here a record's addresses last less than a member waits for its turn.
func TestTurnsOutlastADeathOnServersThatForgetSoon(t *testing.T) {
	forgetful := []dht.Option{dht.ProviderManagerOpts(records.ProviderAddrTTL(16 * time.Minute))}
	simulate(t, 24, forgetful, func(w *world) {
		w.found(public, public, public, public)
		w.watch(90*time.Minute, 47*time.Minute)
		w.members[0].kill()
		w.watch(45*time.Minute, 41*time.Minute)
	})
}

func TestANewcomerComesInByARelayThatHasTheDHTOff(t *testing.T) {
	simulate(t, 3, nil, func(w *world) {
		w.found(kind{noDHT: true}, home)
		w.watch(2*time.Hour, 23*time.Minute)
	})
}

// In a network this large a round would be put off by hours.
func TestARelayIsFoundAtOnceWhenTheLastReachableMemberDies(t *testing.T) {
	simulate(t, 3, nil, func(w *world) {
		w.idlers = 200
		w.found(public, home, home)
		w.pass(20 * time.Minute)
		w.members[0].kill()
		w.pass(2 * time.Minute)
		w.wantJoin()
	})
}

func TestRecordsWithNoAddressHideNoMember(t *testing.T) {
	simulate(t, 3, nil, func(w *world) {
		w.found(public, home)
		w.pass(time.Hour) // the windows in which they started are over
		key := discovery.LastingRendezvous(w.network).Hash()
		for range 2000 {
			gone := peer.AddrInfo{ID: must(test.RandPeerID())}
			for _, s := range w.servers {
				must(0, s.ProviderStore().AddProvider(context.Background(), key, gone))
			}
		}
		w.watch(3*time.Minute, time.Minute)
	})
}

// The bootstrap peer answers first, with records that lead nowhere.
func TestALyingServerEndsNoSearch(t *testing.T) {
	simulate(t, 3, nil, func(w *world) {
		w.found(public)
		key := discovery.LastingRendezvous(w.network).Hash()
		for range 300 {
			madeUp := peer.AddrInfo{ID: must(test.RandPeerID()), Addrs: addrs("198.19.0.1:1")}
			must(0, w.servers[0].ProviderStore().AddProvider(context.Background(), key, madeUp))
		}
		n := w.startNode(kind{behindNAT: true, nativeOnly: true})
		time.Sleep(firstRound / 2)
		if rounds := n.rounds.Load(); rounds != 1 || len(n.addressBook.get(w.members[0].id).heard) == 0 {
			w.t.Errorf("in %d rounds it has heard of %d peers, and not of the member", rounds, len(n.addressBook.all()))
		}
	})
}

// Commands come and go by the hundred, and a newcomer would have to dial each in vain.
func TestAShortLivedNodeLeavesNoAddressBehind(t *testing.T) {
	simulate(t, 3, nil, func(w *world) {
		w.found(public, public)
		w.pass(30 * time.Minute)
		gone := w.members[1]
		gone.kill()
		w.pass(17 * time.Minute)
		for _, s := range w.servers {
			if addrs := s.Host().Peerstore().Addrs(gone.id); len(addrs) > 0 {
				w.t.Errorf("a server still gives %v", addrs)
			}
		}
	})
}

// EdgeVPN 0.35 looks only under the rendezvous of the present window.
func TestOwnServersHoldEveryWindowThoughTheFirstMemberIsIdle(t *testing.T) {
	simulate(t, 3, nil, func(w *world) {
		w.idlers = 1
		w.found(kind{behindNAT: true, ownDHT: true}, kind{behindNAT: true, ownDHT: true})
		for ; w.now() < 90*time.Minute; w.pass(time.Minute) {
			found := must(w.servers[1].ProviderStore().GetProviders(context.Background(), discovery.Rendezvous(w.network, time.Now()).Hash()))
			if !slices.ContainsFunc(found, func(p peer.AddrInfo) bool { return len(p.Addrs) > 0 }) {
				w.t.Fatalf("after %v, the window is empty", w.now())
			}
		}
	})
}

func TestANativeOnlyNodeUsesNoWindow(t *testing.T) {
	simulate(t, 3, nil, func(w *world) {
		w.found(kind{ownDHT: true, nativeOnly: true})
		w.pass(2 * time.Minute)
		held := func(key cid.Cid) bool {
			return len(must(w.servers[1].ProviderStore().GetProviders(context.Background(), key.Hash()))) > 0
		}
		lasting, window := held(discovery.LastingRendezvous(w.network)), slices.ContainsFunc(discovery.Windows(w.network, time.Now()), held)
		if !lasting || window {
			w.t.Errorf("it is under the lasting rendezvous: %t, and in a window: %t", lasting, window)
		}
	})
}

func TestTheRecordMovesOnWhenItsServersGo(t *testing.T) {
	simulate(t, 6, nil, func(w *world) {
		w.found(public, public)
		w.pass(11 * time.Minute)
		kept, gone := w.servers[0], w.servers[1:]
		for _, s := range gone {
			s.socket.unplug()
		}
		fresh := w.startServer()
		kept.learn(fresh)
		fresh.learn(kept)
		w.servers = []server{kept, fresh}
		w.pass(10 * time.Minute)
		w.watch(30*time.Minute, 29*time.Minute)
	})
}

var servers = flag.Int("servers", 24, "the size of the DHT in which traffic is measured and address filters are tested")

// Two members have the most turns each.
func TestStayingFindableFitsTheIdleBudget(t *testing.T) {
	simulate(t, *servers, nil, func(w *world) {
		const spare = 25e6 - 14.5e6 // a day's budget for one of ten members, less what it spends among them
		w.found(public, public)
		n := w.members[0]
		measure := func(span time.Duration) (bytes, rounds, refreshes int) {
			bytes, rounds, refreshes = w.spent(n), int(n.rounds.Load()), int(n.refreshes.Load())
			w.pass(span)
			return w.spent(n) - bytes, int(n.rounds.Load()) - rounds, int(n.refreshes.Load()) - refreshes
		}
		w.pass(71 * time.Minute)
		bytes, rounds, refreshes := measure(time.Hour)
		if rounds != 0 || refreshes != 6 {
			w.t.Fatalf("%d rounds and %d refreshes in the second hour", rounds, refreshes)
		}
		refresh := bytes / refreshes
		if bytes, rounds, refreshes = measure(3 * time.Hour); rounds != 1 {
			w.t.Fatalf("%d rounds in three more", rounds)
		}
		round := bytes - refreshes*refresh
		day := 144*refresh + 6*round
		w.t.Logf("a refresh takes %d bytes, a round %d, and a day %d", refresh, round, day)
		if day > spare {
			w.t.Error("that is over the budget")
		}
	})
}
