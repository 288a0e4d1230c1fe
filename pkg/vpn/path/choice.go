package path

import "time"

// Ways are taken by rank. One that is in use gives way to a lower one only for a cause that has
// been measured on both at once, and is then shunned until the cause has gone and a pause is over.
const (
	// Traffic is steady while our packets leave less than steadyGap apart. The current way is then
	// probed every sampleInterval, and for hurryFor after a loss every hurriedInterval.
	steadyGap       = 2 * time.Second
	sampleInterval  = 200 * time.Millisecond
	hurriedInterval = 40 * time.Millisecond
	hurryFor        = time.Second
	// spareInterval is for the other ways, once they have proved no better than a lossy one.
	spareInterval = 500 * time.Millisecond

	// A lossy way is left for one that loses a quarter as much, and taken again if that loses two thirds as much.
	leaveLossRatio, returnLossRatio = 4, 1.5

	// A way is left for a lower one that is quicker by a quarter and by slowMargin in quickerProbes
	// probes in a row, and taken again once it is within half of that.
	slowMargin    = 10 * time.Millisecond
	quickerProbes = 15
	// firstProbes are sent to a way before it counts as no quicker.
	firstProbes = 3

	// The pause doubles for a way that is left again within longestShun.
	firstShun, longestShun = 5 * time.Second, 5 * time.Minute
)

// Cause is why a way was left although it answers.
type Cause uint8

// The causes. The zero value is none.
const (
	Lossy Cause = iota + 1
	Slow
)

// standing is what a candidate has been measured to be worth.
type standing struct {
	loss    lossMeter
	sampled time.Time // when its last unpadded probe left
	lostAt  time.Time // when it last showed a loss
	wins    int       // probes in a row that were much quicker than the current way's

	leftFor      Cause
	taken, until time.Time // it last became current; its pause ends
	pause        time.Duration
}

// shunned reports whether c's rank does not speak for it.
func (c *candidate) shunned() bool { return c.leftFor != 0 || c.loss.lossy }

// record takes the reply to an unpadded probe.
func (f *Finder) record(c *candidate, number uint32) {
	if c.way.Kind == Stream { // which hides its losses
		return
	}
	was := c.loss.lossy
	lost := c.loss.passed(number)
	if lost {
		c.lostAt = f.now
	}
	if c.wins++; lost || c.loss.lossy || c == f.current || f.current.quickest-c.latest <= f.current.quickest/4+slowMargin {
		c.wins = 0
	}
	if c == f.current && c.loss.lossy && !was {
		// The others may share whatever has just begun to lose packets.
		for _, other := range f.candidates {
			if other != c && other.way.Kind != Stream && f.isFallback(other) {
				other.loss.restart()
				f.Try(other.way, f.now)
			}
		}
	}
}

// prefer reports whether to leave the current way for c, which just answered, and for which cause if any.
func (f *Finder) prefer(c *candidate) (bool, Cause) {
	current := f.current
	rank, currentRank := f.rank(c.way), f.rank(current.way)
	switch {
	case f.Failing():
		return true, 0
	case c.way.Kind == Stream || current.way.Kind == Stream:
		return rank < currentRank || rank == currentRank && f.beatsItsLike(c), 0
	case f.now.Before(c.until):
		return false, 0
	case f.losesLess(c) && leaveLossRatio*c.loss.usual <= current.loss.share():
		return true, Lossy
	case rank < currentRank:
		return f.hasRecovered(c), 0
	case c.loss.lossy:
		return false, 0
	case rank == currentRank:
		return f.beatsItsLike(c), 0
	}
	return c.wins >= quickerProbes, Slow
}

// losesLess reports whether the current way is lossy, and c's latest probes have fared much better.
// Where both lose a few, chance often has it so, and only c's usual loss tells.
func (f *Finder) losesLess(c *candidate) bool {
	return f.current.loss.lossy && c.loss.count >= enoughProbes && leaveLossRatio*c.loss.share() <= f.current.loss.share()
}

// beatsItsLike is prefer for a way of the current one's rank.
func (f *Finder) beatsItsLike(c *candidate) bool {
	return f.strikes >= doubtStrikes || f.current.quickest-c.quickest > max(f.current.quickest/4, 2*time.Millisecond)
}

// hasRecovered reports whether nothing speaks any longer against a way of a better rank than the current one.
func (f *Finder) hasRecovered(c *candidate) bool {
	current := f.current
	if c.loss.lossy {
		return current.loss.lossy && c.loss.count >= enoughProbes && c.loss.share() <= returnLossRatio*current.loss.share()
	}
	return c.leftFor != Slow || c.latest-current.quickest <= c.latest/8+slowMargin/2
}

// shun keeps the current way from being taken straight back.
func (f *Finder) shun(cause Cause) {
	c := f.current
	if f.now.Sub(c.taken) > longestShun {
		c.pause = 0
	}
	c.pause = min(max(2*c.pause, firstShun), longestShun)
	c.leftFor, c.until = cause, f.now.Add(c.pause)
}

// sample sends the probes that the choice rests on, and returns when the next is due.
func (f *Finder) sample(traffic Traffic) (next time.Time) {
	if traffic.Heavy {
		f.heavyUntil = f.now.Add(steadyGap)
	}
	if traffic.Sent {
		if f.now.Sub(f.lastSent) < steadyGap {
			f.steadyUntil = f.now.Add(steadyGap)
		}
		if f.lastSent = f.now; !traffic.OnlyPings {
			f.lastPacket = f.now
		}
	}
	for _, c := range f.candidates {
		interval := f.interval(c)
		if interval == 0 {
			continue
		}
		if interval = max(interval, c.latest/8); !f.now.Before(c.sampled.Add(interval)) {
			f.probe(c, 0)
		}
		next = earlier(next, c.sampled.Add(interval))
	}
	return next
}

// interval returns how often a way is to be probed for the choice's sake, or 0.
func (f *Finder) interval(c *candidate) time.Duration {
	current, steady := f.current, f.now.Before(f.steadyUntil)
	switch {
	case c.way.Kind == Stream || current.way.Kind == Stream || f.Failing():
		return 0
	case c == current && f.strikes > 0: // so that chance does not pass for an outage
		return hurriedInterval
	case !steady || f.now.Sub(c.replied) > lateReply && c != current:
		return 0
	case c == current && !c.loss.lossy && f.now.Sub(c.lostAt) < hurryFor,
		c != current && current.loss.lossy && c.loss.count < enoughProbes,
		c != current && f.losesLess(c) && !f.now.Before(c.until):
		return hurriedInterval
	case c == current && f.now.Sub(f.lastPacket) < steadyGap, // pings are samples themselves
		c.wins > 0 && c.wins < quickerProbes,
		c.loss.lossy && f.rank(c.way) < f.rank(current.way),
		c.loss.count < firstProbes && current.quickest > slowMargin:
		return sampleInterval
	case current.loss.lossy:
		return spareInterval
	}
	return 0
}

// Lossy reports whether the current way is.
func (f *Finder) Lossy() bool { return f.current != nil && f.current.loss.lossy }

// Far reports whether the current way has proved so slow that a relay might be quicker.
func (f *Finder) Far() bool {
	return f.current != nil && f.current.quickest > 2*slowMargin && f.current.loss.count >= quickerProbes
}

// Measure is what probes have shown of a way.
type Measure struct {
	Way     Way
	Latency time.Duration
	// Loss is the share of the recent probes that got no reply, or 0 unless the way is lossy.
	Loss float64
}

func (c *candidate) measure() Measure {
	m := Measure{Way: c.way, Latency: c.latest}
	if c.loss.lossy {
		m.Loss = c.loss.share()
	}
	return m
}

// Choice says what the current way was chosen over.
type Choice struct {
	Current Measure
	// Rivals counts the other ways of its kind that answer.
	Rivals int
	// Shunned is the best way that ranks higher and answers, if Cause is not zero.
	Shunned Measure
	Cause   Cause
}

// Choice returns the present one.
func (f *Finder) Choice() (choice Choice) {
	if f.current == nil {
		return choice
	}
	choice.Current = f.current.measure()
	for _, c := range f.candidates {
		if c == f.current || f.now.Sub(c.replied) > keepaliveInterval+lateReply {
			continue
		}
		if c.way.Kind == f.current.way.Kind {
			choice.Rivals++
		}
		if rank := f.rank(c.way); c.shunned() && rank < f.rank(f.current.way) && (choice.Cause == 0 || rank < f.rank(choice.Shunned.Way)) {
			if choice.Shunned, choice.Cause = c.measure(), c.leftFor; c.loss.lossy {
				choice.Cause = Lossy
			}
		}
	}
	return choice
}
