package netstack

import (
	"slices"
	"sync"
)

// gVisor bounds each connection's buffers, but not their sum. So all start
// narrow, and only a few that carry much are widened to fill a long path.
const (
	narrowBuffer = 128 << 10 // each way; half of a receive buffer is for data
	wideBuffer   = 4 << 20
	maxWide      = 32
	// widenAfter is how many bytes a connection carries before each try for a wide buffer.
	widenAfter = 256 << 10
)

// wideConns are the connections that have wide buffers.
type wideConns struct {
	limit int

	mu      sync.Mutex
	holders []*Conn
}

// widen gives c wide buffers, if there is room. It keeps them until it is closed and has sent all.
func (w *wideConns) widen(c *Conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.holders = slices.DeleteFunc(w.holders, func(h *Conn) bool { return h.closed.Load() && finishedSending(h.endpoint) })
	if len(w.holders) < w.limit && !c.wide.Swap(true) {
		w.holders = append(w.holders, c)
		c.setBuffers(wideBuffer, wideBuffer)
	}
}

// setBuffers also keeps the stack from growing them.
func (c *Conn) setBuffers(receive, send int64) {
	c.endpoint.SocketOptions().SetReceiveBufferSize(receive, true)
	c.endpoint.SocketOptions().SetSendBufferSize(send, true)
}

func (c *Conn) count(bytes int) {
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
