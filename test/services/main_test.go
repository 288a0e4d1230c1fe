// Package services runs the commands for ports, files and exits against real clients and servers in the lab.
package services

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

const (
	// local is where service-connect listens, and target is where the servers behind service-add do.
	local  = "127.0.0.1:9000"
	target = "127.0.0.1:7000"

	// promptly is how soon a client must learn that it cannot be served, when the owner has vanished without a word.
	promptly = 12 * time.Second
)

func TestMain(m *testing.M) { lab.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pair starts the VPN on two hosts of one LAN.
func pair(l *lab.Lab, args ...string) (a, b *lab.Daemon) {
	lan := l.LAN()
	a, b = l.Host("a", lan).Daemon(args...), l.Host("b", lan).Daemon(args...)
	l.StartAll(a, b)
	l.WaitSettled(lab.Patience, a, b)
	return a, b
}

// launch runs a command on h, and waits until it says that it is at work.
func launch(h *lab.Host, args ...string) *lab.Daemon { return atWork(h.Daemon(args...).Launch()) }

func atWork(d *lab.Daemon) *lab.Daemon {
	switch d.Args[0] {
	case "service-connect", "sc", "proxy":
		d.WaitLog("listening", lab.Patience)
	default:
		d.WaitLog("offered to the network", lab.Patience)
	}
	return d
}

// wantFailure requires exit code 1, with the reason in the output.
func wantFailure(t *testing.T, r lab.Result, reason string) {
	t.Helper()
	if r.Code != 1 || !strings.Contains(r.Stderr, reason) {
		t.Fatalf("want a failure with %q, got %v", reason, r)
	}
}

// serveTCP runs a server at target that answers with its host's name and all that it read, once the client has finished.
func serveTCP(h *lab.Host) {
	l := h.Listen("tcp", target)
	go func() {
		for {
			c, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer c.Close()
				if all, err := io.ReadAll(c); err == nil {
					fmt.Fprintf(c, "%s: %s", h.Name, all)
				}
			}()
		}
	}()
}

// ask sends a question to a TCP port of h, finishes writing, and returns the answer.
func ask(t *testing.T, h *lab.Host, address, question string) (string, error) {
	t.Helper()
	c, err := h.DialContext(t.Context(), "tcp", address)
	if err != nil {
		return "", err
	}
	defer c.Close()
	_ = c.SetDeadline(time.Now().Add(lab.Patience))
	if _, err := io.WriteString(c, question); err != nil {
		return "", err
	}
	if tcp, ok := c.(*net.TCPConn); ok {
		_ = tcp.CloseWrite() // after a reset, the read tells
	}
	answer, err := io.ReadAll(c)
	return string(answer), err
}

// answers returns a condition: the server on owner answers at h's local port.
func answers(t *testing.T, h, owner *lab.Host) func() bool {
	return func() bool {
		answer, err := ask(t, h, local, "hello")
		return err == nil && answer == owner.Name+": hello"
	}
}

// serveUDP runs an echo server at target.
func serveUDP(h *lab.Host) {
	socket := h.ListenPacket("udp", target)
	go func() {
		for buf := make([]byte, 1<<16); ; {
			n, from, err := socket.ReadFrom(buf)
			if err != nil {
				return
			}
			_, _ = socket.WriteTo(buf[:n], from)
		}
	}()
}

// echoes returns a condition: a datagram far larger than any MTU comes back on c.
func echoes(c net.Conn) func() bool {
	return func() bool {
		sent, buf := random(20000), make([]byte, 1<<16)
		_, _ = io.WriteString(c, sent)
		_ = c.SetReadDeadline(time.Now().Add(time.Second))
		for {
			if n, err := c.Read(buf); err != nil || string(buf[:n]) == sent {
				return err == nil
			}
		}
	}
}

func random(n int) string {
	b := make([]byte, n)
	rand.Read(b)
	return string(b)
}

func wantFile(t *testing.T, h *lab.Host, name, want string) {
	t.Helper()
	if got, err := os.ReadFile(filepath.Join(h.Dir, name)); err != nil || string(got) != want {
		t.Fatalf("%q on %s holds %d bytes (%v) that are not the %d expected", name, h.Name, len(got), err, len(want))
	}
}
