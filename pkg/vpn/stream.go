package vpn

import (
	"context"
	"encoding/binary"
	"sync"
	"time"

	pool "github.com/libp2p/go-buffer-pool"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/node/transport"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/path"
	"github.com/mudler/edgevpn/pkg/vpn/session"
)

const (
	lengthSize = 2
	maxFrame   = protocol.MaxDatagram + protocol.RelayOverhead
	// A write takes about writeTime, within these sizes, since nothing overtakes what has left
	// the queue. The largest, with one more datagram, still fits a message of Noise.
	writeTime                   = 2 * time.Millisecond
	smallestWrite, largestWrite = 2 << 10, 54 << 10
	// A stream's read buffer starts small, since most carry next to nothing.
	firstReadBuffer, fullReadBuffer = 1 << 10, 128 << 10
	// drainTime is how long a stream that was replaced may deliver what it holds.
	drainTime = 2 * time.Second
)

// stream is the libp2p stream of a handshake, as the path of last resort.
type stream struct {
	conn  network.Stream
	relay peer.ID      // whose circuit it crosses, if any
	key   *session.Key // that its handshake made; both ends keep the best key's stream
	queue *queue
	stop  context.CancelFunc // resets it
}

// runStream starts a stream whose first bytes out are greeting.
func (v *VPN) runStream(r *remote, conn network.Stream, key *session.Key, greeting []byte) *stream {
	ctx, stop := context.WithCancel(v.ctx)
	s := &stream{conn: conn, key: key, queue: newQueue(&v.backlog, &v.counters), stop: stop}
	s.relay, _ = transport.RelayOf(conn.Conn().RemoteMultiaddr())
	started := v.spawn(func() {
		var halves sync.WaitGroup
		halves.Go(func() { s.write(ctx, greeting) })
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

// retire ends the stream once what is on its way has had time to arrive.
func (s *stream) retire() {
	if s.conn.SetDeadline(time.Now().Add(drainTime)) != nil {
		s.stop()
	}
}

func (s *stream) write(ctx context.Context, greeting []byte) {
	defer s.queue.close()
	defer s.stop()
	if err := s.send(greeting); err != nil {
		return
	}
	for size := smallestWrite; wake.Wait(ctx, s.queue.filled); {
		for more := true; more; {
			start := time.Now()
			batch := s.queue.take(pool.Get(size + lengthSize + maxFrame)[:0], size, start)
			err := s.send(batch)
			if pool.Put(batch); err != nil {
				return
			}
			more = len(batch) >= size
			if time.Since(start) > writeTime {
				size = max(size*3/4, smallestWrite)
			} else if more {
				size = min(size*3/2, largestWrite)
			}
		}
	}
}

func (s *stream) send(b []byte) (err error) {
	if len(b) > 0 { // the link's watchdog expects an answer to any write
		_, err = s.conn.Write(b)
	}
	return err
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
	defer in.openEnclosed()
	in.arriveBy(path.OverStream())
	packed := b[:0] // without their lengths between them, envelopes can leave in trains
	for len(b) >= lengthSize {
		end := lengthSize + int(binary.BigEndian.Uint16(b))
		if end > lengthSize+maxFrame {
			v.counters.add(dropMalformed, 1)
			return nil, false
		}
		if end > len(b) {
			break
		}
		packed = append(packed[len(packed):], b[lengthSize:end]...)
		in.open(packed)
		b = b[end:]
	}
	return b, true
}
