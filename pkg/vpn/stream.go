package vpn

import (
	"context"
	"encoding/binary"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/path"
	"github.com/mudler/edgevpn/pkg/vpn/session"
)

const (
	lengthSize = 2
	// streamBacklog is how many bytes may wait for a stream. A little more is
	// allowed for small datagrams, so that a full stream still answers probes.
	streamBacklog = 1 << 20
	smallReserve  = 16 << 10
	// While totalBacklog bytes wait for all streams together, each has only streamShare.
	totalBacklog, streamShare = 64 << 20, 32 << 10
	// keptBuffers is how much room a stream holds on to when nothing waits.
	keptBuffers = 256 << 10
	// A stream's read buffer starts small, since most carry next to nothing.
	firstReadBuffer, fullReadBuffer = 1 << 10, 128 << 10
	// drainTime is how long a stream that was replaced may deliver what it holds.
	drainTime = 2 * time.Second
)

// stream is the libp2p stream of a handshake, as the path of last resort.
type stream struct {
	conn network.Stream
	key  *session.Key // that its handshake made; both ends keep the best key's stream
	wake chan struct{}
	stop context.CancelFunc // resets it

	backlog *atomic.Int64 // of all streams: what is queued or being written

	mu     sync.Mutex // guards the fields below
	queued []byte
	ended  bool
}

// runStream starts a stream whose first bytes out are greeting.
func (v *VPN) runStream(r *remote, conn network.Stream, key *session.Key, greeting []byte) *stream {
	ctx, stop := context.WithCancel(v.ctx)
	s := &stream{conn: conn, key: key, queued: greeting, wake: make(chan struct{}, 1), stop: stop, backlog: &v.backlog}
	s.backlog.Add(int64(len(greeting)))
	started := v.spawn(func() {
		var halves sync.WaitGroup
		halves.Go(func() { s.write(ctx) })
		halves.Go(func() {
			v.readStream(conn)
			stop()
		})
		<-ctx.Done()
		_ = conn.Reset()
		halves.Wait()
		v.tell(r, func(c *controller) { c.streamEnded(s) })
	})
	if !started {
		_ = conn.Reset()
	}
	return s
}

// enqueue never waits, and reports whether there was room.
func (s *stream) enqueue(datagram []byte) bool {
	limit := streamBacklog
	if s.backlog.Load() >= totalBacklog {
		limit = streamShare
	}
	if len(datagram) <= path.SafeSize {
		limit += smallReserve
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended || len(s.queued) > limit {
		return false
	}
	if len(s.queued) == 0 {
		wake.Up(s.wake)
	}
	s.queued = append(binary.BigEndian.AppendUint16(s.queued, uint16(len(datagram))), datagram...)
	s.backlog.Add(int64(lengthSize + len(datagram)))
	return true
}

// retire ends the stream once what is on its way has had time to arrive.
func (s *stream) retire() {
	if s.conn.SetDeadline(time.Now().Add(drainTime)) != nil {
		s.stop()
	}
}

func (s *stream) write(ctx context.Context) {
	defer s.end()
	var batch []byte
	for {
		s.mu.Lock()
		batch, s.queued = s.queued, batch[:0]
		if len(batch) == 0 && cap(batch)+cap(s.queued) > keptBuffers {
			batch, s.queued = nil, nil
		}
		s.mu.Unlock()
		if len(batch) > 0 {
			_, err := s.conn.Write(batch)
			if s.backlog.Add(-int64(len(batch))); err != nil {
				return
			}
			continue
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
			return
		}
	}
}

// end gives up what still waits.
func (s *stream) end() {
	s.stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backlog.Add(-int64(len(s.queued)))
	s.queued, s.ended = nil, true
}

// readStream delivers datagrams until the stream ends or stops making sense.
func (v *VPN) readStream(conn network.Stream) {
	buffer := make([]byte, 0, firstReadBuffer)
	for {
		n, err := conn.Read(buffer[len(buffer):cap(buffer)])
		buffer = buffer[:len(buffer)+n]
		rest, ok := v.receiveFrames(buffer)
		if err != nil || !ok {
			return
		}
		if len(buffer) == firstReadBuffer && cap(buffer) == firstReadBuffer {
			buffer = make([]byte, 0, fullReadBuffer)
		}
		buffer = append(buffer[:0], rest...)
	}
}

// receiveFrames delivers the whole datagrams in b, and returns what is left.
func (v *VPN) receiveFrames(b []byte) (rest []byte, ok bool) {
	in, _ := v.inbounds.Get().(*inbound)
	defer v.inbounds.Put(in)
	defer in.flush()
	in.arriveBy(path.OverStream())
	for len(b) >= lengthSize {
		end := lengthSize + int(binary.BigEndian.Uint16(b))
		if end > lengthSize+protocol.MaxDatagram {
			v.counters.add(dropMalformed, 1)
			return nil, false
		}
		if end > len(b) {
			break
		}
		in.open(b[lengthSize:end])
		b = b[end:]
	}
	return b, true
}
