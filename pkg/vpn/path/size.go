package path

import "time"

const (
	// SafeSize is the largest datagram that any path is assumed to carry: what
	// is left of IPv4's 576 bytes after the headers and a relay's envelope.
	SafeSize = 512

	// sizeStep is how close to the truth a limit must be.
	sizeStep = 8
	// sizesPerRound is how many sizes are probed at once.
	sizesPerRound = 8
	// While large packets flow, the limit is confirmed and, if it is short of
	// the MTU, raised at these intervals.
	confirmInterval = time.Second
	raiseInterval   = 30 * time.Second
)

// sizer finds the largest datagram that a way carries, by padded probes alone,
// since ICMP is often filtered and easily forged.
type sizer struct {
	largest int // that we would ever send
	limit   int // that we send now

	phase    sizePhase
	low      int       // the largest size answered in this search
	high     int       // no larger size is worth trying
	sent     []int     // in the round under way, rising
	deadline time.Time // of that round
	// confirmed and raised are when low was last probed, and when largest was.
	confirmed, raised time.Time

	jumbo jumbo // for sizes above largest
}

type sizePhase uint8

const (
	sizeUnknown  sizePhase = iota // nothing has been asked
	sizeHoping                    // high alone has been probed
	sizeRetrying                  // and probed again
	sizeSeeking                   // sizes between low and high have
	sizeKnown
)

func newSizer(largest int) sizer { return sizer{largest: largest, limit: SafeSize} }

// restart has the limit found anew. The old one serves meanwhile.
func (s *sizer) restart() { s.phase, s.deadline, s.jumbo = sizeUnknown, time.Time{}, jumbo{} }

func (s *sizer) narrow() bool { return s.limit < s.largest && s.limit > SafeSize && s.low >= s.limit }

// passed notes that a probe of this size was answered.
func (s *sizer) passed(size int) {
	if size > s.largest {
		s.jumbo.passed(size)
		return
	}
	s.low, s.limit = max(s.low, size), max(s.limit, size)
	if size > 0 && size >= s.high && s.phase != sizeUnknown {
		s.phase, s.deadline = sizeKnown, time.Time{}
	}
}

// due returns the sizes to probe now.
func (s *sizer) due(now time.Time, timeout time.Duration, sendingLarge bool) []int {
	switch {
	case s.phase == sizeUnknown,
		s.phase == sizeKnown && sendingLarge && s.limit < s.largest && now.Sub(s.raised) >= raiseInterval:
		s.raised = now
		s.hope(s.largest, now)
	case s.phase == sizeKnown && sendingLarge && now.Sub(s.confirmed) >= confirmInterval:
		s.hope(s.limit, now)
	case s.phase == sizeKnown || now.Before(s.deadline):
		return nil
	case s.phase == sizeHoping:
		s.phase = sizeRetrying
	default:
		if !s.seek() {
			s.phase, s.deadline = sizeKnown, time.Time{}
			return nil
		}
	}
	s.deadline = now.Add(timeout)
	return s.sent
}

func (s *sizer) hope(size int, now time.Time) {
	s.phase, s.low, s.high, s.sent, s.confirmed = sizeHoping, SafeSize, size, []int{size}, now
}

// seek ends a round, and reports whether there is to be another.
func (s *sizer) seek() bool {
	if s.phase == sizeSeeking {
		s.limit = s.low
		for _, size := range s.sent {
			if size > s.low {
				s.high = size
				break
			}
		}
	}
	if s.high-s.low <= sizeStep {
		s.limit = s.low
		return false
	}
	s.phase, s.sent = sizeSeeking, nil
	for i := 1; i <= sizesPerRound; i++ {
		s.sent = append(s.sent, s.low+(s.high-s.low)*i/sizesPerRound)
	}
	return true
}

// trainCheck finds out whether a way carries datagrams that were handed to the
// kernel as one train. Some network cards lose trains without a word, and a
// firewall on the same machine may judge one by its whole length.
type trainCheck struct {
	misses int
	next   time.Time
}

// lostTrains is how many trains must vanish in a row before we stop sending them.
const lostTrains = 3

func (t *trainCheck) broken() bool { return t.misses > lostTrains }

// due reports whether to send a train of probes now.
func (t *trainCheck) due(now time.Time, timeout time.Duration, sendingLarge bool) bool {
	if now.Before(t.next) || !sendingLarge && !t.undecided() {
		return false
	}
	t.misses++ // until the reply
	t.next = now.Add(timeout)
	if t.broken() {
		t.next = now.Add(confirmInterval)
	}
	return true
}

func (t *trainCheck) undecided() bool { return t.misses > 0 && !t.broken() }

func (t *trainCheck) passed(now time.Time) { t.misses, t.next = 0, now.Add(confirmInterval) }
