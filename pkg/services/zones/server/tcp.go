package server

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/mudler/edgevpn/internal/limit"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/services/dns/server"
)

const (
	// MaxPerClient is the share of server.MaxConnections that one address can take.
	MaxPerClient = 32
	// patience is how long a client may take to send a message, or to read one.
	patience = 10 * time.Second
	// acceptPause lets a shortage of file descriptors pass.
	acceptPause = 100 * time.Millisecond
)

func (s *Server) serveStreams() {
	var open limit.Counter[netip.Addr]
	for {
		conn, err := s.streams.Accept()
		if err != nil {
			if !wake.Sleep(s.ctx, acceptPause) {
				return
			}
			continue
		}
		remote, _ := conn.RemoteAddr().(*net.TCPAddr)
		client := remote.AddrPort().Addr()
		if !open.Acquire(client, MaxPerClient, server.MaxConnections) {
			_ = conn.Close()
			continue
		}
		s.done.Go(func() {
			defer open.Release(client)
			defer conn.Close()
			defer context.AfterFunc(s.ctx, func() { _ = conn.Close() })()
			s.serveStream(conn)
		})
	}
}

func (s *Server) serveStream(conn net.Conn) {
	x := exchange{Server: s, stream: func(wire []byte) error {
		if err := conn.SetWriteDeadline(time.Now().Add(patience)); err != nil {
			return err
		}
		_, err := (&net.Buffers{binary.BigEndian.AppendUint16(nil, uint16(len(wire))), wire}).WriteTo(conn)
		return err
	}}
	for conn.SetReadDeadline(time.Now().Add(patience)) == nil {
		var length uint16
		if binary.Read(conn, binary.BigEndian, &length) != nil {
			return
		}
		wire := make([]byte, length)
		if _, err := io.ReadFull(conn, wire); err != nil {
			return
		}
		s.messages.Add(1)
		if answer := x.respond(wire, nil); answer == nil || x.stream(answer) != nil {
			return
		}
	}
}
