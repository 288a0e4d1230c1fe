package services

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mudler/edgevpn/internal/lab"
)

// wantReset requires that a client of h's local port is reset promptly, and that the command logs the reason.
func wantReset(t *testing.T, connect *lab.Daemon, reason string) {
	t.Helper()
	before, start := len(connect.Log()), time.Now()
	c, err := connect.Host.DialContext(t.Context(), "tcp", local)
	if err == nil {
		defer c.Close()
		check(t, c.SetDeadline(start.Add(promptly)))
		_, err = io.ReadAll(c)
	}
	if logged := connect.Log()[before:]; !errors.Is(err, syscall.ECONNRESET) || !strings.Contains(logged, reason) {
		t.Fatalf("after %v the client saw %v; want a reset, and %q in:\n%s", time.Since(start), err, reason, logged)
	}
}

func TestAForwardOutlastsEveryOtherPart(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	a, b := pair(l)
	connect := launch(b.Host, "sc", "--name", "web", "--address", local)
	wantReset(t, connect, "no member offers service")

	add := launch(a.Host, "sa", "web", target)
	l.WaitSettled(lab.Patience, a, b)
	wantReset(t, connect, "connection refused")

	serveTCP(a.Host)
	question := random(2 << 20)
	if answer, err := ask(t, b.Host, local, question); err != nil || answer != "a: "+question {
		t.Fatalf("got %d bytes for %d, %v", len(answer), len(question), err)
	}
	if peers := a.Status().Peers; len(peers) != 1 {
		t.Errorf("the commands started nodes of their own: %+v", peers)
	}

	add.Kill()
	l.Wait("the entry to go with its process", lab.Patience, func() bool { return !b.Try("ledger", "get", "services", "web").OK() })
	wantReset(t, connect, "no member offers service")
	add.Launch()
	l.Wait("the service to be back", lab.Patience, answers(t, b.Host, a.Host))

	a.Kill()
	wantReset(t, connect, "does not answer")
	a.Start()
	l.Wait("the service, after its daemon crashed", lab.Patience, answers(t, b.Host, a.Host))

	b.Stop()
	wantReset(t, connect, "lost the daemon")
	b.Start()
	l.Wait("the service, after the client's daemon restarted", lab.Patience, answers(t, b.Host, a.Host))
	connect.Stop()
	add.Stop()
}

func TestAUDPClientOutlastsItsService(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	a, b := l.Host("a", lan), l.Host("b", lan)
	serveUDP(a)
	add := launch(a, "service-add", "--udp", "echo", target)
	connect := launch(b, "service-connect", "--udp", "echo", ":9000")
	connect.WaitLog("for every host that can reach", lab.Patience)
	// A connected socket takes replies only from the address that it wrote to, which is not the host's first.
	client := b.Dial("udp", "127.0.0.2:9000")
	l.Wait("an echo", lab.Patience, echoes(client))

	add.Kill()
	add.Launch()
	l.Wait("an echo after the service crashed", lab.Patience, echoes(client))
	connect.Stop()
}

func TestAThousandConnectionsLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Large)
	a, b := pair(l, "--debug")
	server := a.Host.Listen("tcp", target)
	add, connect := launch(a.Host, "service-add", "web", target), launch(b.Host, "service-connect", "web", local)
	l.WaitSettled(lab.Patience, a, b)

	held := func() (counts []int) {
		for _, d := range []*lab.Daemon{a, b, add, connect} {
			files, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", d.PID()))
			check(t, err)
			counts = append(counts, len(files))
		}
		for _, d := range []*lab.Daemon{a, b} {
			profile, err := d.Request(http.MethodGet, "/debug/pprof/goroutine?debug=2", "")
			check(t, err)
			counts = append(counts, strings.Count(profile, "edgevpn/pkg/services."))
		}
		return counts
	}
	converse(t, b.Host, server, 1)
	before := held()
	converse(t, b.Host, server, 1000)
	l.Wait(fmt.Sprint("descriptors and goroutines to be back at ", before), lab.Patience, func() bool {
		const slack = 4 // the control socket's own clients come and go
		for i, count := range held() {
			if count > before[i]+slack {
				return false
			}
		}
		return true
	})
}

// converse opens n connections, has every one carry its own bytes both ways while all are open, and ends them in turn
// by closing or resetting either end.
func converse(t *testing.T, from *lab.Host, server net.Listener, n int) {
	t.Helper()
	clients, served := make([]net.Conn, n), make([]net.Conn, n)
	questions := map[string]int{}
	const size = 4096
	for i := range clients {
		clients[i] = from.Dial("tcp", local)
		question := random(size)
		questions[question] = i
		_, err := io.WriteString(clients[i], question)
		check(t, errors.Join(err, clients[i].SetDeadline(time.Now().Add(lab.Patience))))
	}
	defer time.AfterFunc(lab.Patience, func() { _ = server.Close() }).Stop()
	buf := make([]byte, size)
	for range n {
		c, err := server.Accept()
		check(t, err)
		t.Cleanup(func() { _ = c.Close() })
		check(t, c.SetDeadline(time.Now().Add(lab.Patience)))
		_, err = io.ReadFull(c, buf)
		check(t, err)
		i, asked := questions[string(buf)]
		if !asked || served[i] != nil {
			t.Fatal("the server read what no client had sent, or read it twice")
		}
		served[i] = c
		fmt.Fprintf(c, "%8d", i)
	}
	var ends errgroup.Group
	for i := range n {
		ends.Go(func() error {
			answer := make([]byte, 8)
			if _, err := io.ReadFull(clients[i], answer); err != nil || string(answer) != fmt.Sprintf("%8d", i) {
				return errors.Join(fmt.Errorf("client %d read %q", i, answer), err)
			}
			if i%2 == 0 {
				return hangUp(clients[i], served[i], i%4 == 2)
			}
			return hangUp(served[i], clients[i], i%4 == 3)
		})
	}
	check(t, ends.Wait())
}

// hangUp closes or resets one end, and requires that the other sees which it was.
func hangUp(first, other net.Conn, reset bool) error {
	defer other.Close()
	want := io.EOF
	if tcp, ok := first.(*net.TCPConn); ok && reset {
		_, want = tcp.SetLinger(0), syscall.ECONNRESET
	}
	_ = first.Close()
	if _, err := other.Read(make([]byte, 1)); !errors.Is(err, want) {
		return errors.Join(errors.New("the other end did not see "+want.Error()), err)
	}
	return nil
}
