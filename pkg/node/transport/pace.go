package transport

import "time"

const (
	// A link has overflowed when, within one round trip, at least fewestLost segments and one in lostShare are sent again.
	fewestLost, lostShare = 16, 32
	// For capTime after that, a socket may exceed the highest rate that it has delivered by one part in headroom.
	capTime, headroom = 10 * time.Second, 8
)

// tcpSample is what the kernel says of a connection.
type tcpSample struct {
	sent, resent uint32 // segments so far
	deliveryRate uint64 // in bytes a second
	roundTrip    time.Duration
}

// rateCap keeps a socket that has overflowed its link close to the rate that the link has delivered.
//
// BBR sends at almost three times that rate until it has had data to send for three round trips on end. A connection that carries
// other senders' packets may never have: each loss holds up their acknowledgements, so they pause, and the backlog overflows the link again.
type rateCap struct {
	round     tcpSample // as this round trip began
	roundEnds time.Time
	peak      uint64 // the highest delivery rate since the last cap ended
	ends      time.Time
}

// follow returns the cap in bytes a second, or 0 for none.
func (c *rateCap) follow(s tcpSample, now time.Time) uint64 {
	if !c.ends.IsZero() && now.After(c.ends) {
		c.peak, c.ends = 0, time.Time{}
	}
	c.peak = max(c.peak, s.deliveryRate)
	if lost := s.resent - c.round.resent; lost >= max(fewestLost, (s.sent-c.round.sent)/lostShare) {
		c.ends = now.Add(capTime)
	}
	if now.After(c.roundEnds) {
		c.round, c.roundEnds = s, now.Add(s.roundTrip)
	}
	if c.ends.IsZero() {
		return 0
	}
	return c.peak + c.peak/headroom
}
