package services

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mudler/edgevpn/internal/wake"
)

// abortDelay is how long an abort stays behind the last bytes that were passed on. An abort discards what its receiver
// has not read, and servers often say why they hang up, as with HTTP's 413, just before they do.
const abortDelay = 250 * time.Millisecond

// Duplex is a connection whose directions end separately, such as a *Conn or a *net.TCPConn.
type Duplex interface {
	net.Conn
	CloseWrite() error
}

// Abort closes d so that its other end sees a failure, not an orderly end.
func Abort(d io.Closer) {
	switch d := d.(type) {
	case interface{ Abort() }:
		d.Abort()
		return
	case interface{ SetLinger(sec int) error }:
		_ = d.SetLinger(0) // fails only if d is closed already
	}
	_ = d.Close()
}

// Splice copies between a and b until both directions have ended, and closes them. The end of one direction is
// passed on as such; a failure of either, or the end of ctx, aborts both.
//
// A Conn from Reach or DialTarget that carries much moves to TCP through the tunnel, where it can.
func Splice(ctx context.Context, a, b Duplex) {
	a, doneA := mayMove(ctx, a)
	defer doneA()
	b, doneB := mayMove(ctx, b)
	defer doneB()
	s := &splice{start: time.Now(), abort: sync.OnceFunc(func() { Abort(a); Abort(b) })}
	defer context.AfterFunc(ctx, s.abort)()
	var other sync.WaitGroup
	other.Go(func() { s.pass(ctx, a, b) })
	s.pass(ctx, b, a)
	other.Wait()
	_, _ = a.Close(), b.Close()
}

type splice struct {
	start   time.Time
	abort   func()
	abortAt atomic.Int64 // the earliest moment for an abort, as time since start
	untimed atomic.Bool  // the kernel has copied too, at times that abortAt does not show
	failed  atomic.Bool
}

// pass copies one direction.
func (s *splice) pass(ctx context.Context, dst, src Duplex) {
	err := s.copyAll(dst, src)
	// A socket reports a reset once. If the other direction's write got it, this one's read saw a clean end.
	if err == nil && !s.failed.Load() && dst.CloseWrite() == nil {
		return
	}
	s.failed.Store(true)
	delay := time.Duration(s.abortAt.Load()) - time.Since(s.start)
	if s.untimed.Load() {
		delay = abortDelay
	}
	wake.Sleep(ctx, delay)
	s.abort()
}
