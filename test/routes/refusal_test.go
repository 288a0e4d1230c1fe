package routes

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

// dialOnce gives up before the first SYN is repeated.
func dialOnce(h *lab.Host, to netip.AddrPort) error {
	ctx, cancel := context.WithTimeout(context.Background(), silence)
	defer cancel()
	c, err := h.DialContext(ctx, "tcp", to.String())
	if err != nil {
		return err
	}
	return c.Close()
}

func refused(h *lab.Host, mirror netip.Addr) bool {
	var errno syscall.Errno
	return errors.As(dialOnce(h, netip.AddrPortFrom(mirror, 80)), &errno)
}

// wantRefused allows for a few answers that a busy machine delays, or that find the socket in use.
func wantRefused(t *testing.T, h *lab.Host, mirrors ...netip.Addr) {
	t.Helper()
	for _, mirror := range mirrors {
		for try := 1; !refused(h, mirror); try++ {
			if try == 4 {
				t.Errorf("a connection from %s to %v is not refused", h.Name, mirror)
				break
			}
		}
	}
}

func TestWhatCannotBeCarriedIsRefused(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	web, private := l.Host("web", l.Internet()), netip.MustParseAddr("10.200.0.1")
	serveMirror(web)
	exit := l.Host("gateway", l.Internet(), lab.IPv4Only).Start("--advertise-exit", "--address", "10.1.0.1/24")
	laptop := l.Host("laptop", l.Internet())
	client := asService(laptop.Daemon("--exit-node", "gateway", "--address", "10.1.0.2/24", exit.Bootstrap())).Start()
	container := addContainer(l, laptop)
	waitSeenAs(l, container, web.IPv4(), exit.Host.IPv4())

	wantRefused(t, laptop, private, web.IPv6())
	wantRefused(t, container, private)
	datagrams := laptop.Dial("udp", netip.AddrPortFrom(private, 9).String())
	_ = datagrams.SetDeadline(time.Now().Add(lab.Patience))
	_, _ = datagrams.Write([]byte("hello"))
	if _, err := datagrams.Read(make([]byte, 1)); !errors.Is(err, syscall.EHOSTUNREACH) {
		t.Errorf("a datagram that the exit does not forward ends in %v", err)
	}

	nobody6 := exit.IPv6().Next()
	exit.Kill()
	l.Wait("addresses of no member to be refused", lab.Patience, func() bool {
		v4, v6 := refused(laptop, netip.MustParseAddr("10.1.0.99")), refused(laptop, nobody6)
		return v4 && v6
	})
	client.WaitWarning("exit-unavailable", lab.Patience)
	wantRefused(t, laptop, web.IPv4())
	client.Stop()
	wantRefused(t, laptop, web.IPv4(), web.IPv6())
	wantRefused(t, container, web.IPv4())
}

func TestAMemberThatHasDiedIsRefusedWhileItsLeaseLasts(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	server, laptop := l.Host("server", lan).Daemon("--ownership-ttl", "10m"), l.Host("laptop", lan).Daemon("--ownership-ttl", "10m")
	serveMirror(server.Host)
	l.StartAll(server, laptop)
	address := server.IPv4()
	waitSeenAs(l, laptop.Host, address, laptop.IPv4())
	server.Kill()
	l.Wait("its address to be refused", lab.Patience, func() bool { return refused(laptop.Host, address) })
	server.Start()
	waitSeenAs(l, laptop.Host, address, laptop.IPv4())
}

func TestTransfersNeedNoICMP(t *testing.T) {
	t.Parallel()
	for name, uplinkMTU := range map[string]string{"tunnel": "1500", "narrower-uplink": "1300"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			web, gateway, member := l.Host("web", l.Internet()), l.Host("gateway", l.Internet()), l.Host("member", l.Internet())
			gateway.Run("ip", "route", "add", web.IPv4().String(), "via", "192.0.0.129", "dev", "eth0", "onlink", "mtu", uplinkMTU)
			container := addContainer(l, member)
			for _, h := range []*lab.Host{web, container} {
				h.Firewall("input", "meta l4proto icmp drop")
			}
			member.Start("--exit-node", "gateway", gateway.Start("--advertise-exit").Bootstrap())
			serveMirror(web)
			waitSeenAs(l, container, web.IPv4(), gateway.IPv4())

			c, data := container.Dial("tcp", netip.AddrPortFrom(web.IPv4(), 80).String()), make([]byte, 64<<10)
			readLine(c)
			go func() { _, _ = c.Write(data) }()
			if n, err := io.CopyN(io.Discard, c, int64(len(data))); err != nil {
				t.Errorf("%d bytes came back: %v", n, err)
			}
		})
	}
}
