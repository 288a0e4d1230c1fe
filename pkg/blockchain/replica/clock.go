package replica

import (
	"math"
	"slices"
	"time"
)

// earliestSetClock is 1999 in Unix seconds. A clock before it has never been set, and has no say.
const earliestSetClock = 915148800

// clock holds the two kinds of time. Leases and windows run on now, which
// nobody else can influence. Versions and TTLs need the wall clock, checked
// against the neighbours'.
type clock struct {
	base time.Duration
	now  time.Duration // the ledger's age: the time that it has run, over all starts
	wall time.Time
	// unset says that our own wall clock has no say.
	unset bool
	// peers holds what each neighbour's wall clock read when now was zero, earliest first.
	peers []time.Time
	// confirmed is the last of those that agreed with our own clock.
	confirmed time.Time
}

// Advance begins a step.
func (r *Replica) Advance(now Time) {
	before := r.clock.now
	r.clock.set(now)
	if r.clock.now-before > r.config.Lease {
		r.comeBack()
	}
}

func (c *clock) set(now Time) {
	c.now, c.wall, c.unset = c.base+now.Elapsed, now.Wall.Round(0), now.Wall.Unix() < earliestSetClock
}

// pollClocks gathers the neighbours' clocks anew.
func (r *Replica) pollClocks() {
	r.clock.peers = r.clock.peers[:0]
	for _, l := range r.links {
		if !l.clock.IsZero() {
			r.clock.peers = append(r.clock.peers, l.clock)
		}
		if near(l.clock, r.clock.wall.Add(-r.clock.now)) {
			r.clock.confirmed = l.clock
		}
	}
	slices.SortFunc(r.clock.peers, time.Time.Compare)
}

// origin returns what a neighbour's clock read when now was zero, or the zero
// Time if it is not set or cannot be a version.
func (c *clock) origin(unix int64) time.Time {
	if unix < earliestSetClock || unix > math.MaxInt64/int64(time.Second)*9/10 {
		return time.Time{}
	}
	return time.Unix(unix, 0).Add(-c.now)
}

func (c *clock) peer(i int) time.Time { return c.peers[i].Add(c.now) }

// median returns the neighbours' median time, the earlier if there are two. There must be one.
func (c *clock) median() time.Time { return c.peer((len(c.peers) - 1) / 2) }

// network returns the time to write and to expire by. That is our own, unless
// no neighbour has ever agreed with it and most of them, counting us, say otherwise.
// So one honest neighbour is enough to keep any number of liars from moving it.
func (c *clock) network() time.Time {
	n := len(c.peers)
	switch {
	case n > 0 && c.unset:
		return c.median()
	case n < 2 || near(c.wall.Add(-c.now), c.confirmed):
		return c.wall
	}
	if low := c.peer(n/2 - 1); c.wall.Before(low) {
		return low
	}
	if high := c.peer((n + 1) / 2); c.wall.After(high) {
		return high
	}
	return c.wall
}

func near(a, b time.Time) bool { return a.Sub(b).Abs() <= TolerableSkew }

// skew returns how far our clock is ahead of most neighbours'.
func (c *clock) skew() time.Duration {
	n := len(c.peers)
	if n == 0 {
		return 0
	}
	early, late := c.wall.Sub(c.peer((n-1)/2)), c.wall.Sub(c.peer(n/2))
	return max(late, min(early, 0))
}

// ceiling returns the highest version that is not in the future: MaxSkew past
// the later of our clock and the neighbours' median.
func (c *clock) ceiling() uint64 {
	if len(c.peers) == 0 && c.unset {
		return math.MaxInt64
	}
	latest := version(c.wall)
	if len(c.peers) > 0 {
		latest = max(latest, version(c.median()))
	}
	return latest + uint64(MaxSkew)
}

// condemned returns the version above which our clock and every neighbour's put
// an entry in the future. It is zero if ours is not set, or there is no other.
func (c *clock) condemned() uint64 {
	if c.unset || len(c.peers) == 0 {
		return 0
	}
	return max(version(c.wall), version(c.peer(len(c.peers)-1))) + uint64(MaxSkew)
}

// ownCeiling is ceiling for what we wrote ourselves. Two neighbours can outvote our clock here.
func (c *clock) ownCeiling() uint64 {
	switch len(c.peers) {
	case 0:
		return math.MaxUint64
	case 1:
		return c.ceiling()
	}
	return max(version(c.network()), version(c.median())) + uint64(MaxSkew)
}

func version(t time.Time) uint64 { return uint64(max(t.UnixNano(), 0)) }
