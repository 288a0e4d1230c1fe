package udp

import (
	"net/netip"
	"sync"
	"time"

	"github.com/mudler/edgevpn/internal/platform"
)

// The system is asked again how to answer after answerLife, or when maxAnswers are remembered.
const (
	answerLife = 2 * time.Second
	maxAnswers = 4096
)

// Local is this host's end of a datagram.
type Local = platform.Local

type question struct {
	arrival Local
	remote  netip.Addr
}

// answers remembers what platform.AnswerFrom has said.
type answers struct {
	mu    sync.Mutex
	since time.Time
	from  map[question]Local
}

// AnswerFrom returns the Local of trains that answer one which came from remote to
// arrival. It names no address, and so costs a train nothing, where the host would choose right.
func (s *Socket) AnswerFrom(arrival Local, remote netip.Addr) Local {
	if !arrival.Addr.IsValid() {
		return Local{Port: arrival.Port}
	}
	a, q := &s.answers, question{arrival, remote}
	a.mu.Lock()
	if time.Since(a.since) > answerLife || len(a.from) >= maxAnswers {
		a.since, a.from = time.Now(), map[question]Local{}
	}
	from, known := a.from[q]
	a.mu.Unlock()
	if !known {
		from = platform.AnswerFrom(arrival, remote, s.marked)
		a.mu.Lock()
		a.from[q] = from
		a.mu.Unlock()
	}
	from.Port = arrival.Port
	return from
}
