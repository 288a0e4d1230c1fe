package vclock

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestSeenIsASet(t *testing.T) {
	const top = 60
	rapid.Check(t, func(t *rapid.T) {
		var seen Seen
		var model [top + 4]bool
		for range rapid.IntRange(0, 20).Draw(t, "ranges") {
			first := rapid.Uint64Range(1, top).Draw(t, "first")
			r := Range{first, first + rapid.Uint64Range(0, 3).Draw(t, "length")}
			seen = seen.With(r)
			for n := r.First; n <= r.Last; n++ {
				model[n] = true
			}
		}
		last := rapid.Uint64Range(0, top).Draw(t, "last")
		missing := Seen(seen.Missing(last))
		for n := uint64(1); n < uint64(len(model)); n++ {
			if one := (Range{n, n}); seen.Covers(one) != model[n] || missing.Covers(one) != (n <= last && !model[n]) {
				t.Fatalf("%v, missing %v up to %d, is wrong about %d", seen, missing, last, n)
			}
		}
		for i := 1; i < len(seen); i++ {
			if seen[i].First <= seen[i-1].Last+1 {
				t.Fatalf("ranges of %v touch", seen)
			}
		}
	})
}

func TestSeenIsBounded(t *testing.T) {
	var seen Seen
	for n := uint64(2); n <= 1000; n += 2 {
		seen = seen.With(Range{n, n})
	}
	if len(seen) != maxRanges || seen.Highest() != 1000 {
		t.Errorf("%d ranges up to %d", len(seen), seen.Highest())
	}
}

func TestTheHighestNumber(t *testing.T) {
	seen := Seen{}.With(Range{math.MaxUint64, math.MaxUint64}).With(Range{1, 2})
	if got, want := seen.Missing(math.MaxUint64), []Range{{3, math.MaxUint64 - 1}}; !slices.Equal(got, want) {
		t.Errorf("missing %v, want %v", got, want)
	}
}
