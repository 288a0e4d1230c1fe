package bench

import (
	"crypto/aes"
	"crypto/cipher"
	"fmt"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A byte is copied into the kernel and out again on each of its three legs:
// program to tunnel, tunnel to tunnel, and tunnel to program.
const legs = 3

// describeLimit says what one stream could carry on this machine, with both
// ends on it, if only the cipher and the kernel's copies cost anything and no
// core were ever idle. It sets a measured rate, in Gbit/s, against that.
func describeLimit(tb testing.TB, rate float64) string {
	sealing, copying := cipherCost(tb), legs*copyCost(tb)
	limit := 8 * float64(runtime.NumCPU()) / (sealing + copying)
	return fmt.Sprintf("Sealing and opening with AES-GCM cost %s CPU s/GB, and the kernel's %d copies %s. "+
		"That limits %d cores to %s Gbit/s, of which one stream reaches %.0f%%.",
		figure(sealing), 2*legs, figure(copying), runtime.NumCPU(), figure(limit), 100*rate/limit)
}

// secondsPerGigabyte times a step that handles size bytes. It takes the best
// of several short rounds, since a limit is wanted.
func secondsPerGigabyte(size int, step func()) float64 {
	const rounds, roundBytes = 10, 20e6
	steps, best := int(roundBytes)/size, time.Hour
	for range rounds {
		start := time.Now()
		for range steps {
			step()
		}
		best = min(best, time.Since(start))
	}
	return best.Seconds() * 1e9 / float64(steps*size)
}

func cipherCost(tb testing.TB) float64 {
	block, err := aes.NewCipher(make([]byte, 32))
	check(tb, err)
	gcm, err := cipher.NewGCM(block)
	check(tb, err)
	nonce, data := make([]byte, gcm.NonceSize()), make([]byte, mtu, mtu+gcm.Overhead())
	return secondsPerGigabyte(mtu, func() {
		if _, err := gcm.Open(data[:0], nonce, gcm.Seal(data[:0], nonce, data, nil), nil); err != nil {
			tb.Fatal(err)
		}
	})
}

// copyCost passes super-packets through a pipe: one copy in, and one out.
func copyCost(tb testing.TB) float64 {
	var pipe [2]int
	check(tb, unix.Pipe2(pipe[:], unix.O_NONBLOCK|unix.O_CLOEXEC))
	defer unix.Close(pipe[0])
	defer unix.Close(pipe[1])
	data := make([]byte, 64<<10)
	return secondsPerGigabyte(len(data), func() {
		_, _ = unix.Write(pipe[1], data) // a failure shows in the read
		if n, err := unix.Read(pipe[0], data); n != len(data) {
			tb.Fatalf("%d of %d bytes came through a pipe: %v", n, len(data), err)
		}
	})
}
