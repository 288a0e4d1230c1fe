package services

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/internal/lane"
)

// A spliced connection that has carried much moves from its stream to a lane. protocol.LaneTarget has the steps.

// moving is a Conn that may move to a lane. One goroutine reads it, and one writes.
type moving struct {
	*Conn
	life     context.Context // ends at Abort only
	end      context.CancelFunc
	finished chan struct{} // closed once both directions have ended

	carried atomic.Int64  // on the stream
	busy    chan struct{} // closed once that is worth a lane
	// next is set before the other end can know that it may move.
	next atomic.Pointer[laneConn]

	in       *laneConn // nil while reading the stream
	received int64     // from in

	writing sync.Mutex // guards the fields below
	out     *laneConn  // nil while writing to the stream
	ended   bool

	sent int64 // to out; the writing goroutine's alone until ended is set
}

// laneConn is a lane, and the stream that agreed on it. That stays open, for the lane ends if it breaks.
type laneConn struct {
	*net.TCPConn
	control *Conn

	decided chan struct{} // closed once verdict is set
	verdict error
	counted chan struct{} // closed once total is set
	total   int64         // what the other end wrote in all, or -1 if it never said
}

func newLaneConn(tcp *net.TCPConn, control *Conn) *laneConn {
	return &laneConn{TCPConn: tcp, control: control, decided: make(chan struct{}), counted: make(chan struct{}), total: -1}
}

// mayMove returns what to use in place of d. Call done when both directions have ended, and d is closed.
func mayMove(ctx context.Context, d Duplex) (_ Duplex, done func()) {
	c, ok := d.(*Conn)
	if !ok || c.ticket == "" {
		return d, func() {}
	}
	m := &moving{Conn: c, finished: make(chan struct{}), busy: make(chan struct{})}
	m.life, m.end = context.WithCancel(context.WithoutCancel(ctx))
	if !m.isCaller() {
		c.movable.Store(c.ticket, m)
		return m, func() { c.movable.Delete(c.ticket); close(m.finished) }
	}
	var asker sync.WaitGroup
	asker.Go(func() {
		select {
		case <-m.busy:
			m.askForLane(ctx)
		case <-m.finished:
		}
	})
	return m, func() { close(m.finished); asker.Wait() }
}

func (m *moving) isCaller() bool { return m.redial != nil }

// askForLane is the caller's part. Any failure before it shows the ticket leaves the connection on its stream.
func (m *moving) askForLane(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.life, cancel)()
	control, err := m.redial(ctx, protocol.LaneTarget+m.ticket)
	if err != nil {
		return
	}
	defer control.Close()
	if control.Peer != m.Peer { // the name has passed to another member
		return
	}
	defer context.AfterFunc(ctx, control.Abort)()
	offer, err := protocol.ReadFrame[protocol.Lane](control, protocol.MaxStreamFrame)
	if err != nil || offer.Port == 0 {
		return
	}
	tcp, err := lane.Dial(ctx, m.Here, netip.AddrPortFrom(m.There, offer.Port))
	if err != nil {
		return
	}
	defer tcp.Close()
	l := newLaneConn(tcp, control)
	m.next.Store(l)
	_, _ = io.WriteString(tcp, offer.Ticket) // the verdict says whether it arrived
	l.verdict = ReadVerdict(control)
	close(l.decided)
	if l.verdict == nil {
		m.use(ctx, l)
	} else if CodeOf(l.verdict) == "" { // the owner may have moved
		m.Abort()
	}
}

func isLaneRequest(target string) bool { return strings.HasPrefix(target, protocol.LaneTarget) }

// ServeLane reports whether c asks for a lane, and if so serves it for as long as that lasts. An offer's handler
// that calls Connected begins with it.
func ServeLane(ctx context.Context, c *Conn) bool {
	ticket, asks := strings.CutPrefix(c.Target, protocol.LaneTarget)
	if !asks || c.movable == nil {
		return asks
	}
	found, _ := c.movable.LoadAndDelete(ticket)
	if m, ok := found.(*moving); ok && m.Peer == c.Peer {
		m.grantLane(ctx, c)
	}
	return true
}

// grantLane is the owner's part.
func (m *moving) grantLane(ctx context.Context, control *Conn) {
	listener, port, err := lane.Listen(control.Here)
	if err != nil {
		return
	}
	offer := protocol.Lane{Port: port, Ticket: rand.Text()}
	_ = protocol.WriteFrame(control, offer) // or else nobody connects
	tcp, err := lane.Accept(ctx, listener, control.There, offer.Ticket)
	if err != nil {
		_ = WriteVerdict(control, Refuse(protocol.RefusedNoAnswer, "nothing came through the tunnel"))
		return
	}
	defer tcp.Close()
	l := newLaneConn(tcp, control)
	close(l.decided)
	m.next.Store(l)
	_ = WriteVerdict(control, nil) // if control is broken, use finds out
	m.use(ctx, l)
}

// use moves to a lane that both ends have agreed on, and returns when the connection is over.
func (m *moving) use(ctx context.Context, l *laneConn) {
	abort := func() { Abort(l.TCPConn); l.control.Abort() }
	defer context.AfterFunc(ctx, m.Abort)()
	defer context.AfterFunc(m.life, abort)()
	var watcher sync.WaitGroup
	defer watcher.Wait()
	watcher.Go(func() {
		// The access rules reach a moved connection only through this stream, so the owner must be the first to leave it.
		if ownerDone := l.watch() && m.isCaller(); !ownerDone && !m.over(l) {
			m.Abort()
		}
	})
	if m.moveWriter(l) != nil {
		m.Abort()
	}
	<-m.finished
	if m.isCaller() {
		watcher.Wait()
	}
	if <-l.counted; m.life.Err() != nil {
		abort()
	}
	_ = l.control.Close()
}

// over reports whether both ends have said all that they had to, so that no failure matters any more.
func (m *moving) over(l *laneConn) bool { return l.total >= 0 && wake.Closed(m.finished) }

// watch reads the other end's total, and reports whether that end then left in order.
func (l *laneConn) watch() bool {
	var total int64
	err := binary.Read(l.control, binary.BigEndian, &total)
	if err == nil {
		l.total = total
	}
	close(l.counted)
	if err != nil {
		return false
	}
	_, err = l.control.Read(make([]byte, 1))
	return err == io.EOF //nolint:errorlint // a Conn returns it bare
}

// moveWriter ends this direction of the stream, which has the other end read on from the lane.
func (m *moving) moveWriter(l *laneConn) error {
	m.writing.Lock()
	defer m.writing.Unlock()
	if m.out = l; m.ended {
		return m.endLane()
	}
	return m.Conn.CloseWrite()
}

// writingLane returns the socket that writes go to for good, or nil.
func (m *moving) writingLane() *net.TCPConn {
	m.writing.Lock()
	defer m.writing.Unlock()
	if m.out == nil {
		return nil
	}
	return m.out.TCPConn
}

func (m *moving) endLane() error {
	if err := m.out.CloseWrite(); err != nil {
		return err
	}
	return binary.Write(m.out.control, binary.BigEndian, m.sent)
}

func (m *moving) count(bytes int) {
	if now := m.carried.Add(int64(bytes)); now >= lane.Worthwhile && now-int64(bytes) < lane.Worthwhile {
		close(m.busy)
	}
}

func (m *moving) Read(p []byte) (int, error) {
	if m.in == nil {
		n, err := m.Conn.Read(p)
		m.count(n)
		l := m.next.Load()
		if err != io.EOF || l == nil { //nolint:errorlint // a Conn returns it bare
			return n, err
		}
		if <-l.decided; CodeOf(l.verdict) != "" {
			return 0, io.EOF
		} else if l.verdict != nil {
			return 0, ErrBroken
		}
		m.in = l
	}
	n, err := m.in.Read(p)
	m.received += int64(n)
	if err == io.EOF { //nolint:errorlint // a socket returns it bare
		// The kernel ends a socket in the same way when its process is killed.
		if <-m.in.counted; m.in.total != m.received {
			err = ErrBroken
		}
	}
	return n, err
}

func (m *moving) Write(p []byte) (n int, err error) {
	m.writing.Lock()
	defer m.writing.Unlock()
	if m.out == nil {
		n, err = m.Conn.Write(p)
		m.count(n)
		return n, err
	}
	n, err = m.out.Write(p)
	m.sent += int64(n)
	return n, err
}

func (m *moving) CloseWrite() error {
	m.writing.Lock()
	defer m.writing.Unlock()
	if m.ended = true; m.out == nil {
		return m.Conn.CloseWrite()
	}
	return m.endLane()
}

func (m *moving) Abort() {
	m.end()
	m.Conn.Abort()
}
