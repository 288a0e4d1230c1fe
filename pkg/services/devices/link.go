package devices

import (
	"encoding/binary"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.zx2c4.com/wireguard/conn"
	wg "golang.zx2c4.com/wireguard/device"
	wgtun "golang.zx2c4.com/wireguard/tun"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/vpn"
	"github.com/mudler/edgevpn/pkg/vpn/packet"
	"github.com/mudler/edgevpn/pkg/vpn/tun"
)

const (
	// maxQueued is how many bytes may wait for wireguard-go.
	maxQueued = 2 << 20
	// maxInside is how many packets wireguard-go may hold in each direction. Each takes
	// 64 KB there, and its own queues would take 131,072 from whoever sends faster than it works.
	maxInside = 512
	// lostAfter is the pause after which the packets that have not come out count as dropped.
	lostAfter = 50 * time.Millisecond
	// minIndexes is how many handshakes are remembered. MaxDevices that are all called in vain cause 9,000 in the life of a key.
	minIndexes = 1 << 14
)

// link is the interface that wireguard-go reads and writes.
type link struct {
	queue  queue
	unread []byte // what Read has taken from the queue
	sinks  sync.Pool
	divert func(p *packet.Packet, first bool) bool

	arriving, leaving window
	indexes           keyIndexes

	events chan wgtun.Event
	close  sync.Once
}

// newLink gives the devices' packets to the sinks, but for those that divert takes.
func newLink(newSink func() tun.Sink, divert func(p *packet.Packet, first bool) bool) *link {
	l := &link{divert: divert, events: make(chan wgtun.Event)}
	l.queue.ready, l.arriving.freed, l.leaving.freed = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)
	l.sinks.New = func() any { return newSink() }
	return l
}

// Read gives wireguard-go the packets for the devices.
func (l *link) Read(buffers [][]byte, sizes []int, offset int) (n int, err error) {
	l.leaving.wait()
	for len(l.unread) == 0 {
		if l.unread = l.queue.take(); len(l.unread) == 0 {
			select {
			case <-l.queue.ready:
			case <-l.events:
				return 0, os.ErrClosed
			}
		}
	}
	for ; n < len(buffers) && len(l.unread) > 0; n++ {
		end := 2 + int(binary.BigEndian.Uint16(l.unread))
		sizes[n], l.unread = copy(buffers[n][offset:], l.unread[2:end]), l.unread[end:]
	}
	l.leaving.add(n)
	return n, nil
}

// Write takes packets of one device, whose source address wireguard-go has checked.
func (l *link) Write(buffers [][]byte, offset int) (int, error) {
	sink, _ := l.sinks.Get().(tun.Sink)
	var p packet.Packet
	for i, b := range buffers {
		if !p.Parse(b[offset:]) {
			sink.Unreadable()
		} else if !l.divert(&p, i == 0) {
			sink.Packet(&p)
		}
	}
	sink.Flush()
	l.sinks.Put(sink)
	l.arriving.remove(len(buffers))
	return len(buffers), nil
}

func (*link) File() *os.File               { return nil }
func (*link) Name() (string, error)        { return "devices", nil }
func (*link) MTU() (int, error)            { return vpn.DefaultMTU, nil } // it only bounds the padding
func (*link) BatchSize() int               { return 1 }                   // the socket's is used if that is larger
func (l *link) Events() <-chan wgtun.Event { return l.events }

func (l *link) Close() error {
	l.close.Do(func() { close(l.events) })
	return nil
}

// queue holds packets for one reader, each after its length.
type queue struct {
	mu             sync.Mutex
	waiting, taken []byte
	unflushed      atomic.Bool
	ready          chan struct{}
}

func (q *queue) add(data []byte) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(data) > math.MaxUint16 || len(q.waiting)+len(data) > maxQueued {
		return false
	}
	q.waiting = append(binary.BigEndian.AppendUint16(q.waiting, uint16(len(data))), data...)
	if !q.unflushed.Load() {
		q.unflushed.Store(true)
	}
	return true
}

func (q *queue) flush() {
	if q.unflushed.Load() && q.unflushed.Swap(false) {
		wake.Up(q.ready)
	}
}

// take returns all that waits, which is valid until the next call.
func (q *queue) take() []byte {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting, q.taken = q.taken[:0], q.waiting
	return q.taken
}

// window counts the packets inside wireguard-go in one direction.
type window struct {
	mu     sync.Mutex
	inside int
	moved  time.Time // when one last came out, or went into an empty window
	freed  chan struct{}
}

func (w *window) add(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now := time.Now(); w.inside == 0 || now.Sub(w.moved) >= lostAfter {
		w.inside, w.moved = 0, now
	}
	w.inside += n
}

func (w *window) remove(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.inside >= maxInside {
		wake.Up(w.freed)
	}
	w.inside, w.moved = max(w.inside-n, 0), time.Now()
}

// wait returns once there is room.
func (w *window) wait() {
	for {
		w.mu.Lock()
		full, patience := w.inside >= maxInside, lostAfter-time.Since(w.moved)
		w.mu.Unlock()
		if !full || patience <= 0 {
			return
		}
		select {
		case <-w.freed:
		case <-time.After(patience):
		}
	}
}

// keyIndexes holds the numbers that this end has given its keys in handshakes. wireguard-go drops
// a packet with any other at once. If such packets filled the window, a stranger could keep it shut.
type keyIndexes struct {
	mu            sync.Mutex
	recent, older map[uint32]bool
}

// indexIn returns the sender's index of a handshake, or the receiver's of a packet.
func indexIn(message []byte) uint32 { return binary.LittleEndian.Uint32(message[4:]) }

// note takes the index from a message that is being sent, if that is a handshake.
func (k *keyIndexes) note(message []byte) {
	if message[0] != wg.MessageInitiationType && message[0] != wg.MessageResponseType {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.recent == nil || len(k.recent) >= minIndexes {
		k.recent, k.older = map[uint32]bool{}, k.recent
	}
	k.recent[indexIn(message)] = true
}

// count returns how many of the messages that have arrived carry a packet under one of the keys.
func (k *keyIndexes) count(messages [][]byte, sizes []int) (n int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for i, size := range sizes {
		if m := messages[i]; size > wg.MessageKeepaliveSize && m[0] == wg.MessageTransportType && (k.recent[indexIn(m)] || k.older[indexIn(m)]) {
			n++
		}
	}
	return n
}

// pacedBind is the socket's end of the link's windows.
type pacedBind struct {
	conn.Bind
	link *link
}

func (b pacedBind) Open(port uint16) ([]conn.ReceiveFunc, uint16, error) {
	receivers, port, err := b.Bind.Open(port)
	for i, receive := range receivers {
		receivers[i] = func(packets [][]byte, sizes []int, from []conn.Endpoint) (int, error) {
			b.link.arriving.wait()
			n, err := receive(packets, sizes, from)
			if err == nil {
				b.link.arriving.add(b.link.indexes.count(packets, sizes[:n]))
			}
			return n, err
		}
	}
	return receivers, port, err
}

func (b pacedBind) Send(buffers [][]byte, to conn.Endpoint) error {
	defer b.link.leaving.remove(len(buffers))
	for _, message := range buffers {
		b.link.indexes.note(message)
	}
	return b.Bind.Send(buffers, to)
}
