package services

import (
	"cmp"
	"context"
	"fmt"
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
// passed on as such; a failure of either, or the end of ctx, aborts both. Neither may have a deadline.
//
// A Conn from Reach or DialTarget that carries much moves to TCP through the tunnel, where it can.
func Splice(ctx context.Context, a, b Duplex) {
	a, doneA := mayMove(ctx, a)
	defer doneA()
	b, doneB := mayMove(ctx, b)
	defer doneB()
	s := &splice{start: time.Now(), bursts: cmp.Or(burstsOf(a), burstsOf(b)), abort: sync.OnceFunc(func() { Abort(a); Abort(b) })}
	defer context.AfterFunc(ctx, s.abort)()
	var other sync.WaitGroup
	toA, toB := &direction{s, a, b, make(chan struct{}, 1)}, &direction{s, b, a, make(chan struct{}, 1)}
	other.Go(func() { toA.pass(ctx, toB) })
	toB.pass(ctx, toA)
	other.Wait()
	_, _ = a.Close(), b.Close()
}

type splice struct {
	start   time.Time
	bursts  *atomic.Int32 // those of the node; nil if neither end is a node's
	abort   func()
	abortAt atomic.Int64 // the earliest moment for an abort, as time since start
	untimed atomic.Bool  // the kernel has copied too, at times that abortAt does not show
	failed  atomic.Bool
}

// direction is one half of a splice.
type direction struct {
	*splice
	dst, src Duplex
	writing  chan struct{} // full from before a write until failed shows its outcome
}

// pass copies until the end, and passes that on.
func (d *direction) pass(ctx context.Context, back *direction) {
	if d.copyAll() == nil && d.endedCleanly(back) && d.dst.CloseWrite() == nil {
		return
	}
	d.failed.Store(true)
	delay := time.Duration(d.abortAt.Load()) - time.Since(d.start)
	if d.untimed.Load() {
		delay = abortDelay
	}
	wake.Sleep(ctx, delay)
	d.abort()
}

// endedCleanly reports whether the end that was read can be believed. A socket reports a reset once, so if a write
// gets it, a read sees a clean end. Such a write returns at once, while one that waits for room proves nothing.
func (d *direction) endedCleanly(back *direction) bool {
	switch d.src.(type) {
	case *Conn, *moving:
	default:
		select {
		case back.writing <- struct{}{}:
			<-back.writing
		case <-time.After(abortDelay):
		}
	}
	return !d.failed.Load()
}

// write runs f, which writes to dst.
func (d *direction) write(f func() error) error {
	d.writing <- struct{}{}
	defer func() { <-d.writing }()
	if err := f(); err != nil {
		d.failed.Store(true)
		return fmt.Errorf("pass on: %w", err)
	}
	return nil
}
