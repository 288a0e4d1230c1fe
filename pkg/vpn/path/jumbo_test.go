package path

import (
	"testing"
	"time"
)

func TestJumboFollowsThePath(t *testing.T) {
	w := newWorld(t, map[Way]link{public: {rtt: ms}})
	if w.expect(time.Second, public); w.Jumbo() != 0 {
		t.Errorf("without bulk traffic the path was probed up to %d", w.Jumbo())
	}
	w.traffic.SentBulk = true
	const shrinks, grows = confirmInterval + 2*shortestTimeout, raiseInterval + 2*time.Second
	for _, step := range []struct {
		size   int
		within time.Duration
		want   int
	}{
		{8972, 10 * ms, 8277}, {1472, shrinks, 0}, {8972, grows, 8277},
		{3872, shrinks + confirmInterval, 2805}, {8972, grows, 8277}, {1300, 3 * time.Second, 0},
	} {
		w.links[public] = link{rtt: ms, size: step.size}
		w.expect(step.within, public)
		if _, limit := w.Current(); w.Jumbo() != step.want || step.size >= largest && (limit != largest || w.Narrow()) {
			t.Errorf("on a path of %d the limits are %d and %d", step.size, limit, w.Jumbo())
		}
	}
}

func TestASearchWhoseProbesWereLostIsSoonRepeated(t *testing.T) {
	w := newWorld(t, map[Way]link{public: {rtt: ms, size: 1472}})
	w.traffic.SentBulk = true
	w.expect(2*time.Second, public)
	w.links[public] = link{rtt: ms, size: 8972}
	if w.expect(3*time.Second, public); w.Jumbo() != 8277 {
		t.Errorf("the limit is %d", w.Jumbo())
	}
}

func TestANewWayIsNotTakenForJumbo(t *testing.T) {
	w := newWorld(t, map[Way]link{public: {rtt: ms}})
	w.traffic.SentBulk = true
	if w.expect(time.Second, public); w.Jumbo() == 0 {
		t.Fatal("found no jumbo frames")
	}
	if w.Moved(w.clock); w.Jumbo() != 0 {
		t.Error("the limit outlasted a move")
	}
	w.links[lan] = link{rtt: ms, size: 1472}
	w.Try(lan, w.clock)
	if w.expect(2*ms, lan); w.Jumbo() != 0 {
		t.Error("the limit outlasted its way")
	}
}
