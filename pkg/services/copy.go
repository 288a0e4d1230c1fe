package services

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
)

// Every read and write costs wake-ups, so a fast connection does better with large ones. A stalled one keeps its
// buffer, so only a few at a time get a large one.
const (
	smallBuffer     = 32 << 10
	largeBuffer     = 256 << 10
	maxLargeBuffers = 32
)

var (
	largeBuffers = sync.Pool{New: func() any { return new([largeBuffer]byte) }}
	largeInUse   atomic.Int32
)

// copyAll is io.Copy with a large buffer for as long as src has more waiting than a small one holds.
func copyAll(dst io.Writer, src io.Reader) error {
	small := make([]byte, smallBuffer)
	for {
		n, err := copyOnce(dst, src, small)
		if err == nil && n == smallBuffer {
			err = copyBurst(dst, src)
		}
		if err == io.EOF { //nolint:errorlint // only the bare one is a clean end
			return nil
		} else if err != nil {
			return err
		}
	}
}

// copyBurst copies through a large buffer, if there is one, until a read brings little.
func copyBurst(dst io.Writer, src io.Reader) error {
	defer largeInUse.Add(-1)
	if largeInUse.Add(1) > maxLargeBuffers {
		return nil
	}
	large, _ := largeBuffers.Get().(*[largeBuffer]byte)
	defer largeBuffers.Put(large)
	for {
		if n, err := copyOnce(dst, src, large[:]); err != nil || n < smallBuffer {
			return err
		}
	}
}

func copyOnce(dst io.Writer, src io.Reader, buffer []byte) (int, error) {
	n, err := src.Read(buffer)
	if n > 0 {
		if _, err := dst.Write(buffer[:n]); err != nil {
			return n, fmt.Errorf("pass on: %w", err)
		}
	}
	return n, err
}
