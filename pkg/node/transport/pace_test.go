package transport

import (
	"testing"
	"time"
)

func TestOnlyAnOverflowCapsTheRateAndOnlyForAWhile(t *testing.T) {
	const roundTrip, rounds = 100 * time.Millisecond, int(capTime / (100 * time.Millisecond))
	var c rateCap
	s, now := tcpSample{roundTrip: roundTrip - time.Millisecond}, time.Unix(1e9, 0)
	for _, step := range []struct {
		what           string
		rounds         int
		sent, resent   uint32 // in each round
		delivery, want uint64
	}{
		{"no loss", 5, 10_000, 0, 800, 0},
		{"1% loss", 5, 10_000, 100, 800, 0},
		{"a few losses of few segments", 5, 20, 5, 800, 0},
		{"an overflow", 1, 10_000, 1000, 400, 900},
		{"a faster link", rounds / 2, 10_000, 0, 1600, 1800},
		{"a pause", rounds / 2, 1, 0, 8, 1800},
		{"the time is up", 1, 1, 0, 8, 0},
		{"an overflow of a slower link", 1, 100, 20, 80, 90},
	} {
		for range step.rounds {
			s.sent, s.resent, s.deliveryRate, now = s.sent+step.sent, s.resent+step.resent, step.delivery, now.Add(roundTrip)
			if got := c.follow(s, now); got != step.want {
				t.Fatalf("%s: the cap is %d, want %d", step.what, got, step.want)
			}
		}
	}
}
