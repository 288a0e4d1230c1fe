package services

import (
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Every read and write costs wake-ups, so a fast connection does better in bursts, through a large buffer or one of
// the kernel's pipes. A stalled connection keeps those, so only a few at a time may have one.
const (
	smallBuffer = 32 << 10
	largeBuffer = 256 << 10
	kernelBurst = 16 << 20
	maxBursts   = 32
)

var (
	largeBuffers = sync.Pool{New: func() any { return new([largeBuffer]byte) }}
	bursts       atomic.Int32
)

// copyAll is io.Copy, with a burst whenever src has more waiting than a small buffer holds.
func (s *splice) copyAll(dst, src Duplex) error {
	small := make([]byte, smallBuffer)
	for {
		n, err := s.copyOnce(dst, src, small)
		if err == nil && n == smallBuffer {
			err = s.copyBurst(dst, src)
		}
		if err == io.EOF { //nolint:errorlint // only the bare one is a clean end
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (s *splice) copyBurst(dst, src Duplex) error {
	defer bursts.Add(-1)
	if bursts.Add(1) > maxBursts {
		return nil
	}
	if moved, err := s.copyInKernel(dst, src); moved {
		return err
	}
	large, _ := largeBuffers.Get().(*[largeBuffer]byte)
	defer largeBuffers.Put(large)
	for range kernelBurst / largeBuffer { // by then there may be a lane
		if n, err := s.copyOnce(dst, src, large[:]); err != nil || n < smallBuffer {
			return err
		}
	}
	return nil
}

func (s *splice) copyOnce(dst io.Writer, src io.Reader, buffer []byte) (int, error) {
	n, err := src.Read(buffer)
	if n > 0 {
		_, failure := dst.Write(buffer[:n])
		if s.abortAt.Store(int64(time.Since(s.start) + abortDelay)); failure != nil {
			return n, fmt.Errorf("pass on: %w", failure)
		}
	}
	return n, err
}

// copyInKernel copies a burst between a socket and a lane, and reports whether that is what they are.
func (s *splice) copyInKernel(dst, src Duplex) (bool, error) {
	to, _ := dst.(*net.TCPConn)
	from, _ := src.(*net.TCPConn)
	var count *int64
	if m, ok := dst.(*moving); ok {
		to, count = m.writingLane(), &m.sent
	} else if m, ok := src.(*moving); ok && m.in != nil {
		from, count = m.in.TCPConn, &m.received
	}
	if to == nil || from == nil || count == nil {
		return false, nil
	}
	s.untimed.Store(true)
	n, err := to.ReadFrom(&io.LimitedReader{R: from, N: kernelBurst}) // the next Read meets an end again
	*count += n
	return true, err
}
