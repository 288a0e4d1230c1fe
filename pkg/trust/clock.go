package trust

import (
	"slices"
	"time"
)

// now is the median of this node's clock and its peers', so that one wrong
// clock neither revives an invite nor ends it.
func (m *managed) now() time.Time {
	ahead := []time.Duration{0}
	if links := m.links.Links(); len(links) > 1 {
		for _, l := range links {
			ahead = append(ahead, l.ClockOffset)
		}
	}
	slices.Sort(ahead)
	return m.clock().Add(-ahead[len(ahead)/2])
}

// onlineClock counts the upkeep intervals for which the node has been awake and in company.
type onlineClock struct {
	last  time.Time // by the wall clock, which also runs while the host sleeps
	ticks int
}

func (h *onlineClock) tick(now time.Time, linked bool) (sure bool) {
	now = now.Round(0)
	if h.ticks++; !linked || now.Sub(h.last).Abs() > 2*upkeepInterval {
		h.ticks = 0
	}
	h.last = now
	return h.ticks >= hearingTicks
}

func (m *managed) moveHorizon(sure bool) {
	now := m.now()
	m.mu.Lock()
	defer m.mu.Unlock()
	v := *m.view.Load()
	horizon := min(v.roster.Memory().Horizon, now.UnixMilli()) // a clock that ran ahead has been put right
	if sure {
		horizon = now.Add(-hearingTicks * upkeepInterval).UnixMilli()
	}
	v.roster = v.roster.HeardUntil(horizon)
	m.view.Store(&v)
}
