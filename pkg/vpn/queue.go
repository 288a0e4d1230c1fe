package vpn

import (
	"encoding/binary"
	"hash/maphash"
	"math"
	"sync"
	"sync/atomic"
	"time"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

const (
	// A queue may hold an eighth of what is left of totalBacklog, from streamShare to
	// streamBacklog. Peers that have stopped reading therefore never use it all up.
	totalBacklog, streamShare, streamBacklog = 64 << 20, 32 << 10, 8 << 20

	// A flow loses a packet once all have waited longer than the target for a whole
	// interval. Both are longer on a long path, where a sender takes longer to react.
	leastTarget, leastInterval = 5 * time.Millisecond, 100 * time.Millisecond
	// It loses every packet that has waited for staleIntervals, which bounds the wait of one that does not react.
	staleIntervals = 3
	// A flow of which no more than smallBacklog waits loses nothing, however slow the link.
	smallBacklog = 8 << 10

	// A datagram is dropped once one that came maxOvertaking later has left, since the peer's replay
	// window would refuse it. That is half of the window, as a relay's queue may add as much.
	maxOvertaking = 4000

	flowCount = 1024
	// firstCredit is how much of a new flow goes ahead of the busy ones.
	firstCredit = 1500
)

// flowID is the same for the datagrams that must stay in order.
type flowID uint16

// The tunnel's own messages share no flow with packets, and fragments do not show theirs.
const controlFlow, fragmentFlow flowID = flowCount, flowCount + 1

var flowSeed = maphash.MakeSeed()

func flowOf(t protocol.DatagramType, plaintext []byte) flowID {
	var p packet.Packet
	if t.IsControl() {
		return controlFlow
	} else if t == protocol.TypeFragment || !p.Parse(plaintext) {
		return fragmentFlow
	}
	var ends [2*16 + 4]byte
	if p.Is4() {
		copy(ends[4:], p.Data[12:20])
	} else {
		copy(ends[4:], p.Data[8:40])
	}
	if p.Protocol != 0 {
		copy(ends[:4], p.Data[p.Transport:])
	}
	return flowID(maphash.Bytes(flowSeed, ends[:]) % flowCount)
}

// flowOfEnvelope tells apart all that a relay can: the senders, and the types that each has given its flows.
func flowOfEnvelope(from protocol.Handle, t protocol.DatagramType) flowID {
	return flowID((maphash.Bytes(flowSeed, from[:]) + uint64(t)) % flowCount)
}

// queue holds datagrams until a stream takes them, in the manner of FQ-CoDel (RFC 8290). A stream
// loses nothing, so what is dropped here is the only sign to the senders that they are too fast.
type queue struct {
	filled   chan struct{} // receives when it is no longer empty
	total    *atomic.Int64 // the memory that all queues hold
	counters *counters

	mu          sync.Mutex       // guards the fields below
	flows       map[flowID]*flow // nil once closed
	fresh, busy []*flow          // each of the flows is in one, awaiting its turn
	memory      int
	roundTrip   time.Duration
	// Datagrams are numbered as they come. These are the last number, and the highest that has left.
	added, newest uint64
}

type flow struct {
	id      flowID
	waiting []waitingDatagram
	memory  int
	credit  int // the bytes that it may still send in this turn

	// While its datagrams wait too long: when the next is dropped, and how many have been.
	dropAt time.Time
	drops  int
}

type waitingDatagram struct {
	data   []byte
	since  time.Time
	number uint64
}

// memory counts the buffer and the waitingDatagram.
func (d waitingDatagram) memory() int { return cap(d.data) + 64 }

func newQueue(total *atomic.Int64, c *counters) *queue {
	return &queue{filled: make(chan struct{}, 1), total: total, counters: c, flows: map[flowID]*flow{}}
}

func (q *queue) setRoundTrip(d time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.roundTrip = d
}

// add copies a datagram and never waits. A full queue makes room at the cost of its largest flow.
func (q *queue) add(id flowID, datagram []byte, now time.Time) {
	d := waitingDatagram{data: append(pool.Get(len(datagram))[:0], datagram...), since: now}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.flows == nil {
		q.drop(d)
		return
	}
	if q.memory == 0 {
		wake.Up(q.filled)
	}
	f := q.flows[id]
	if f == nil {
		f = &flow{id: id, credit: firstCredit}
		q.flows[id], q.fresh = f, append(q.fresh, f)
	}
	limit := max(q.memory, min(max(int(totalBacklog-q.total.Load())/8, streamShare), streamBacklog))
	q.added++
	d.number = q.added
	f.waiting = append(f.waiting, d)
	for q.account(f, d.memory()); q.memory > limit; {
		q.drop(q.pop(q.largest()))
	}
}

func (q *queue) largest() (largest *flow) {
	for _, turns := range [][]*flow{q.fresh, q.busy} {
		for _, f := range turns {
			if largest == nil || f.memory > largest.memory {
				largest = f
			}
		}
	}
	return largest
}

func (q *queue) account(f *flow, memory int) {
	f.memory += memory
	q.memory += memory
	q.total.Add(int64(memory))
}

func (q *queue) pop(f *flow) waitingDatagram {
	d := f.waiting[0]
	f.waiting[0] = waitingDatagram{}
	f.waiting = f.waiting[1:]
	q.account(f, -d.memory())
	return d
}

func (q *queue) drop(d waitingDatagram) {
	q.counters.add(dropStreamBacklog, 1)
	pool.Put(d.data)
}

// take appends datagrams, each after its length, until batch has size bytes or none is left.
func (q *queue) take(batch []byte, size int, now time.Time) []byte {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(batch) < size && len(q.flows) > 0 {
		turns := &q.fresh
		if len(q.fresh) == 0 {
			turns = &q.busy
		}
		switch f := (*turns)[0]; {
		case len(f.waiting) == 0 && turns == &q.busy:
			*turns = (*turns)[1:]
			delete(q.flows, f.id)
		case len(f.waiting) == 0 || f.credit <= 0: // an empty one too, or it could be new again at once
			*turns = (*turns)[1:]
			f.credit, q.busy = f.credit+size, append(q.busy, f)
		default:
			d := q.pop(f)
			if d.number+maxOvertaking <= q.newest || f.overdue(d, now, q.roundTrip) {
				q.drop(d)
				continue
			}
			batch = append(binary.BigEndian.AppendUint16(batch, uint16(len(d.data))), d.data...)
			f.credit, q.newest = f.credit-len(d.data), max(q.newest, d.number)
			pool.Put(d.data)
		}
	}
	return batch
}

// overdue decides whether to drop the datagram that has just left the flow.
func (f *flow) overdue(d waitingDatagram, now time.Time, roundTrip time.Duration) bool {
	target, interval := max(leastTarget, roundTrip/16), max(leastInterval, 2*roundTrip)
	switch waited := now.Sub(d.since); {
	case waited <= target || f.memory <= smallBacklog:
		f.dropAt, f.drops = time.Time{}, 0
	case waited > staleIntervals*interval:
		return true
	case f.dropAt.IsZero():
		f.dropAt = now.Add(interval)
	case !now.Before(f.dropAt):
		f.drops++
		f.dropAt = now.Add(time.Duration(float64(interval) / math.Sqrt(float64(f.drops))))
		return true
	}
	return false
}

// close gives up what still waits.
func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.total.Add(-int64(q.memory))
	q.flows, q.fresh, q.busy, q.memory = nil, nil, nil, 0
}
