// Package vclock records which of an origin's events a node has seen. One Seen
// for each origin makes the node's vector clock.
package vclock

import "slices"

// maxRanges bounds a Seen. Past it the oldest gap counts as seen; the Merkle
// tree still finds whatever was in it.
const maxRanges = 32

// Range is the sequence numbers from First to Last. They start at 1.
type Range struct {
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
}

// Seen is a set of sequence numbers, as ascending ranges that do not touch.
type Seen []Range

// Highest returns the highest number in the set, or zero.
func (s Seen) Highest() uint64 {
	if len(s) == 0 {
		return 0
	}
	return s[len(s)-1].Last
}

// Covers reports whether all of r is in the set.
func (s Seen) Covers(r Range) bool {
	return slices.ContainsFunc(s, func(have Range) bool { return have.First <= r.First && r.Last <= have.Last })
}

// With returns the set with r added. It leaves s as it is.
func (s Seen) With(r Range) Seen {
	if r.First == 0 || r.First > r.Last {
		return s
	}
	var before, after Seen
	for i, have := range s {
		if r.Last < have.First-1 {
			after = s[i:]
			break
		}
		if have.Last < r.First-1 {
			before = s[:i+1]
		} else {
			r = Range{min(r.First, have.First), max(r.Last, have.Last)}
		}
	}
	next := slices.Concat(before, Seen{r}, after)
	if len(next) > maxRanges {
		next[1].First = next[0].First
		next = next[1:]
	}
	return next
}

// Missing returns the numbers up to last that are not in the set.
func (s Seen) Missing(last uint64) (missing []Range) {
	var done uint64
	for _, have := range s {
		if end := min(have.First-1, last); done < end {
			missing = append(missing, Range{done + 1, end})
		}
		done = have.Last
	}
	if done < last {
		missing = append(missing, Range{done + 1, last})
	}
	return missing
}
