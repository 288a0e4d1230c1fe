package netstack

import (
	"errors"
	"io"
	"net/netip"
	"testing"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
)

func TestOnlyAFewConnectionsGetWideBuffers(t *testing.T) {
	stacks := pair(t)
	server, client := stacks[0], stacks[1]
	server.wide.limit = 1
	listener, err := server.ListenTCP(netip.AddrPortFrom(netip.Addr{}, 80))
	must(t, err)
	connect := func() (dialled, accepted *Conn) {
		dialled, err := client.DialTCP(t.Context(), netip.MustParseAddrPort("10.1.0.1:80"))
		must(t, err)
		c, err := listener.Accept()
		must(t, err)
		accepted, _ = c.(*Conn)
		return dialled, accepted
	}
	// send returns once the bytes have been read. The write does not wait for that, since it has a wide buffer.
	send := func(from, to *Conn) {
		_, writeErr := from.Write(make([]byte, widenAfter))
		_, readErr := io.CopyN(io.Discard, to, widenAfter)
		must(t, errors.Join(writeErr, readErr))
	}
	wantBuffers := func(what string, c *Conn, size int64) {
		t.Helper()
		if o := c.endpoint.SocketOptions(); o.GetReceiveBufferSize() != size || o.GetSendBufferSize() != size {
			t.Errorf("%s has buffers of %d and %d bytes, want %d", what, o.GetReceiveBufferSize(), o.GetSendBufferSize(), size)
		}
	}

	_, idle := connect()
	toFirst, first := connect()
	toSecond, second := connect()
	send(toFirst, first)
	first.used.Store(time.Now().Add(time.Hour).UnixNano()) // however slow the machine is
	send(toSecond, second)
	wantBuffers("an idle connection", idle, narrowBuffer)
	wantBuffers("the first busy one", first, wideBuffer)
	wantBuffers("one past the limit", second, narrowBuffer)

	// The window opens with the buffer.
	const unread = 4 * narrowBuffer
	_, err = toFirst.Write(make([]byte, unread))
	must(t, err)
	for start, poll := time.Now(), time.Tick(time.Millisecond); ; <-poll {
		held, _ := first.endpoint.GetSockOptInt(tcpip.ReceiveQueueSizeOption)
		if held == unread {
			break
		}
		if time.Since(start) > 20*time.Second {
			t.Fatalf("a wide buffer took only %d of %d bytes", held, unread)
		}
	}

	first.used.Store(0)
	send(toSecond, second)
	wantBuffers("a silent one with unread bytes", first, wideBuffer)

	first.Abort()
	send(toSecond, second)
	wantBuffers("the one that waited", second, wideBuffer)

	second.used.Store(0)
	toThird, third := connect()
	send(toThird, third)
	wantBuffers("one that has gone idle", second, narrowBuffer)
	wantBuffers("the one that came then", third, wideBuffer)
	send(toSecond, second)
}
