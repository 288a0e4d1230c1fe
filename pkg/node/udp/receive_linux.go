package udp

import (
	"encoding/binary"
	"errors"
	"net"
	"sync"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/poller"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// One call takes so many trains, or without offloads so many datagrams.
	receiveTrains, receiveDatagrams = 16, 64
	// After trains of bulkSize it takes only bulkTrains, which stay in the processor's cache.
	bulkSize, bulkTrains = 16 << 10, 8
	// skew keeps the starts of a batch's slots from meeting in one set of the processor's cache.
	skew = 1600
)

// batch is the memory of one recvmmsg.
type batch struct {
	space     []byte
	slot      int
	headers   []mmsghdr
	envelopes []envelope
	trains    []Train
}

func newBatch(offload bool) *batch {
	count, slot := receiveDatagrams, protocol.MaxDatagram+protocol.RelayOverhead
	if offload {
		count, slot = receiveTrains, receiveSpace+skew
	}
	b := &batch{space: make([]byte, count*slot), slot: slot, headers: make([]mmsghdr, count), envelopes: make([]envelope, count)}
	b.reset(count)
	return b
}

func (b *batch) reset(used int) {
	for i := range used {
		b.envelopes[i].wrap(&b.headers[i], b.space[i*b.slot:][:b.slot], controlSpace)
	}
}

// batches are those not in use. There are only as many as have been needed at once.
type batches struct {
	mu    sync.Mutex
	spare []*batch
}

func (p *batches) get(offload bool) *batch {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.spare) - 1
	if last < 0 {
		return newBatch(offload)
	}
	b := p.spare[last]
	p.spare = p.spare[:last]
	return b
}

func (p *batches) put(b *batch) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spare = append(p.spare, b)
}

// read runs until the socket is closed.
func (s *Socket) read(b *binding, r *reader) {
	var bulk bool
	err := s.poller.Serve(r.conn, func(fd uintptr) (poller.Load, error) { return s.receive(b, r, fd, &bulk), nil })
	if !errors.Is(err, net.ErrClosed) {
		s.log.Error("cannot read the UDP port; restart edgevpn", zap.Error(err))
	}
}

// receive handles one batch. It notes in bulk whether that was of long trains.
func (s *Socket) receive(b *binding, r *reader, fd uintptr, bulk *bool) poller.Load {
	m := s.spare.get(s.offload)
	defer s.spare.put(m)
	headers := m.headers
	if *bulk {
		headers = headers[:bulkTrains]
	}
	filled, errno := mmsg(unix.SYS_RECVMMSG, fd, headers)
	if errno == unix.EAGAIN {
		return poller.Light
	} else if errno != 0 { // it was about one datagram
		return poller.Backlog
	}
	m.trains = m.trains[:0]
	total := 0
	for i := range filled {
		h, e := &m.headers[i], &m.envelopes[i]
		control := e.control[:h.Controllen]
		stride, local := findControls(control)
		t := Train{e.endpoint(), parseLocal(local), m.space[i*m.slot:][:h.length], int(h.length)}
		if stride != nil {
			t.Stride = int(binary.NativeEndian.Uint32(stride))
		}
		m.trains, total = s.sort(b, m.trains, &t, control), total+len(t.Data)
	}
	r.deliver(m.trains, total)
	m.reset(filled)
	if *bulk = total/filled >= bulkSize; filled == len(headers) {
		return poller.Backlog
	}
	return poller.Drained(total)
}
