package forward

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/services/internal/meshtest"
)

func TestMain(m *testing.M) { nodetest.Main(m) }

// expose offers s through a daemon, and returns another daemon's mesh once that knows of it.
func expose(t *testing.T, s Service) services.Mesh {
	t.Helper()
	m := meshtest.Start(t, "owner", "caller")
	owner, caller := m[0].Remote(t), m[1].Remote(t)
	meshtest.Go(t, func(ctx context.Context) error { return Expose(ctx, owner, s, zap.NewNop()) })
	meshtest.Await(t, caller, services.Service, s.Name)
	return caller
}

func connectTCP(t *testing.T, mesh services.Mesh, name string, log *zap.Logger) string {
	t.Helper()
	l := meshtest.Listen(t)
	meshtest.Go(t, func(ctx context.Context) error { ConnectTCP(ctx, mesh, name, l, log); return nil })
	return l.Addr().String()
}

// forwardTCP returns a client's connection to a forwarded server that runs handle.
func forwardTCP(t *testing.T, handle func(*net.TCPConn)) *net.TCPConn {
	t.Helper()
	mesh := expose(t, Service{Name: "s", Target: meshtest.ServeTCP(t, handle)})
	return meshtest.DialTCP(t, connectTCP(t, mesh, "s", zap.NewNop()))
}

func TestTheClientCanFinishFirst(t *testing.T) {
	t.Parallel()
	sent := meshtest.Random(3 << 20)
	c := forwardTCP(t, func(c *net.TCPConn) {
		all, _ := io.ReadAll(c)
		_, _ = c.Write(all)
	})
	_, err := c.Write(sent)
	meshtest.Must(t, errors.Join(err, c.CloseWrite()))
	if got, err := io.ReadAll(c); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %d of %d bytes back, %v", len(got), len(sent), err)
	}
}

func TestTheServerCanFinishFirst(t *testing.T) {
	t.Parallel()
	heard := make(chan string, 1)
	c := forwardTCP(t, func(c *net.TCPConn) {
		_, _ = io.WriteString(c, "banner")
		_ = c.CloseWrite()
		all, err := io.ReadAll(c)
		heard <- fmt.Sprint(string(all), " ", err)
	})
	if got, err := io.ReadAll(c); err != nil || string(got) != "banner" {
		t.Fatalf("read %q, %v", got, err)
	}
	_, err := io.WriteString(c, "late")
	meshtest.Must(t, errors.Join(err, c.Close()))
	if got := meshtest.Receive(t, heard); got != "late <nil>" {
		t.Errorf("the server read %s", got)
	}
}

func TestAResetArrivesAsOneAndBehindTheLastWords(t *testing.T) {
	t.Parallel()
	c := forwardTCP(t, func(c *net.TCPConn) {
		_, _ = c.Read(make([]byte, 1))
		_, _ = io.WriteString(c, "too large")
		services.Abort(c)
	})
	_, _ = io.WriteString(c, "x")
	if got, err := io.ReadAll(c); string(got) != "too large" || !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("read %q, %v; want the text and a reset", got, err)
	}
}

func TestARefusedClientIsResetAndTheReasonLogged(t *testing.T) {
	t.Parallel()
	closed := meshtest.ClosedPort(t)
	mesh := expose(t, Service{Name: "down", Target: closed})
	meshtest.Go(t, func(ctx context.Context) error {
		return Expose(ctx, mesh, Service{Name: "dns", Target: closed, UDP: true}, zap.NewNop())
	})
	meshtest.Await(t, mesh, services.Service, "dns")
	for name, reason := range map[string]string{
		"down":  `the target behind service "down": connection refused`,
		"other": `no member offers service "other"`,
		"dns":   `service "dns" is udp, not tcp`,
	} {
		log, logged := meshtest.Log()
		c, err := net.Dial("tcp", connectTCP(t, mesh, name, log))
		if err == nil {
			_, err = io.ReadAll(c)
			_ = c.Close()
		}
		if !errors.Is(err, syscall.ECONNRESET) || !logged(reason) {
			t.Errorf("%s: the client saw %v, and %q is logged: %t", name, err, reason, logged(reason))
		}
	}
}

// forwardUDP forwards a server that answers each datagram twice, with itself and with its source. It returns the port.
func forwardUDP(t *testing.T) int {
	t.Helper()
	loopback := &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}
	server, err := net.ListenUDP("udp", loopback)
	meshtest.Must(t, err)
	meshtest.Go(t, func(ctx context.Context) error {
		context.AfterFunc(ctx, func() { _ = server.Close() })
		for buf := make([]byte, maxDatagram); ; {
			n, from, err := server.ReadFrom(buf)
			if err != nil {
				return nil
			}
			_, _ = server.WriteTo(buf[:n], from)
			_, _ = server.WriteTo([]byte(from.String()), from)
		}
	})
	mesh := expose(t, Service{Name: "s", Target: server.LocalAddr().String(), UDP: true})
	socket, err := net.ListenUDP("udp", loopback)
	meshtest.Must(t, err)
	meshtest.Go(t, func(ctx context.Context) error { return ConnectUDP(ctx, mesh, "s", socket, zap.NewNop()) })
	return int(socket.LocalAddr().(*net.UDPAddr).AddrPort().Port()) //nolint:errcheck // a UDP socket's
}

func udpClient(t *testing.T, port int) net.Conn {
	t.Helper()
	c, err := net.DialUDP("udp", nil, &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	meshtest.Must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// exchange requires the datagram back whole, and returns the source that the server saw.
func exchange(t *testing.T, c net.Conn, datagram []byte) string {
	t.Helper()
	_, err := c.Write(datagram)
	meshtest.Must(t, errors.Join(err, c.SetReadDeadline(time.Now().Add(meshtest.Patience))))
	buf := make([]byte, len(datagram)+64)
	if n, err := c.Read(buf); err != nil || !bytes.Equal(buf[:n], datagram) {
		t.Fatalf("a datagram of %d bytes came back with %d, %v", len(datagram), n, err)
	}
	n, err := c.Read(buf)
	meshtest.Must(t, err)
	return string(buf[:n])
}

func TestDatagramsKeepTheirBoundsAndClientsTheirPorts(t *testing.T) {
	t.Parallel()
	port := forwardUDP(t)
	a, b := udpClient(t, port), udpClient(t, port)
	sourceA, sourceB := exchange(t, a, []byte("a")), exchange(t, b, []byte("b"))
	if sourceA == sourceB {
		t.Errorf("two clients share the source %s", sourceA)
	}
	for _, size := range []int{0, 1, 1472, 9000, 65507} {
		if source := exchange(t, a, meshtest.Random(size)); source != sourceA {
			t.Errorf("the source moved from %s to %s", sourceA, source)
		}
	}
}

func TestOneClientTooManyDisplacesTheQuietest(t *testing.T) {
	t.Parallel()
	port := forwardUDP(t)
	regular := udpClient(t, port)
	source := exchange(t, regular, nil)
	for i := range MaxFlows + 10 {
		exchange(t, udpClient(t, port), nil)
		if i%100 == 0 {
			exchange(t, regular, nil)
		}
	}
	if now := exchange(t, regular, nil); now != source {
		t.Errorf("the regular client's source moved from %s to %s", source, now)
	}
}

// Framing what was read gives the stream again, up to a last datagram that is cut short.
func FuzzEachDatagram(f *testing.F) {
	f.Add([]byte("\x00\x02hi\x00\x00\x00\x05cut"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		var again []byte
		eachDatagram(iotest.HalfReader(bytes.NewReader(stream)), func(d []byte) {
			again = append(again, frame(append(make([]byte, lengthSize), d...), len(d))...)
		})
		rest, ok := bytes.CutPrefix(stream, again)
		if !ok || len(rest) >= lengthSize && int(rest[0])<<8|int(rest[1]) <= len(rest)-lengthSize {
			t.Fatalf("%x was read as %x", stream, again)
		}
	})
}
