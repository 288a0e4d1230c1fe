package tunnel

import (
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestTheInterfaceIsRepairedWithinTwoSeconds(t *testing.T) {
	l := lab.New(t, lab.Large)
	lan := l.LAN()
	a, b := l.Host("a", lan).Daemon("--address", addressA), l.Host("b", lan).Daemon("--address", addressB, "--offload=false")
	l.StartAll(a, b)
	waitPath(a, b, "direct")
	for d, peer := range map[*lab.Daemon]*lab.Daemon{a: b, b: a} {
		describe := func() string {
			return d.Host.Try("sh", "-c", "ip -o link show edgevpn0; ip -brief address show edgevpn0 scope global; ip route show dev edgevpn0").Stdout
		}
		before := describe()
		for _, harm := range []string{
			"link set edgevpn0 down", "address flush dev edgevpn0", "link set edgevpn0 mtu 1000", "link set edgevpn0 mtu 9000",
			"route flush dev edgevpn0", "-6 route flush dev edgevpn0", "link set edgevpn0 down name other0", "link del edgevpn0", "link del edgevpn0",
		} {
			d.Host.Run("ip", strings.Fields(harm)...)
			took := l.Wait("the repair of "+harm, 2*time.Second, func() bool { return describe() == before })
			took += d.Host.WaitPing(peer.IPv4(), 2*time.Second-took)
			took += d.Host.WaitPing(peer.IPv6(), 2*time.Second-took)
			t.Log(harm, took)
		}
		d.Host.Copy(peer.Host, peer.IPv4(), 1<<20)
		peer.Host.Copy(d.Host, d.IPv6(), 1<<20)
		d.CLI("health")
		d.WaitLog("repaired", lab.Patience)
	}
}

func TestHealthFailsUntilTheInterfaceIsRepaired(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	a, b := startPair(l, l.LAN())
	var bound net.Listener
	err := a.Host.Do(func() (err error) {
		config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
			return c.Control(func(fd uintptr) { _ = syscall.BindToDevice(int(fd), device) })
		}}
		bound, err = config.Listen(t.Context(), "tcp", ":80")
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	defer bound.Close()

	a.Signal(syscall.SIGSTOP)
	a.Host.Run("sh", "-ec", "ip link del edgevpn0; ip link add edgevpn0 type bridge")
	a.Signal(syscall.SIGCONT)
	if got := a.Try("health"); got.OK() || !strings.Contains(got.Stderr, "interface") {
		t.Errorf("health without an interface: %v", got)
	}
	a.WaitFor("the cause", lab.Patience, func(s lab.Status) bool { return strings.Contains(s.Warning("interface-lost"), "already exists") })
	a.Host.Run("ip", "link", "del", device)
	b.Host.WaitPing(a.IPv4(), lab.Patience)
	a.CLI("health")
	b.Host.Dial("tcp", fmt.Sprint(a.IPv4(), ":80"))

	// Turning IPv6 off is the administrator's choice, and no fault.
	a.Host.Sysctl("net.ipv6.conf.all.disable_ipv6", "1")
	l.Wait("health without IPv6", lab.Patience, func() bool { return a.Try("health").OK() })
}
