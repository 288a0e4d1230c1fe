package blockchain

import (
	"testing"
	"time"
)

func TestOnlyLastingLatenessIsOverload(t *testing.T) {
	var a lateness
	for _, step := range []struct {
		ticks int
		late  time.Duration
		want  int
	}{{1, time.Hour, 0}, {lateTicks, time.Second, mostOverload}, {3 * lateTicks, time.Millisecond, 0}} {
		for range step.ticks {
			a.note(step.late)
		}
		if got := a.overload(); got != step.want {
			t.Errorf("after %d ticks that are %s late, it is %d", step.ticks, step.late, got)
		}
	}
}
