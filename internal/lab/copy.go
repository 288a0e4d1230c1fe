package lab

import (
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// Endless is the size of a copy that goes on until Transfer.Finish.
const Endless = math.MaxInt64

// CopyStats describes a copy that arrived intact.
type CopyStats struct {
	Bytes      int64
	Elapsed    time.Duration
	LongestGap time.Duration // the longest time in which nothing arrived
}

// BitsPerSecond returns the mean rate.
func (s CopyStats) BitsPerSecond() float64 { return float64(s.Bytes) * 8 / s.Elapsed.Seconds() }

// Copy sends size random bytes over TCP to an address of another host. It
// fails the test if the checksums differ or nothing moves for Patience.
func (h *Host) Copy(to *Host, addr netip.Addr, size int64) CopyStats {
	h.lab.t.Helper()
	return h.StartCopy(to, addr, size).Wait()
}

// Transfer is a copy in the background.
type Transfer struct {
	lab      *Lab
	what     string
	silence  time.Duration // after which it gives up
	finish   atomic.Bool
	received atomic.Int64
	ends     sync.WaitGroup

	// These are set by the time that ends is done.
	sent                int64
	sentSum, arrivedSum uint32
	sendErr, receiveErr error
	stats               CopyStats
}

// StartCopy is Copy that returns as soon as the connection stands.
func (h *Host) StartCopy(to *Host, addr netip.Addr, size int64) *Transfer {
	l := h.lab
	l.t.Helper()
	c := &Transfer{lab: l, what: fmt.Sprintf("copy from %s to %s at %v", h.Name, to.Name, addr), silence: Patience}
	if size == Endless { // it is there to outlast outages, which TCP's back-off can double, and WaitBytes judges it
		c.silence = 4 * Patience
	}
	l.t.Cleanup(c.ends.Wait) // runs after the sockets below are closed

	listener := to.Listen("tcp", netip.AddrPortFrom(addr, 0).String())
	out := h.Dial("tcp", listener.Addr().String())
	giveUp := time.AfterFunc(Patience, func() { _ = listener.Close() })
	in, err := listener.Accept()
	giveUp.Stop()
	l.must(c.what, err)
	l.t.Cleanup(func() { _ = in.Close() })

	c.ends.Go(func() { c.sendErr = errors.Join(c.send(out, size), out.Close()) })
	c.ends.Go(func() { c.receiveErr = errors.Join(c.receive(in), in.Close()) })
	return c
}

func (c *Transfer) send(conn net.Conn, size int64) error {
	// A prime length, so that no misplaced packet can hold the right bytes.
	block := make([]byte, 262139)
	rand.Read(block)
	for c.sent < size && !c.finish.Load() {
		chunk := block[:min(int64(len(block)), size-c.sent)]
		if err := conn.SetWriteDeadline(time.Now().Add(c.silence)); err != nil {
			return err
		}
		if _, err := conn.Write(chunk); err != nil {
			return err
		}
		c.sent += int64(len(chunk))
		c.sentSum = crc32.Update(c.sentSum, crc32.IEEETable, chunk)
	}
	return nil
}

func (c *Transfer) receive(conn net.Conn) error {
	start := time.Now()
	gaps := gapMeter{last: start}
	buf := make([]byte, 256<<10)
	for {
		if err := conn.SetReadDeadline(time.Now().Add(c.silence)); err != nil {
			return err
		}
		n, err := conn.Read(buf)
		gaps.progress()
		c.arrivedSum = crc32.Update(c.arrivedSum, crc32.IEEETable, buf[:n])
		c.stats = CopyStats{Bytes: c.received.Add(int64(n)), Elapsed: time.Since(start), LongestGap: gaps.longest}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// Received returns the bytes that have arrived so far.
func (c *Transfer) Received() int64 { return c.received.Load() }

// WaitBytes waits until n further bytes have arrived, and returns how long
// that took. Bytes that were already on their way count.
func (c *Transfer) WaitBytes(n int64, within time.Duration) time.Duration {
	c.lab.t.Helper()
	want := c.Received() + n
	return c.lab.Wait(fmt.Sprint(n, " more bytes of the ", c.what), within, func() bool { return c.Received() >= want })
}

// Finish makes the sender stop where it is, and then waits as Wait does.
func (c *Transfer) Finish() CopyStats {
	c.lab.t.Helper()
	c.finish.Store(true)
	return c.Wait()
}

// Wait waits for the end of the copy, and checks it.
func (c *Transfer) Wait() CopyStats {
	c.lab.t.Helper()
	c.ends.Wait()
	if err := errors.Join(c.sendErr, c.receiveErr); err != nil {
		c.lab.t.Fatalf("%s failed after %d bytes: %v", c.what, c.stats.Bytes, err)
	}
	if c.sent != c.stats.Bytes || c.sentSum != c.arrivedSum {
		c.lab.t.Fatalf("%s: sent %d bytes with checksum %08x, received %d with %08x",
			c.what, c.sent, c.sentSum, c.stats.Bytes, c.arrivedSum)
	}
	return c.stats
}
