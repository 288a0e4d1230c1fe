package services

import (
	"errors"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

// download returns a client of a server that never stops sending, once the bytes come through the tunnel.
func download(t *testing.T, l *lab.Lab, h *lab.Host) net.Conn {
	t.Helper()
	var c net.Conn
	l.Wait("a first byte", lab.Patience, func() bool {
		var err error
		if c, err = h.DialContext(t.Context(), "tcp", local); err == nil {
			t.Cleanup(closer(c))
			check(t, c.SetDeadline(time.Now().Add(3*lab.Patience)))
			_, err = c.Read(make([]byte, 1))
		}
		return err == nil
	})
	before := h.Traffic("edgevpn0")
	l.Wait("the connection to move to the tunnel", 2*lab.Patience, func() bool {
		_, err := io.CopyN(io.Discard, c, 1<<20)
		check(t, err)
		return h.Traffic("edgevpn0").Since(before).RxBytes > 1<<20
	})
	return c
}

func closer(c io.Closer) func() { return func() { _ = c.Close() } }

func wantCutOff(t *testing.T, c net.Conn, why string) {
	t.Helper()
	if _, err := io.Copy(io.Discard, c); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("%s, the client got %v, want a reset", why, err)
	}
}

func TestABusyForwardMovesToTheTunnel(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	a, b := l.Host("a", lan).Daemon(), l.Host("b", lan).Daemon()
	a.Token = a.CLI("network", "create")
	b.Token = a.Start().CLI("invite")
	l.WaitSettled(lab.Patience, a, b.Start())
	beside := func(d *lab.Daemon, args ...string) *lab.Daemon {
		command := d.Host.Daemon(args...)
		command.Token = ""
		return atWork(command.Launch())
	}
	server := a.Host.Listen("tcp", target)
	go func() {
		for c, err := server.Accept(); err == nil; c, err = server.Accept() {
			go func() {
				defer c.Close()
				for block, err := make([]byte, 1<<16), error(nil); err == nil; {
					_, err = c.Write(block)
				}
			}()
		}
	}()
	offer := beside(a, "service-add", "zeros", target)
	beside(b, "service-connect", "zeros", local)

	c := download(t, l, b.Host)
	offer.Kill()
	wantCutOff(t, c, "with service-add killed")

	atWork(offer.Launch())
	c = download(t, l, b.Host)
	a.CLI("policy", "apply", a.Host.WriteFile("policy.yaml", "rules:\n  - {from: any, to: any, services: [zeros]}\n"))
	wantCutOff(t, c, "with the ports closed")
	l.WaitSettled(lab.Patience, a, b)
	c = b.Host.Dial("tcp", local)
	check(t, c.SetDeadline(time.Now().Add(2*lab.Patience)))
	_, err := io.CopyN(io.Discard, c, 6<<20)
	check(t, err)
}

func TestABusyForwardStaysOnItsStreamBehindAFirewall(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	a, b := pair(l)
	tried := b.Host.Count("output", `oifname "edgevpn0" tcp flags syn`)
	a.Host.Firewall("input", `iifname "edgevpn0" meta l4proto tcp drop`)
	serveTCP(a.Host)
	launch(a.Host, "service-add", "echo", target)
	launch(b.Host, "service-connect", "echo", local)
	l.Wait("an answer", lab.Patience, answers(t, b.Host, a.Host))
	question := random(5 << 20)
	if answer, err := ask(t, b.Host, local, question); err != nil || strings.TrimPrefix(answer, "a: ") != question {
		t.Errorf("%d bytes came back as %d others: %v", len(question), len(answer), err)
	}
	l.Wait("a try through the tunnel", lab.Patience, func() bool { return tried() > 0 })
}
