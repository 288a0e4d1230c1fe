package services

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// Every read and write costs wake-ups, so a fast connection does better in bursts, through a large buffer or one of
// the kernel's pipes. A stalled connection keeps those, so only a few of a node's may have one at a time.
const (
	smallBuffer = 32 << 10
	largeBuffer = 256 << 10
	maxBursts   = 32
	// bufferedBurst is how many large buffers a burst copies before it looks for a lane again.
	bufferedBurst = 64
	// kernelBurst is how long the kernel copies. It would wait for ever on an idle socket, and at TCP's urgent data,
	// which only a read steps over.
	kernelBurst = 100 * time.Millisecond
)

var largeBuffers = sync.Pool{New: func() any { return new([largeBuffer]byte) }}

// burstsOf returns the count of bursts of the node that d belongs to, or nil.
func burstsOf(d Duplex) *atomic.Int32 {
	switch d := d.(type) {
	case *Conn:
		return &d.budget.bursts
	case *moving:
		return &d.budget.bursts
	case interface{ Bursts() *atomic.Int32 }: // of the userspace stack
		return d.Bursts()
	}
	return nil
}

// copyAll is io.Copy, with a burst whenever src has more waiting than a small buffer holds.
func (d *direction) copyAll() error {
	small := make([]byte, smallBuffer)
	for {
		n, err := d.copyOnce(small)
		if err == nil && n == smallBuffer && d.bursts != nil {
			err = d.copyBurst()
		}
		if err == io.EOF { //nolint:errorlint // only the bare one is a clean end
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (d *direction) copyBurst() error {
	defer d.bursts.Add(-1)
	if d.bursts.Add(1) > maxBursts {
		return nil
	}
	if moved, err := d.copyInKernel(); moved {
		return err
	}
	large, _ := largeBuffers.Get().(*[largeBuffer]byte)
	defer largeBuffers.Put(large)
	for range bufferedBurst {
		if n, err := d.copyOnce(large[:]); err != nil || n < smallBuffer {
			return err
		}
	}
	return nil
}

func (d *direction) copyOnce(buffer []byte) (int, error) {
	n, err := d.src.Read(buffer)
	if n > 0 {
		failure := d.write(func() error {
			_, err := d.dst.Write(buffer[:n])
			return err
		})
		if d.abortAt.Store(int64(time.Since(d.start) + abortDelay)); failure != nil {
			return n, failure
		}
	}
	return n, err
}

// copyInKernel copies a burst between a socket and a lane, and reports whether that is what they are.
func (d *direction) copyInKernel() (bool, error) {
	to, _ := d.dst.(*net.TCPConn)
	from, _ := d.src.(*net.TCPConn)
	var count *int64
	if m, ok := d.dst.(*moving); ok {
		to, count = m.writingLane(), &m.sent
	} else if m, ok := d.src.(*moving); ok && m.in != nil {
		from, count = m.in.TCPConn, &m.received
	}
	if to == nil || from == nil || count == nil {
		return false, nil
	}
	d.untimed.Store(true)
	// The kernel reads only when it has written all, so a read that times out loses nothing. A write would.
	if err := errors.Join(from.SetReadDeadline(time.Now().Add(kernelBurst)), to.SetWriteDeadline(time.Time{})); err != nil {
		return true, err
	}
	return true, d.write(func() error {
		n, err := to.ReadFrom(from) // the next Read meets an end again
		if *count += n; err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		return from.SetReadDeadline(time.Time{})
	})
}
