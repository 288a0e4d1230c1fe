package path

import (
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	largest = 1429
	ms      = time.Millisecond
)

var (
	lan    = To(netip.MustParseAddrPort("192.168.1.2:4001"))
	public = To(netip.MustParseAddrPort("192.0.2.2:4001"))
	stream = OverStream()
)

// link is how a way behaves. A way without one loses everything.
type link struct {
	rtt         time.Duration
	size        int // the largest datagram, or 0 for any
	losesTrains bool
	loss        float64 // of the round trips
}

// world is a Finder's surroundings, on a clock of its own.
type world struct {
	*Finder
	t       *testing.T
	clock   time.Time
	links   map[Way]link
	replies map[uint64]time.Time
	traffic Traffic
	wanted  bool
	probed  map[Way]int
	ours    protocol.Signal
	signals []protocol.Signal
	opened  []uint8
	traced  []Way // nil unless the host has other tunnels
	chance  *rand.Rand
	// Traffic is reported only this often, if that is not zero.
	every    time.Duration
	reported time.Time
	changes  int // of the current way
}

func newWorld(t *testing.T, links map[Way]link) *world {
	w := &world{
		t: t, clock: time.Unix(1e9, 0), links: links, replies: map[uint64]time.Time{}, probed: map[Way]int{},
		traffic: Traffic{Sent: true, SentLarge: true}, wanted: true, chance: rand.New(rand.NewPCG(3, 4)),
	}
	w.Finder = NewFinder(w, largest, rand.New(rand.NewPCG(1, 2)))
	w.Connected(w.clock)
	for way := range links {
		w.Try(way, w.clock)
	}
	return w
}

func (w *world) Probe(way Way, probes ...protocol.Probe) {
	for _, p := range probes {
		w.probed[way]++
		if l, ok := w.links[way]; ok && (l.size == 0 || p.Size <= l.size) && (len(probes) == 1 || !l.losesTrains) && w.chance.Float64() >= l.loss {
			w.replies[p.ID] = w.clock.Add(l.rtt)
		}
	}
}

func (w *world) Trace(way Way) bool {
	if w.traced != nil {
		w.traced = append(w.traced, way)
	}
	return w.traced != nil
}
func (w *world) Opener(_ netip.AddrPort, hops uint8) { w.opened = append(w.opened, hops) }
func (w *world) Signal(_ Way, s protocol.Signal)     { w.signals = append(w.signals, s) }
func (w *world) OwnSignal() protocol.Signal          { return w.ours }

// run ticks the finder only when it asks, a reply comes or traffic is collected.
func (w *world) run(d time.Duration) {
	for end := w.clock.Add(d); w.clock.Before(end); {
		var traffic Traffic
		if w.clock.Sub(w.reported) >= w.every {
			traffic, w.reported = w.traffic, w.clock
		}
		next := earlier(w.Tick(w.clock, traffic, w.wanted), end)
		if !next.After(w.clock) {
			w.t.Fatal("the finder asks for a tick that is not in the future")
		}
		if w.traffic != (Traffic{}) {
			next = earlier(next, w.clock.Add(200*ms))
		}
		for _, at := range w.replies {
			next = earlier(next, at)
		}
		w.clock = next
		for _, id := range slices.Sorted(maps.Keys(w.replies)) {
			if !w.replies[id].After(w.clock) {
				delete(w.replies, id)
				before := w.current
				if w.Replied(id, w.clock); w.current != before {
					w.changes++
				}
			}
		}
	}
}

func (w *world) expect(after time.Duration, want Way) {
	w.t.Helper()
	w.run(after)
	if got, _ := w.Current(); got != want || w.Down() {
		w.t.Fatalf("the way is %+v (down: %v), want %+v", got, w.Down(), want)
	}
}

func TestAWayIsTakenOnlyOnceItHasAnsweredBehindATrace(t *testing.T) {
	w := newWorld(t, map[Way]link{stream: {rtt: ms}, public: {rtt: 20 * ms}})
	w.traced = []Way{}
	w.expect(30*ms, stream)
	w.expect(20*ms, public)

	w.links[lan] = link{rtt: 10 * ms}
	w.Try(lan, w.clock)
	w.expect(15*ms, public)
	w.Forget(lan.Endpoint.Addr(), w.clock)
	w.expect(time.Minute, public)
	if !slices.Equal(w.traced, []Way{public, lan}) {
		t.Errorf("traced %v", w.traced)
	}

	w.Try(lan, w.clock)
	w.expect(time.Second, lan)
	w.Forget(lan.Endpoint.Addr(), w.clock)
	w.expect(0, stream)
	w.expect(50*ms, public)
}

func TestFallsBackInOrderAndReturns(t *testing.T) {
	near, far := Through("near"), Through("far")
	w := newWorld(t, map[Way]link{stream: {rtt: ms}, far: {rtt: 50 * ms}, near: {rtt: 10 * ms}, public: {rtt: 20 * ms}, lan: {rtt: 30 * ms}})
	w.SetRelays([]peer.ID{"far", "near"}, w.clock)
	w.Signalled(protocol.Signal{Step: 1, Local: []netip.AddrPort{lan.Endpoint}}, stream, w.clock)
	for _, way := range []Way{lan, public, near, far, stream} {
		w.expect(time.Second, way)
		delete(w.links, way)
	}
	if w.run(2 * time.Second); !w.Down() {
		t.Fatal("no way answers, yet the peer is not down")
	}
	for _, way := range []Way{stream, far, lan} {
		w.links[way] = link{rtt: ms}
		w.expect(retryInterval+100*ms, way)
	}
}

func TestSightedEndpointMustAnswer(t *testing.T) {
	w := newWorld(t, map[Way]link{stream: {rtt: ms}, public: {rtt: ms}})
	w.expect(time.Second, public)
	for port := range uint16(3 * maxCandidates) {
		w.Sighted(To(netip.AddrPortFrom(lan.Endpoint.Addr(), port+1)), w.clock)
		w.expect(10*ms, public)
	}
	if _, ok := w.Replied(12345, w.clock); ok || len(w.candidates) > maxCandidates {
		t.Errorf("took a reply to no probe, or keeps %d candidates", len(w.candidates))
	}
	delete(w.links, public)
	w.expect(time.Second, stream)
}

func TestFollowsAPeerThatMoves(t *testing.T) {
	moved := To(netip.MustParseAddrPort("192.0.2.9:4001"))
	w := newWorld(t, map[Way]link{public: {rtt: ms}})
	w.expect(time.Second, public)
	w.links = map[Way]link{moved: {rtt: ms}}
	w.Sighted(moved, w.clock)
	w.expect(shortestTimeout+10*ms, moved)
}

func TestCongestionIsNoReasonToLeave(t *testing.T) {
	w := newWorld(t, map[Way]link{stream: {rtt: ms}, public: {rtt: ms}})
	w.traffic.ReceivedByCurrent = true
	w.expect(time.Second, public)
	for range 5 {
		delete(w.links, public)
		w.expect(1200*ms, public)
		w.links[public] = link{rtt: ms}
		w.expect(time.Second, public)
	}
}

func TestLimitFollowsThePath(t *testing.T) {
	w := newWorld(t, map[Way]link{public: {rtt: ms}})
	for _, step := range []struct {
		size   int
		within time.Duration
	}{{largest, 10 * ms}, {1300, 3 * time.Second}, {600, 3 * time.Second}, {1096, raiseInterval + 2*time.Second}, {largest, raiseInterval + time.Second}} {
		w.links[public] = link{rtt: ms, size: step.size}
		w.expect(step.within, public)
		if _, limit := w.Current(); limit > step.size || limit < step.size-sizeStep {
			t.Errorf("the limit is %d on a path of %d", limit, step.size)
		}
		if narrow := step.size < largest; w.Narrow() != narrow {
			t.Errorf("Narrow is %v on a path of %d", !narrow, step.size)
		}
	}
}

func TestTrainsStopWhileTheyVanish(t *testing.T) {
	w := newWorld(t, map[Way]link{public: {rtt: ms}})
	for _, lost := range []bool{false, true, false} {
		w.links[public] = link{rtt: ms, losesTrains: lost}
		w.expect(2*time.Second, public)
		if _, limit := w.Current(); w.LosesTrains() != lost || limit != largest {
			t.Errorf("where trains are lost (%v): LosesTrains is %v and the limit %d", lost, w.LosesTrains(), limit)
		}
	}
}

func TestIdleSessionCostsOnlyKeepalives(t *testing.T) {
	w := newWorld(t, map[Way]link{stream: {rtt: ms}, public: {rtt: ms}})
	w.expect(time.Second, public)
	w.traffic = Traffic{}
	w.run(recent + recentInterval)
	for _, want := range []int{4, 0} {
		clear(w.probed)
		w.signals = nil
		w.run(4 * keepaliveInterval)
		if w.probed[public] != want || w.probed[stream] != 0 || len(w.signals) != 0 {
			t.Errorf("wanted is %v: sent probes %v and %d signals, want %d probes", w.wanted, w.probed, len(w.signals), want)
		}
		w.wanted = false
	}
}

// Neither end may send further than the step after the other's last.
func TestHolesArePunchedHopByHop(t *testing.T) {
	ends := [2]*world{newWorld(t, map[Way]link{stream: {rtt: ms}}), newWorld(t, map[Way]link{stream: {rtt: ms}})}
	for _, w := range ends {
		w.ours.Mapped = []netip.AddrPort{public.Endpoint}
	}
	ends[0].run(ms)
	var hops []uint8
	for turn := 0; len(ends[turn%2].signals) > 0; turn++ {
		from, to := ends[turn%2], ends[1-turn%2]
		if len(hops) < lastOpenerStep && (from.candidate(public).tries > 0 || to.candidate(public).tries > 0) {
			t.Fatalf("probed in earnest after openers of only %v hops", hops)
		}
		to.Signalled(from.signals[0], stream, to.clock)
		hops, to.opened, from.signals = append(hops, to.opened...), nil, nil
	}
	if want := []uint8{2, 2, 3, 3, 5, 5, 8, 8}; !slices.Equal(hops, want) {
		t.Errorf("the openers went %v hops, want %v", hops, want)
	}
	for _, w := range ends {
		w.links[public] = link{rtt: ms}
		w.expect(10*ms, public)
	}
}

func TestFloodOfSignalsIsNotAmplified(t *testing.T) {
	w := newWorld(t, map[Way]link{stream: {rtt: ms}})
	for range 1000 {
		w.Signalled(protocol.Signal{Mapped: []netip.AddrPort{public.Endpoint}}, stream, w.clock)
	}
	if len(w.opened) > 4*lastStep {
		t.Errorf("sent %d openers", len(w.opened))
	}
}

func TestEnvelopesReplaceACircuitButNoOtherStream(t *testing.T) {
	const relay = peer.ID("relay")
	envelopes := StreamThrough(relay)
	w := newWorld(t, map[Way]link{stream: {rtt: 40 * ms}, envelopes: {rtt: 20 * ms, size: 1300}})
	w.expect(time.Second, stream)

	w.SetStreamRelay(relay, w.clock)
	w.expect(5*time.Second, envelopes)
	if _, limit := w.Current(); limit > 1300 || limit < 1300-sizeStep {
		t.Errorf("the limit is %d, and the relay's other hop carries 1300 bytes", limit)
	}
	delete(w.links, envelopes)
	w.expect(3*time.Second, stream)
	w.links[envelopes] = link{rtt: 20 * ms}
	w.expect(3*time.Second, envelopes)

	w.SetStreamRelay("", w.clock)
	w.expect(time.Second, stream)
}
