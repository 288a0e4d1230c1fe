package blockchain

import (
	"sync/atomic"
	"time"
)

const (
	// Each lateStep by which the ticks have lately been late is one degree of overload.
	lateStep     = 10 * time.Millisecond
	mostOverload = 3
	// lateTicks is about how many ticks that is averaged over.
	lateTicks = 16
)

// lateness is a moving average, with one writer.
type lateness struct{ average atomic.Int64 }

// note counts no tick for more than twice the worst degree, so that one pause is no overload.
func (a *lateness) note(late time.Duration) {
	before := a.average.Load()
	a.average.Store(before + (int64(min(late, 2*(mostOverload+1)*lateStep))-before)/lateTicks)
}

// overload is 0 on a machine that keeps up, and at most mostOverload.
func (a *lateness) overload() int { return int(min(a.average.Load()/int64(lateStep), mostOverload)) }
