package lab_test

import (
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

const innerPort = 4000

// seenAs sends a datagram to an observer and returns the source that it saw.
func seenAs(t *testing.T, from net.PacketConn, observer *lab.Host) netip.AddrPort {
	t.Helper()
	in := observer.ListenPacket("udp4", netip.AddrPortFrom(observer.IPv4(), 0).String())
	send(t, from, netip.MustParseAddrPort(in.LocalAddr().String()))
	return receive(t, in)
}

func send(t *testing.T, from net.PacketConn, to netip.AddrPort) {
	t.Helper()
	if _, err := from.WriteTo([]byte("x"), net.UDPAddrFromAddrPort(to)); err != nil {
		t.Fatal(err)
	}
}

func receive(t *testing.T, in net.PacketConn) netip.AddrPort {
	t.Helper()
	if err := in.SetReadDeadline(time.Now().Add(lab.Patience)); err != nil {
		t.Fatal(err)
	}
	_, source, err := in.ReadFrom(make([]byte, 1))
	if err != nil {
		t.Fatal(err)
	}
	return netip.MustParseAddrPort(source.String())
}

func TestNATKinds(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		kind                     lab.NATKind
		keepsPort, survivesKnock bool
	}{
		"ordinary":   {lab.Ordinary, true, true},
		"unfiltered": {lab.Unfiltered, true, false},
		"symmetric":  {lab.Symmetric, false, false},
		"sequential": {lab.Sequential, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			router, public := l.NAT(l.Internet(), tc.kind), l.Host("public", l.Internet())
			inner := l.Host("inner", router.LAN).ListenPacket("udp4", ":4000")
			kept := netip.AddrPortFrom(router.IPv4(), innerPort)

			// Two flows, because one random port may be the inner one by chance.
			first, second := seenAs(t, inner, public), seenAs(t, inner, public)
			if first.Addr() != router.IPv4() || (first == kept && second == kept) != tc.keepsPort {
				t.Errorf("seen as %v and %v behind %v", first, second, router.IPv4())
			}
			if tc.kind == lab.Sequential && second.Port() != first.Port()+1 {
				t.Errorf("seen as %v and then as %v", first, second)
			}
			if !tc.keepsPort {
				return
			}
			knocks := router.Count("prerouting", "udp sport 5000")
			knocker := public.ListenPacket("udp4", ":5000")
			send(t, knocker, kept)
			l.Wait("the knock", lab.Patience, func() bool { return knocks() == 1 })
			send(t, inner, netip.AddrPortFrom(public.IPv4(), 5000))
			if got := receive(t, knocker); (got == kept) != tc.survivesKnock {
				t.Errorf("after a knock on %v, seen as %v", kept, got)
			}
		})
	}
}

func TestStackedNATRenumberingAndForwarding(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	public := l.Host("public", l.Internet())
	carrier := l.NAT(l.Internet(), lab.Ordinary)
	home := l.NAT(carrier.LAN, lab.Ordinary, lab.Subnet("172.17.0.0/16"))
	host := l.Host("inner", home.LAN)
	if got := host.IPv4().String(); got != "172.17.0.2" {
		t.Errorf("the first host is %s", got)
	}
	inner := host.ListenPacket("udp4", ":4000")
	before := seenAs(t, inner, public).Addr()
	carrier.Link().Renumber()
	if after := seenAs(t, inner, public).Addr(); after == before || after != carrier.IPv4() {
		t.Errorf("seen as %v, then as %v behind %v", before, after, carrier.IPv4())
	}

	carrier.ForgetMappings()
	carrier.Forward(443, home.Host, 8443)
	home.Forward(8443, host, innerPort)
	send(t, public.ListenPacket("udp4", ":0"), netip.AddrPortFrom(carrier.IPv4(), 443))
	if got := receive(t, inner).Addr(); got != public.IPv4() {
		t.Errorf("a forwarded datagram came from %v", got)
	}
}

func TestEndlessCopyAndANewLink(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	a, b := l.Host("a", lan), l.Host("b", lan)
	transfer := a.StartCopy(b, b.IPv4(), lab.Endless)
	transfer.WaitBytes(1<<20, lab.Patience)
	if got := transfer.Finish(); got.Bytes < 1<<20 {
		t.Errorf("the copy ended with %+v", got)
	}

	public, old := l.Host("public", l.Internet()), a.Link()
	a.Attach(l.NAT(l.Internet(), lab.Ordinary).LAN)
	old.Remove()
	if !a.Ping(public.IPv4()) {
		t.Error("the new link does not carry the default route")
	}
}

func TestInternetIsRouted(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Require("ping")
	a, b, c := l.Host("a", l.Internet()), l.Host("b", l.Internet()), l.Host("c", l.Internet())
	for _, addr := range []netip.Addr{b.IPv4(), b.IPv6()} {
		a.Copy(b, addr, 1<<20)
		if got := a.Try("ping", "-n", "-c1", "-W3", "-t1", addr.String()); !strings.Contains(got.Stdout, "exceeded") {
			t.Errorf("a packet with one hop to live: %v", got)
		}
	}
	for _, cut := range []func() func(){
		func() func() { return l.Internet().Partition(a, b) },
		func() func() { return c.Link().Drop("") },
	} {
		arrived := c.Count("input", "udp dport 9")
		undo := cut()
		out := a.ListenPacket("udp", ":0")
		send(t, out, netip.AddrPortFrom(c.IPv4(), 9))
		send(t, out, netip.AddrPortFrom(c.IPv6(), 9))
		a.WaitPing(b.IPv4(), lab.Patience)
		if got := arrived(); got != 0 {
			t.Errorf("%d datagrams reached a host that is cut off", got)
		}
		undo()
		a.WaitPing(c.IPv4(), lab.Patience)
		a.WaitPing(c.IPv6(), lab.Patience)
	}
}
