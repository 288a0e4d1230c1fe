package tunnel

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// exchange pings and copies in both directions, to the addresses that each
// function picks.
func exchange(t *testing.T, a, b *lab.Daemon, families ...func(*lab.Daemon) netip.Addr) {
	t.Helper()
	for _, address := range families {
		for from, to := range map[*lab.Daemon]*lab.Daemon{a: b, b: a} {
			from.Host.WaitPing(address(to), lab.Patience)
			// The kernel cuts this one into fragments of the tunnel's full size.
			from.Host.Run("ping", "-n", "-c1", "-W10", "-s5000", address(to).String())

			const size = 2 << 20
			before := to.Host.Traffic(device)
			from.Host.Copy(to.Host, address(to), size)
			if got := to.Host.Traffic(device).Since(before).RxBytes; got < size {
				t.Errorf("only %d of %d bytes to %v came through the tunnel", got, size, address(to))
			}
		}
	}
}

func exchangeBothFamilies(t *testing.T, a, b *lab.Daemon) {
	t.Helper()
	exchange(t, a, b, (*lab.Daemon).IPv4, (*lab.Daemon).IPv6)
}

func TestMembersMeetByMDNS(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	a, b := startPair(l, l.LAN())
	exchangeBothFamilies(t, a, b)
}

func TestMembersMeetThroughABootstrapPeer(t *testing.T) {
	t.Parallel()
	for name, family := range map[string]lab.HostOption{"IPv4": lab.IPv4Only, "IPv6": lab.IPv6Only} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			bootstrap := l.Host("first", l.Internet(), family).Start("--address", addressC).Bootstrap()
			a := l.Host("a", l.Internet(), family).Daemon("--address", addressA, bootstrap)
			b := l.Host("b", l.Internet(), family).Daemon("--address", addressB, bootstrap)
			l.StartAll(a, b)
			waitPath(a, b, "direct")
			exchangeBothFamilies(t, a, b)
		})
	}
}

func TestOffloads(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct{ a, b, wireSized bool }{
		"off":               {},
		"on at one end":     {a: true},
		"on but not on NIC": {a: true, b: true, wireSized: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			l.Require("ethtool")
			lan := l.LAN()
			start := func(name, address string, offload bool) *lab.Daemon {
				d := l.Host(name, lan).Daemon("--address", address)
				if !offload {
					d.Args = append(d.Args, "--offload=false")
				}
				if tc.wireSized {
					d.Host.Link().Segment()
				}
				d.Start()
				if got := strings.Contains(d.Host.Run("ethtool", "-k", device), "tcp-segmentation-offload: on"); got != offload {
					t.Errorf("with %v, segmentation offload is %v", d.Args, got)
				}
				return d
			}
			a, b := start("a", addressA, tc.a), start("b", addressB, tc.b)
			waitPath(a, b, "direct")
			exchangeBothFamilies(t, a, b)
		})
	}
}

// Go then takes a's processor for one without AES instructions.
func TestHostsWithAndWithoutAESAgreeOnACipher(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	a := l.Host("a", lan).Daemon("--address", addressA)
	b := l.Host("b", lan).Daemon("--address", addressB)
	a.Env = append(a.Env, "GODEBUG=cpu.aes=off")
	l.StartAll(a, b)
	waitPath(a, b, "direct")
	exchange(t, a, b, (*lab.Daemon).IPv4)
}

func TestHostWithIPv6DisabledWorksOverIPv4(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	a := l.Host("a", lan, lab.IPv6Disabled).Daemon("--address", addressA)
	b := l.Host("b", lan).Daemon("--address", addressB)
	l.StartAll(a, b)
	waitPath(a, b, "direct")
	exchange(t, a, b, (*lab.Daemon).IPv4)
	if got := a.Status().Self.IPv6(); got.IsValid() {
		t.Errorf("status shows %v, which the host does not have", got)
	}
}

func TestPacketsTakeAStreamWhereUDPIsBlocked(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	lan.Drop("meta l4proto udp")
	a := l.Host("a", lan).Start("--address", addressA)
	b := l.Host("b", lan).Start("--address", addressB, a.Bootstrap())
	waitPath(a, b, "stream")
	exchangeBothFamilies(t, a, b)
}
