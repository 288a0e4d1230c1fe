package services

import (
	"io"
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// resetSocket tells a write of its reset, and a read a moment earlier of nothing but an end.
type resetSocket struct {
	net.Conn
	reset chan struct{}
}

func (s resetSocket) CloseWrite() error { return nil }

func (s resetSocket) Read([]byte) (int, error) {
	<-s.reset
	return 0, io.EOF
}

func (s resetSocket) Write([]byte) (int, error) {
	close(s.reset)
	time.Sleep(time.Millisecond)
	return 0, syscall.ECONNRESET
}

type endNoter struct {
	net.Conn
	ended bool
}

func (n *endNoter) CloseWrite() error {
	n.ended = true
	return nil
}

func TestAResetThatAWriteMeetsIsNoCleanEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, near := net.Pipe()
		unused, _ := net.Pipe()
		go func() { _, _ = client.Write([]byte{0}) }()
		toClient := &endNoter{Conn: near}
		if Splice(t.Context(), toClient, resetSocket{unused, make(chan struct{})}); toClient.ended {
			t.Error("the client was told of a clean end")
		}
	})
}
