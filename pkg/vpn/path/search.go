package path

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// A search is an exchange of signals, each answered by the next. The first two
// say where their senders are, and both ends probe the other's own addresses.
//
// The rest punch holes: the ends take turns to send openers with each of
// protocol.PunchHops, and only then probe in earnest.
const (
	lastOpenerStep = 2 * len(protocol.PunchHops)
	lastStep       = lastOpenerStep + 2

	firstPause = time.Second
	// longestPause outlasts a NAT's memory of a punch that failed.
	longestPause = 35 * time.Second
	// hastyPause is the least time between two searches of ours.
	hastyPause = 200 * time.Millisecond
)

type search struct {
	theirs     protocol.Signal
	punching   bool // either end has a mapped endpoint
	last, next time.Time
	pause      time.Duration
	// signals bounds the datagrams that the peer can have us send to others.
	signals *rate.Limiter
}

func newSearch() search {
	return search{pause: firstPause, signals: rate.NewLimiter(rate.Limit(lastStep/2), 4*lastStep)}
}

// hasten brings the next search forward, since something has changed.
func (s *search) hasten(now time.Time) {
	s.next, s.pause = s.last.Add(hastyPause), firstPause
	if s.next.Before(now) {
		s.next = now
	}
}

// Moved tells that our own addresses or routes have changed.
func (f *Finder) Moved(now time.Time) {
	if f.current == nil {
		return
	}
	f.now = now
	f.Check(now)
	f.current.size.restart()
	for _, id := range f.relays {
		f.Try(Through(id), now)
	}
	f.search.hasten(now)
	f.searchIfDue()
}

// Remapped tells that a NAT has given us another endpoint.
func (f *Finder) Remapped(now time.Time) {
	f.Check(now)
	f.search.hasten(now)
}

// TheirRelays returns the relays that the peer has named.
func (f *Finder) TheirRelays() []protocol.Handle { return f.search.theirs.Relays }

func (f *Finder) searchIfDue() (next time.Time) {
	s := &f.search
	if f.now.Before(s.next) {
		return s.next
	}
	s.last, s.next, s.pause = f.now, f.now.Add(s.pause), min(2*s.pause, longestPause)
	ours := f.wire.OwnSignal()
	f.wire.Signal(f.current.way, ours)
	// Unless the current way has just answered, it may be the very thing that broke.
	if f.current.asked.IsZero() && f.current.due.After(f.now) {
		return s.next
	}
	for _, id := range f.relays {
		if way := Through(id); way != f.current.way {
			f.wire.Signal(way, ours)
		}
	}
	return s.next
}

// Signalled takes a signal, whose endpoints are fit to be probed, and answers
// by the way that it came.
func (f *Finder) Signalled(signal protocol.Signal, by Way, now time.Time) {
	s := &f.search
	if f.current == nil || int(signal.Step) > lastStep || !s.signals.AllowN(now, 1) {
		return
	}
	f.now = now
	var answer protocol.Signal
	if signal.Step <= 1 {
		ours := f.wire.OwnSignal()
		s.theirs, s.punching = signal, len(signal.Mapped)+len(ours.Mapped) > 0
		for _, endpoint := range signal.Local {
			f.Try(To(endpoint), now)
		}
		if signal.Step == 0 {
			answer = ours
			s.last, s.next = now, now.Add(max(s.next.Sub(now), firstPause))
			f.Check(now)
		}
	}
	step := int(signal.Step) + 1
	if step > lastStep || step > 1 && !s.punching {
		return
	}
	for _, endpoint := range s.theirs.Mapped {
		if step <= lastOpenerStep {
			f.wire.Opener(endpoint, protocol.PunchHops[(step-1)/2])
		} else {
			f.Try(To(endpoint), now)
		}
	}
	if step < lastStep {
		answer.Step = uint8(step)
		f.wire.Signal(by, answer)
	}
}
