package bench

import (
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

// A byte is copied into the kernel and out again on each of its three legs:
// program to tunnel, tunnel to tunnel, and tunnel to program.
const legs = 3

// superPacket is the most that the kernel hands over at once, and that a pipe holds.
const superPacket = 64 << 10

// describeLimit says what one stream could carry on this machine, with both
// ends on it, if only the cipher and the kernel's copies cost anything and no
// core were ever idle. It sets a measured rate, in Gbit/s, against that.
func describeLimit(tb testing.TB, rate float64) string {
	sealing, copying := secondsPerGigabyte(tb, mtu, sealAndOpen), legs*secondsPerGigabyte(tb, superPacket, copyInAndOut)
	limit := 8 * float64(runtime.NumCPU()) / (sealing + copying)
	return fmt.Sprintf("Sealing and opening with AES-GCM cost %s CPU s/GB, and the kernel's %d copies %s. "+
		"That limits %d cores to %s Gbit/s, of which one stream reaches %.0f%%.",
		figure(sealing), 2*legs, figure(copying), runtime.NumCPU(), figure(limit), 100*rate/limit)
}

// secondsPerGigabyte times steps that handle size bytes each. All cores run
// them at once, since virtual ones often share their hardware. The best of
// several short rounds counts, since a limit is wanted.
func secondsPerGigabyte(tb testing.TB, size int, newStep func(testing.TB) func() error) float64 {
	const rounds, roundBytes = 8, 50_000_000
	count, best := roundBytes/size, time.Hour
	for range rounds {
		var cores errgroup.Group
		start := time.Now()
		for range runtime.NumCPU() {
			step := newStep(tb)
			cores.Go(func() (err error) {
				for i := 0; i < count && err == nil; i++ {
					err = step()
				}
				return err
			})
		}
		check(tb, cores.Wait())
		best = min(best, time.Since(start))
	}
	return best.Seconds() * 1e9 / float64(count*size)
}

func sealAndOpen(tb testing.TB) func() error {
	block, err := aes.NewCipher(make([]byte, 32))
	check(tb, err)
	gcm, err := cipher.NewGCM(block)
	check(tb, err)
	nonce, data := make([]byte, gcm.NonceSize()), make([]byte, mtu, mtu+gcm.Overhead())
	return func() error {
		_, err := gcm.Open(data[:0], nonce, gcm.Seal(data[:0], nonce, data, nil), nil)
		return err
	}
}

// copyInAndOut passes a super-packet through a pipe.
func copyInAndOut(tb testing.TB) func() error {
	out, in, err := os.Pipe()
	check(tb, err)
	tb.Cleanup(func() { check(tb, errors.Join(in.Close(), out.Close())) })
	data := make([]byte, superPacket)
	return func() error {
		if _, err := in.Write(data); err != nil {
			return err
		}
		_, err := io.ReadFull(out, data)
		return err
	}
}
