package netstack

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/waiter"
)

// gVisor bounds each connection's buffers, but not their sum. So all start
// narrow, and only a few that carry much are widened to fill a long path.
const (
	narrowBuffer = 128 << 10 // each way; half of a receive buffer is for data
	wideBuffer   = 4 << 20
	maxWide      = 32
	// widenAfter is how many bytes a connection carries before each try for a wide buffer.
	widenAfter = 256 << 10
	// idleAfter is the silence after which a connection gives its wide buffers to one that wants them.
	idleAfter = 5 * time.Second
)

// wideConns are the connections that have wide buffers.
type wideConns struct {
	limit int

	mu      sync.Mutex
	holders []*Conn
}

// widen gives c wide buffers, if there is room. It keeps them until it is closed and has sent all, or is idle.
func (w *wideConns) widen(c *Conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.holders = slices.DeleteFunc(w.holders, func(h *Conn) bool { return h.closed.Load() && finishedSending(h.endpoint) })
	if len(w.holders) >= w.limit {
		w.holders = slices.DeleteFunc(w.holders, (*Conn).narrowIfIdle)
	}
	if len(w.holders) < w.limit && !c.wide.Swap(true) {
		w.holders = append(w.holders, c)
		c.setBuffers(wideBuffer, wideBuffer)
	}
}

// narrowIfIdle takes the wide buffers back, unless they still hold more than narrow ones could.
func (c *Conn) narrowIfIdle() bool {
	unread, _ := c.endpoint.GetSockOptInt(tcpip.ReceiveQueueSizeOption)
	if unread > 0 || time.Since(time.Unix(0, c.used.Load())) < idleAfter {
		return false
	}
	// The stack does not tell how much is unsent, only whether that fills the buffer.
	if c.setBuffers(narrowBuffer, narrowBuffer); c.endpoint.Readiness(waiter.WritableEvents) == 0 {
		c.setBuffers(wideBuffer, wideBuffer)
		return false
	}
	c.wide.Store(false)
	return true
}

// setBuffers also keeps the stack from growing them.
func (c *Conn) setBuffers(receive, send int64) {
	c.endpoint.SocketOptions().SetReceiveBufferSize(receive, true)
	c.endpoint.SocketOptions().SetSendBufferSize(send, true)
}

// Bursts is where those who copy this stack's connections count the large buffers that they hold.
func (c *Conn) Bursts() *atomic.Int32 { return &c.stack.bursts }

func (c *Conn) count(bytes int) {
	c.used.Store(time.Now().UnixNano())
	if !c.wide.Load() && c.carried.Add(int64(bytes)) >= widenAfter {
		c.carried.Store(0)
		c.stack.wide.widen(c)
	}
}

func (c *Conn) Read(b []byte) (int, error) {
	n, err := c.TCPConn.Read(b)
	c.count(n)
	return n, err
}

func (c *Conn) Write(b []byte) (int, error) {
	c.count(len(b))
	return c.TCPConn.Write(b)
}
