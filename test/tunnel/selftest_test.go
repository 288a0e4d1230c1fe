package tunnel

import (
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

// hostState is all that a self-test could leave behind.
func hostState(h *lab.Host) string {
	return h.Run("sh", "-c", `ip -br link; ip -4 -br address; ip -4 route show table all; ip rule; ip -6 rule; nft list tables; cat /etc/hosts; ls -A tmp`)
}

// selftest runs one, and requires that it leaves the host as it was.
func selftest(t *testing.T, l *lab.Lab, h *lab.Host, prefix ...string) lab.Result {
	t.Helper()
	h.Run("mkdir", "-p", "tmp")
	before := hostState(h)
	result := h.Try("env", append(append([]string{"TMPDIR=" + h.Dir + "/tmp"}, prefix...), l.Binary(), "selftest")...)
	t.Log(result)
	// A daemon beside it follows the host's networks a moment later.
	l.Wait("the host to be as it was:\n"+before, lab.Patience, func() bool { return hostState(h) == before })
	return result
}

func TestSelftestPassesAndSendsNothingOut(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"/etc/hosts", "systemd-resolved"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			h := l.Host("a", l.NAT(l.Internet(), lab.Ordinary).LAN)
			h.WriteFile("etc/resolv.conf", "nameserver 198.51.100.9\n")
			if way == "systemd-resolved" {
				h.Resolved("198.51.100.9").Start()
			}
			// The kernel's own upkeep of the link is ICMPv6 and IGMP.
			left := h.Count("postrouting", `oifname != "lo" oifname != "evpntest*" meta l4proto != { ipv6-icmp, igmp }`)
			result := selftest(t, l, h)
			if !result.OK() || strings.Count(result.Stdout, "\nok ") != 12 || !strings.Contains(result.Stdout, "through "+way) {
				t.Error("not every check has passed")
			}
			if left() != 0 {
				t.Errorf("%d packets left the host", left())
			}
			if h.Try("ping", "-c1", "-W0.1", "198.51.100.9"); left() == 0 {
				t.Error("the counter misses a packet that leaves")
			}
		})
	}
}

func TestSelftestLeavesARunningDaemonAlone(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.NAT(l.Internet(), lab.Ordinary).LAN
	exit := l.Host("exit", lan).Daemon("--address", addressB, "--advertise-exit")
	a := l.Host("a", lan).Daemon("--address", addressA, "--exit-node", "exit")
	l.StartAll(a, exit)
	waitPath(a, exit, "direct")
	l.Wait("the exit's name", lab.Patience, func() bool { return strings.Contains(a.Host.Run("cat", "/etc/hosts"), "exit.edgevpn.internal") })
	pinger := a.Host.StartPing(exit.IPv4(), 10*time.Millisecond)
	if !selftest(t, l, a.Host).OK() {
		t.Error("it fails beside a daemon")
	}
	if stats := pinger.Stop(); stats.Lost > 0 || stats.Received == 0 {
		t.Errorf("the daemon's traffic meanwhile: %+v", stats)
	}
}

func TestSelftestTellsWhatIsBroken(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	h := l.Host("a", l.LAN())
	if r := selftest(t, l, h, "setpriv", "--bounding-set=-net_admin"); r.Code != 1 || !strings.Contains(r.Stdout, "FAIL  interface  creating interface") {
		t.Error("it does not tell that it may make no interface")
	}
	h.Firewall("output", "tcp dport 7 reject with tcp reset")
	h.Run("mount", "-o", "remount,bind,ro", "/etc/hosts")
	r := selftest(t, l, h)
	for _, line := range []string{"FAIL  tcp ", "FAIL  tcp6 ", "ok    udp ", "FAIL  names ", "ok    clean-up ", "The nodes' log"} {
		if r.Code != 1 || !strings.Contains(r.Stdout, line) {
			t.Errorf("the report lacks %q", line)
		}
	}
}
