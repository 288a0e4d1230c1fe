package path

import (
	"slices"
	"time"
)

// jumboSizes are the datagrams that hold two to six segments of the default MTU.
// The largest fits the 8,500 bytes that clouds carry between networks, with IPv6 and a relay.
var jumboSizes = []int{2805, 4173, 5541, 6909, 8277}

// jumbo finds out whether a way carries datagrams well above the MTU. A host whose
// own link does not refuses the probes, so there they cost the network nothing.
type jumbo struct {
	limit    int       // 0 if it carries none
	answered int       // the largest size in this round
	deadline time.Time // of that round; zero between rounds
	// The next round is not before next. From searchAt on, it tries all sizes.
	next, searchAt time.Time
	// pause is the time between two searches. It starts short, since a full queue may have taken the probes.
	pause time.Duration
}

func (j *jumbo) passed(size int) { j.answered, j.limit = max(j.answered, size), max(j.limit, size) }

// due returns the sizes above usual to probe now. One probe that goes unanswered
// lowers the limit, since nothing is lost by doing without until the next round.
func (j *jumbo) due(now time.Time, timeout time.Duration, usual int, sendingBulk bool) (sizes []int) {
	if !j.deadline.IsZero() {
		if now.Before(j.deadline) {
			return nil
		}
		if j.deadline = (time.Time{}); j.answered < j.limit {
			j.limit, j.searchAt, j.pause = j.answered, now, 0
		}
	}
	switch {
	case !sendingBulk || now.Before(j.next):
	case j.limit < slices.Max(jumboSizes) && !now.Before(j.searchAt):
		above, _ := slices.BinarySearch(jumboSizes, usual+1)
		j.pause = min(max(2*j.pause, confirmInterval), raiseInterval)
		sizes, j.searchAt = jumboSizes[above:], now.Add(j.pause)
	case j.limit > 0:
		sizes = []int{j.limit}
	}
	if len(sizes) > 0 {
		j.answered, j.deadline, j.next = 0, now.Add(timeout), now.Add(confirmInterval)
	}
	return sizes
}

// Jumbo returns the largest datagram above the MTU that the current way is known to carry, or 0.
func (f *Finder) Jumbo() int {
	if c := f.current; c != nil && c.size.limit == f.largest {
		return c.size.jumbo.limit
	}
	return 0
}

func (f *Finder) measureJumbo(sendingBulk bool) (next time.Time) {
	c := f.current
	worthIt := sendingBulk && c.way.Kind != Stream && c.size.limit == f.largest
	for _, size := range c.size.jumbo.due(f.now, c.timeout(), f.largest, worthIt) {
		f.probe(c, size)
	}
	return c.size.jumbo.deadline
}
