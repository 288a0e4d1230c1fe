package lab_test

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

func TestHostsOnALANReachEachOther(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	a, b := l.Host("a", lan), l.Host("b", lan)
	for _, addr := range []netip.Addr{b.IPv4(), b.IPv6()} {
		if !a.Ping(addr) {
			t.Errorf("the first ping to %v was lost", addr)
		}
		before := b.Link().Traffic()
		const size = 1 << 20
		if got := a.Copy(b, addr, size).Bytes; got != size {
			t.Errorf("copied %d bytes, want %d", got, size)
		}
		if got := b.Link().Traffic().Since(before); got.RxBytes < size || got.TxBytes > size/10 {
			t.Errorf("the receiver's counters moved by %+v", got)
		}
	}
}

func TestHostsSeeNothingOfTheMachine(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	a, b := l.Host("a", l.LAN()), l.Host("b", nil)
	if got := a.Run("uname", "-n"); got != "a" {
		t.Errorf("the host name is %q", got)
	}
	if got := a.Run("ip", "route", "show", "default"); got != "" {
		t.Errorf("there is a route out: %s", got)
	}
	if got := strings.Fields(a.Run("ls", "/sys/class/net")); got[0] != "eth0" || len(strings.Fields(b.Run("ls", "/sys/class/net"))) != len(got)-1 {
		t.Errorf("a has the interfaces %v", got)
	}
	a.WriteFile("etc/resolv.conf", "nameserver 127.0.0.9\n")
	a.Run("touch", "/run/mark", "/var/lib/mark")
	if got := a.Run("cat", "/etc/resolv.conf"); got != "nameserver 127.0.0.9" {
		t.Errorf("a's resolv.conf is %q", got)
	}
	if got := b.Run("cat", "/etc/resolv.conf"); got != "nameserver 127.0.0.1" {
		t.Errorf("b's resolv.conf is %q", got)
	}
	// Daemons write to it, so it must never be the machine's, in a host or beside one.
	a.WriteFile("etc/hosts", "127.0.0.9 nine\n")
	if got := a.Run("cat", "/etc/hosts") + b.Run("grep", "-c", "localhost", "/etc/hosts"); got != "127.0.0.9 nine2" {
		t.Errorf("the hosts files give %q", got)
	}
	b.Run("grep", "-q", " /etc/hosts ", "/proc/1/mounts")
	if got := b.Run("find", "/run/", "/var/lib/", "!", "-type", "d", "!", "-name", "*resolv.conf"); got != "" {
		t.Errorf("b sees files that are not its own:\n%s", got)
	}
	if _, err := os.Stat(filepath.Join(a.Dir, "run/mark")); err != nil {
		t.Error(err)
	}
}

func TestAddressFamilies(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	both := l.Host("both", l.Internet())
	six, four := l.Host("six", l.Internet(), lab.IPv6Only), l.Host("four", l.Internet(), lab.IPv6Disabled)
	if !six.Ping(both.IPv6()) || !four.Ping(both.IPv4()) {
		t.Error("a host cannot use its own family")
	}
	if got := six.Run("ip", "-4", "address", "show", "eth0") + four.Run("ip", "-6", "address"); got != "" {
		t.Errorf("addresses of the wrong family:\n%s", got)
	}
}

func TestPartitionShowsAsLossAndAGap(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	a, b, c := l.Host("a", lan), l.Host("b", lan), l.Host("c", lan)
	across, within := a.StartPing(c.IPv4(), 5*time.Millisecond), a.StartPing(b.IPv4(), 5*time.Millisecond)
	across.WaitReplies(2, lab.Patience)

	heal := lan.Partition(a, b)
	cut := within.WaitReplies(40, lab.Patience)
	heal()
	across.WaitReplies(2, lab.Patience)

	if got := within.Stop(); got.Lost != 0 {
		t.Errorf("on one side: %+v", got)
	}
	if got := across.Stop(); got.Lost == 0 || got.LongestGap < cut/2 {
		t.Errorf("across a partition of %v: %+v", cut, got)
	}
}

func TestDropAndCount(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	a, b := l.Host("a", lan), l.Host("b", lan)
	arrived := b.Count("input", "udp dport 9")
	out := a.ListenPacket("udp4", ":0")
	send := func(size int) {
		t.Helper()
		if _, err := out.WriteTo(make([]byte, size), net.UDPAddrFromAddrPort(netip.AddrPortFrom(b.IPv4(), 9))); err != nil {
			t.Fatal(err)
		}
		a.WaitPing(b.IPv4(), lab.Patience) // it follows the datagram
	}
	undo := b.Link().Drop("udp length > 1300")
	send(1400)
	send(1200)
	undo()
	send(1400)
	b.Link().SetMTU(1300)
	send(1400)
	if got := arrived(); got != 2 {
		t.Errorf("%d datagrams arrived, want 2", got)
	}
}

func TestCaptureSeesWhatTheFirewallDrops(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	a, b := l.Host("a", lan), l.Host("b", lan)
	b.Firewall("input", "meta l4proto udp drop")
	seen := b.Link().CaptureUDP()
	from, to := netip.AddrPortFrom(a.IPv4(), 7), netip.AddrPortFrom(b.IPv4(), 9)
	send(t, a.ListenPacket("udp4", from.String()), to)
	l.Wait("the datagram", lab.Patience, func() bool { return len(seen()) > 0 })
	if got := seen()[0]; got.From != from || got.To != to || string(got.Payload) != "x" {
		t.Errorf("captured %+v", got)
	}
}

func TestShapeCapsTheRate(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	a, b := l.Host("a", lan), l.Host("b", lan)
	const rate = 50e6
	a.Link().Shape(rate)
	a.Link().Segment()
	for _, got := range []lab.CopyStats{a.Copy(b, b.IPv4(), 2<<20), b.Copy(a, a.IPv4(), 2<<20)} {
		if got.BitsPerSecond() > 1.5*rate {
			t.Errorf("%.0f bit/s crossed a link of %.0f", got.BitsPerSecond(), rate)
		}
	}
}

func TestSmallDiskFillsUp(t *testing.T) {
	t.Parallel()
	a := lab.New(t).Host("a", nil)
	got := a.Try("dd", "if=/dev/zero", "of="+filepath.Join(a.SmallDisk(64<<10), "fill"), "bs=1k", "count=65")
	if !strings.Contains(got.Stderr, "No space left") {
		t.Errorf("writing past the end of the disk: %v", got)
	}
}
