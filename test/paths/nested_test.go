package paths

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/lab"
)

// joiner gives a host 10.244.0.N and fd00:244::N, inside a tunnel from one address to another.
type joiner func(t *testing.T, h *lab.Host, n int, from, to netip.Addr)

func addressInner(h *lab.Host, n int) {
	h.Run("sh", "-ec", fmt.Sprintf("ip link set inner up; ip address add 10.244.0.%d/24 dev inner; ip address add fd00:244::%[1]d/64 dev inner nodad", n))
}

func byVXLAN(_ *testing.T, h *lab.Host, n int, from, to netip.Addr) {
	h.Run("sh", "-ec", fmt.Sprintf(`ip link add vx0 type vxlan id 1 local %v remote %v dstport 8472
		ip link add inner type bridge; ip link set vx0 mtu 1300 master inner up`, from, to))
	addressInner(h, n)
}

// byProgram is a tunnel of which the kernel knows nothing, and whose packets cannot be read.
func byProgram(t *testing.T, h *lab.Host, n int, _, to netip.Addr) {
	var device *os.File
	if err := h.Do(func() error {
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		request, _ := unix.NewIfreq("inner")
		request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
		err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
		device = os.NewFile(uintptr(fd), "inner")
		return err
	}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = device.Close() })
	socket, far := h.ListenPacket("udp", ":1194"), net.UDPAddrFromAddrPort(netip.AddrPortFrom(to, 1194))
	pass := func(read, write func([]byte) (int, error)) {
		buffer := make([]byte, 2000)
		for size, err := read(buffer); err == nil; size, err = read(buffer) {
			for i := range size {
				buffer[i] ^= 0x5a
			}
			_, _ = write(buffer[:size])
		}
	}
	go pass(device.Read, func(p []byte) (int, error) { return socket.WriteTo(p, far) })
	go pass(func(p []byte) (int, error) { size, _, err := socket.ReadFrom(p); return size, err }, device.Write)
	h.Run("ip", "link", "set", "inner", "mtu", "1300")
	addressInner(h, n)
}

func nested(a, b *lab.Daemon) bool {
	ends := a.Status().Peer(b.ID()).Endpoint + " " + b.Status().Peer(a.ID()).Endpoint
	return strings.Contains(ends, "10.244.") || strings.Contains(ends, "fd00:244:")
}

func TestNoPathLeadsThroughATunnelInsideTheTunnel(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		join joiner
		kind lab.NATKind
		path string
	}{
		"VXLAN beside a direct path": {byVXLAN, lab.Ordinary, "direct"},
		"a program beside a relay":   {byProgram, lab.Symmetric, "relay"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			a, b := w.pair(w.behind("a", c.kind), w.behind("b", c.kind))
			waitPath(a, b, c.path, lab.Patience)
			pinger := a.Host.StartPing(b.IPv4(), pingInterval)
			c.join(t, a.Host, 1, a.IPv4(), b.IPv4())
			c.join(t, b.Host, 2, b.IPv4(), a.IPv4())
			inner := netip.MustParseAddr("10.244.0.2")
			a.Host.WaitPing(inner, lab.Patience)
			w.Always("the path stays outside", 3*time.Second, func() bool { return !nested(a, b) })
			if stats := pinger.Stop(); stats.Lost > 0 {
				t.Errorf("pings meanwhile: %+v", stats)
			}
			a.Host.Copy(b.Host, inner, 1<<20)
			a.WaitPath(b, c.path, lab.Patience)

			// libp2p has no link there either, or a write would pass by it.
			inside := a.Host.Count("output", "oifname inner udp dport != 5353 @th,64,8 >= 0x40")
			w.Wait("a write that no link takes through the inner tunnel", lab.Patience, func() bool {
				before := inside()
				a.CLI("ledger", "put", "notes", "key", fmt.Sprint(time.Now().UnixNano()))
				w.WaitSettled(lab.Patience, a, b)
				return inside() == before
			})

			b.Restart()
			waitPath(a, b, c.path, lab.Patience)
			a.Host.WaitPing(inner, lab.Patience)
			w.Always("the path stays outside after a restart", time.Second, func() bool { return !nested(a, b) })
		})
	}
}

func TestATunnelBesideTheTunnelIsAPath(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	hostA, hostB := l.Host("a", l.Internet()), l.Host("b", l.Internet())
	byVXLAN(t, hostA, 1, hostA.IPv4(), hostB.IPv4())
	byVXLAN(t, hostB, 2, hostB.IPv4(), hostA.IPv4())
	a, b := hostA.Daemon("--address", "10.1.0.1/24"), hostB.Daemon("--address", "10.1.0.2/24")
	hostA.Firewall("input", "iifname eth0 udp dport != 8472 drop", "iifname eth0 meta l4proto tcp drop")
	l.StartAll(a, b)
	waitPath(a, b, "direct", lab.Patience)
	copyBothWays(a, b, 1<<20)
	if malformed := a.Status().Counters["tunnel_drop_malformed"]; malformed > 0 {
		t.Errorf("%d datagrams count as malformed", malformed)
	}
}
