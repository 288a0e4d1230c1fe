//go:build soak

package soak

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// A stream carries one block at each interval: about 250 kbit/s.
const (
	blockSize     = 64 << 10
	blockInterval = 2 * time.Second
	// longestStall allows for faults in a row at both ends, and for TCP's pauses after them.
	longestStall = 5 * time.Minute
)

// stream is one TCP connection through the tunnel that lasts for the whole run.
// Both ends derive its bytes from one seed, and the receiver compares every one.
type stream struct {
	name     string
	seed     [32]byte
	received atomic.Int64
	failure  chan error
}

func (n *network) startStream(from, to *member) {
	s := &stream{name: from.Host.Name + " to " + to.Host.Name, failure: make(chan error, 2)}
	copy(s.seed[:], s.name)
	address := to.IPv4()
	if len(n.streams)%2 == 1 {
		address = to.IPv6()
	}
	from.Host.WaitPing(address, patience)

	var ends sync.WaitGroup
	n.t.Cleanup(ends.Wait) // runs after the sockets are closed
	listener := to.Host.Listen("tcp", netip.AddrPortFrom(address, 0).String())
	out := from.Host.Dial("tcp", listener.Addr().String())
	in, err := listener.Accept()
	n.must(err)
	n.t.Cleanup(func() { _ = in.Close() })
	ends.Go(func() { s.failure <- s.send(out) })
	ends.Go(func() { s.failure <- s.receive(in) })
	n.streams = append(n.streams, s)
}

func (s *stream) send(conn net.Conn) error {
	source := rand.NewChaCha8(s.seed)
	block := make([]byte, blockSize)
	for pace := time.Tick(blockInterval); ; <-pace {
		_, _ = source.Read(block) // never fails
		if _, err := conn.Write(block); err != nil {
			return err
		}
	}
}

func (s *stream) receive(conn net.Conn) error {
	source := rand.NewChaCha8(s.seed)
	got, want := make([]byte, blockSize), make([]byte, blockSize)
	for {
		if err := conn.SetReadDeadline(time.Now().Add(longestStall)); err != nil {
			return err
		}
		if _, err := io.ReadFull(conn, got); err != nil {
			return err
		}
		if _, _ = source.Read(want); !bytes.Equal(got, want) {
			return fmt.Errorf("block %d is corrupted", s.received.Load()/blockSize)
		}
		s.received.Add(blockSize)
	}
}

func (n *network) checkStreams() {
	for _, s := range n.streams {
		select {
		case err := <-s.failure:
			n.t.Fatalf("the stream from %s failed after %d bytes: %v", s.name, s.received.Load(), err)
		default:
		}
	}
}

// finishStreams waits until each stream has moved once more, and returns the bytes of all.
func (n *network) finishStreams() (total int64) {
	for _, s := range n.streams {
		before := s.received.Load()
		n.Wait("more of the stream from "+s.name, longestStall, func() bool {
			n.checkStreams()
			return s.received.Load() > before
		})
		total += s.received.Load()
	}
	return total
}
