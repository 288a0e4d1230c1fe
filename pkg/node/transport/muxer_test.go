package transport

import (
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
)

// muxedPair returns the ends of a connection that buffers nothing. The server reads nothing until it is asked for.
func muxedPair(t *testing.T) (client network.MuxedConn, server func() network.MuxedConn) {
	near, far := net.Pipe()
	start := func(conn net.Conn, isServer bool) network.MuxedConn {
		muxed, err := newMuxer().NewConn(conn, isServer, nil)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = errors.Join(far.Close(), muxed.Close()) })
		return muxed
	}
	return start(near, false), func() network.MuxedConn { return start(far, true) }
}

func openStream(t *testing.T, conn network.MuxedConn) network.MuxedStream {
	s, err := conn.OpenStream(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestAWriteWaitsForTheLastUntilItIsInterrupted(t *testing.T) {
	for name, interrupt := range map[string]func(network.MuxedConn, network.MuxedStream) error{
		"deadline":   func(_ network.MuxedConn, s network.MuxedStream) error { return s.SetDeadline(time.Now()) },
		"reset":      func(_ network.MuxedConn, s network.MuxedStream) error { return s.Reset() },
		"close":      func(_ network.MuxedConn, s network.MuxedStream) error { return s.Close() },
		"connection": func(c network.MuxedConn, _ network.MuxedStream) error { return c.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, _ := muxedPair(t)
				s, done, start := openStream(t, client), make(chan struct{}), time.Now()
				go func() {
					defer close(done)
					if n, err := s.Write(make([]byte, 3*framePayload)); n != framePayload || err == nil || time.Since(start) > time.Second {
						t.Errorf("a connection that is stuck took %d bytes, and after %v: %v", n, time.Since(start), err)
					}
				}()
				synctest.Wait()
				if err := interrupt(client, s); err != nil {
					t.Error(err)
				}
				<-done
			})
		})
	}
}

func TestAStreamThatIsNotReadHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 1 << 20
		client, startServer := muxedPair(t)
		server := startServer()
		var last network.MuxedStream
		for range 3 {
			s := openStream(t, client)
			go func() {
				if _, err := s.Write(make([]byte, size)); err == nil {
					_ = s.Close()
				}
			}()
			synctest.Wait()
			last, _ = server.AcceptStream()
		}
		if n, err := io.Copy(io.Discard, last); n != size || err != nil {
			t.Errorf("%d of %d bytes arrived: %v", n, size, err)
		}
	})
}
