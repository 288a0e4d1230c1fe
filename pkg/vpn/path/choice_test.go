package path

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

var relayed = Through("relay")

// forSeeds starts each world on the direct way, with a relay standing by and a ping each second.
func forSeeds(t *testing.T, seeds uint64, run func(w *world)) {
	if testing.Short() {
		seeds = min(seeds, 5)
	}
	for seed := range seeds {
		w := newWorld(t, map[Way]link{stream: {rtt: 20 * ms}, public: {rtt: 20 * ms}, relayed: {rtt: 30 * ms}})
		w.traffic, w.every, w.chance = Traffic{Sent: true, Received: true, ReceivedByCurrent: true}, time.Second, rand.New(rand.NewPCG(seed, 0))
		w.SetRelays([]peer.ID{relayed.Via}, w.clock)
		w.expect(20*time.Second, public)
		w.changes = 0
		if run(w); t.Failed() {
			t.Fatalf("with seed %d", seed)
		}
	}
}

func (w *world) set(way Way, rtt time.Duration, loss float64) {
	w.links[way] = link{rtt: rtt, loss: loss}
}

func (w *world) expectChanges(most int) {
	w.t.Helper()
	if w.changes > most {
		w.t.Errorf("the way changed %d times, want at most %d", w.changes, most)
	}
}

func TestALossyWayIsLeftUntilItHeals(t *testing.T) {
	for _, loss := range []float64{0.2, 0.36} {
		forSeeds(t, 100, func(w *world) {
			w.set(public, 20*ms, loss)
			w.expect(10*time.Second, relayed)
			w.changes = 0
			w.expect(time.Minute, relayed)
			w.expectChanges(0)
			if got := w.Choice(); got.Cause != Lossy || got.Shunned.Way != public || got.Shunned.Loss < loss/4 || got.Shunned.Loss > 2*loss {
				t.Errorf("at a loss of %v the choice is %+v", loss, got)
			}
			w.set(public, 20*ms, 0)
			w.expect(10*time.Second, public)
		})
	}
}

func TestLossThatAllWaysShareMovesNothing(t *testing.T) {
	for _, loss := range []float64{0.4, 0.64} {
		forSeeds(t, 20, func(w *world) {
			w.traffic.ReceivedByCurrent = false
			w.set(public, 20*ms, loss)
			w.set(relayed, 30*ms, loss)
			w.run(30 * time.Second)
			w.changes = 0
			w.expect(3*time.Minute, public)
			if w.expectChanges(0); w.Choice().Current.Loss < loss/2 {
				t.Errorf("at a loss of %v the choice is %+v", loss, w.Choice())
			}
		})
	}
}

// Weak Wi-Fi loses just enough for a few probes to make any way look better than another.
func TestSlightLossThatAllWaysShareSeldomMovesTraffic(t *testing.T) {
	changes := 0
	forSeeds(t, 10, func(w *world) {
		w.set(public, 20*ms, 0.08)
		w.set(relayed, 30*ms, 0.08)
		w.run(10 * time.Minute)
		changes += w.changes
	})
	if changes > 20 {
		t.Errorf("the way changed %d times in 100 minutes", changes)
	}
}

func TestARelaysPastLossIsSoonMadeUpFor(t *testing.T) {
	forSeeds(t, 20, func(w *world) {
		w.set(public, 20*ms, 0.4)
		w.set(relayed, 30*ms, 0.4)
		w.run(time.Minute)
		w.set(public, 20*ms, 0)
		w.set(relayed, 30*ms, 0)
		w.expect(time.Minute, public)
		w.set(public, 20*ms, 0.2)
		w.expect(15*time.Second, relayed)
	})
}

func TestALittleLossOrAnOutageIsNotHeldAgainstAWay(t *testing.T) {
	forSeeds(t, 20, func(w *world) {
		w.set(public, 20*ms, 0.01)
		w.expect(3*time.Minute, public)
		w.expectChanges(0)
		delete(w.links, public)
		w.traffic.ReceivedByCurrent = false
		w.expect(10*time.Second, relayed)
		w.set(public, 20*ms, 0)
		w.Try(public, w.clock)
		w.expect(100*ms, public)
	})
}

// Whichever way carries the traffic loses some, as under a flood that neither has room for.
func TestLossThatFollowsTheTrafficMovesItEverMoreRarely(t *testing.T) {
	forSeeds(t, 5, func(w *world) {
		for range 20 * 60 {
			current, _ := w.Current()
			w.set(public, 20*ms, 0)
			w.set(relayed, 30*ms, 0)
			w.set(current, 30*ms, 0.3)
			w.run(time.Second)
		}
		w.expectChanges(20)
	})
}

func TestWatchingAnIdleExitCostsOneProbeASecond(t *testing.T) {
	forSeeds(t, 1, func(w *world) {
		w.traffic = Traffic{Sent: true, OnlyPings: true}
		w.run(steadyGap)
		clear(w.probed)
		if w.run(time.Minute); w.probed[public] > 61 {
			t.Errorf("sent %d probes in a minute", w.probed[public])
		}
	})
}

func TestAMuchQuickerRelayIsTakenUntilItIsNot(t *testing.T) {
	forSeeds(t, 1, func(w *world) {
		w.set(public, 45*ms, 0)
		w.expect(5*time.Minute, public)
		w.set(public, 150*ms, 0)
		w.expect(40*time.Second, relayed)
		w.set(public, 45*ms, 0)
		w.expect(5*time.Minute, relayed)
		if got := w.Choice(); got.Cause != Slow || got.Shunned.Latency != 45*ms {
			t.Errorf("the choice is %+v", got)
		}
		w.set(public, 35*ms, 0)
		w.expect(retryInterval+100*ms, public)
		w.expectChanges(2)
	})
}

func TestAQueueThatAllWaysShareMovesNothing(t *testing.T) {
	forSeeds(t, 1, func(w *world) {
		w.set(public, 180*ms, 0)
		w.set(relayed, 190*ms, 0)
		w.expect(5*time.Minute, public)
		w.expectChanges(0)
	})
}

// Probes by another way pass the queue where it is a flow's or a socket's own.
func TestATransfersOwnQueueMovesNothing(t *testing.T) {
	forSeeds(t, 1, func(w *world) {
		w.traffic.Heavy = true
		w.set(public, 150*ms, 0)
		w.expect(5*time.Minute, public)
		w.expectChanges(0)
		w.traffic.Heavy = false
		w.expect(time.Minute, relayed)
	})
}

// Were each of the peer's probes answered with one of ours, two ends that shun a way would never stop.
func TestThePeersProbesOfAShunnedWayCauseNone(t *testing.T) {
	forSeeds(t, 1, func(w *world) {
		w.set(public, 150*ms, 0)
		w.expect(40*time.Second, relayed)
		clear(w.probed)
		for range 50 {
			w.Sighted(public, w.clock)
			w.run(200 * ms)
		}
		if w.probed[public] > 6 {
			t.Errorf("sent %d probes in 10 s", w.probed[public])
		}
	})
}
