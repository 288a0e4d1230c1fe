package tunnel

import (
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

// The tests of promised time limits are not parallel, and run the plain binary.

func TestFirstPingWithinTwoSecondsOfStart(t *testing.T) {
	l := lab.New(t, lab.Large)
	lan := l.LAN()
	a := l.Host("a", lan).Daemon("--address", addressA)
	b := l.Host("b", lan).Daemon("--address", addressB)
	a.Launch()
	b.Launch()
	t.Log("two new nodes:", a.Host.WaitPing(ip(addressB), 2*time.Second))

	c := l.Host("c", lan).Daemon("--address", addressC).Launch()
	t.Log("a third:", c.Host.WaitPing(ip(addressA), 2*time.Second))
}

func TestRestartKeepsIdentityAndAddress(t *testing.T) {
	for name, end := range map[string]func(*lab.Daemon){
		"SIGTERM": func(d *lab.Daemon) { d.Stop() },
		"SIGKILL": func(d *lab.Daemon) { d.Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			l := lab.New(t, lab.Large)
			lan := l.LAN()
			a := l.Host("a", lan).Start("--address", addressA)
			b := l.Host("b", lan).Start()
			waitPath(a, b, "direct")
			address, before := b.IPv4(), b.Status().Self

			// First the peer that still has the old session speaks, then the restarted node.
			end(b)
			b.Launch()
			t.Log("to it:", a.Host.WaitPing(address, 3*time.Second))
			end(b)
			b.Launch()
			t.Log("from it:", b.Host.WaitPing(ip(addressA), 3*time.Second))

			b.WaitReady()
			if after := b.Status().Self; after.ID != before.ID || !slices.Equal(after.Addresses, before.Addresses) {
				t.Errorf("it was %s with %v, and is %s with %v", before.ID, before.Addresses, after.ID, after.Addresses)
			}
			if got := a.Status(); len(got.Peers) != 1 || len(got.Warnings) != 0 {
				t.Errorf("the peer's status after the restarts:\n%v", got)
			}
		})
	}
}

func TestRemovedAddressesComeBackAndTheUsersOwnStay(t *testing.T) {
	l := lab.New(t)
	a := l.Host("a", l.LAN()).Start("--address", addressA)
	const own = "192.0.2.9/32"
	a.Host.Run("sh", "-ec", "ip address add "+own+" dev edgevpn0; ip address del "+addressA+" dev edgevpn0; ip -6 address flush edgevpn0")
	for _, addr := range a.Status().Self.Addresses {
		a.Host.WaitPing(addr, lab.Patience)
	}
	if has := a.Host.Run("ip", "-brief", "address", "show", "edgevpn0"); len(strings.Fields(has)) != 5 || !strings.Contains(has, own) {
		t.Errorf("want the node's two addresses and %s, but there is %s", own, has)
	}
}

// networkState describes all that a daemon could leave behind on its host.
func networkState(h *lab.Host) string {
	return h.Run("sh", "-ec", `ip -brief address; nft list ruleset; cat /etc/resolv.conf /etc/hosts
		for family in -4 -6; do ip $family route show table all; ip $family rule; done`)
}

func TestSIGTERMLeavesNothingWithinTwoSeconds(t *testing.T) {
	for name, meanwhile := range map[string]func(a, b *lab.Daemon){
		"under traffic": func(a, b *lab.Daemon) {
			a.Host.StartCopy(b.Host, ip(addressB), lab.Endless).WaitBytes(1<<20, lab.Patience)
			b.Host.StartCopy(a.Host, ip(addressA), lab.Endless).WaitBytes(1<<20, lab.Patience)
		},
		"with a silent peer": func(a, b *lab.Daemon) {
			a.Signal(syscall.SIGSTOP)
			b.CLI("ledger", "put", "notes", "unanswered", "write")
			b.Host.StartPing(ip(addressA), 10*time.Millisecond)
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := lab.New(t, lab.Large)
			lan := l.LAN()
			host := l.Host("b", lan)
			a := l.Host("a", lan).Start("--address", addressA)
			before := networkState(host)
			b := host.Start("--address", addressB)
			waitPath(a, b, "direct")
			meanwhile(a, b)

			if took := b.Stop(); took > 2*time.Second {
				t.Errorf("it took %v to stop", took)
			}
			if after := networkState(host); after != before {
				t.Errorf("before the start:\n%s\nafter the stop:\n%s", before, after)
			}
			if sockets := b.StateFiles("*.sock"); len(sockets) > 0 {
				t.Errorf("it left %v", sockets)
			}
			if got := b.Try("status"); got.OK() {
				t.Errorf("status with no daemon: %v", got)
			}
		})
	}
}

func TestSecondProcessGetsItsOwnIdentity(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	first := l.Host("a", lan).Start("--address", addressA)
	second := l.Host("b", lan).Daemon("--address", addressB)
	second.StateDir = first.StateDir
	if second.Start(); second.ID() == first.ID() {
		t.Fatalf("both processes are %s", first.ID())
	}
	waitPath(first, second, "direct")
}

func TestHealthyRunLogsAFewUsefulLines(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	a := l.Host("aster", lan).Start("--address", addressA)
	b := l.Host("birch", lan).Start("--address", addressB)
	waitPath(a, b, "direct")
	l.WaitSettled(lab.Patience, a, b)
	for _, useful := range []string{"aster", a.IPv4().String(), a.IPv6().String(), "birch"} {
		a.WaitLog(useful, lab.Patience)
	}

	for _, d := range []*lab.Daemon{a, b} {
		if got := d.Status().Warnings; len(got) > 0 {
			t.Errorf("%s warns: %v", d.Host.Name, got)
		}
	}
	b.Stop()
	a.Stop()
	const few = 12
	trouble := regexp.MustCompile(`(?i)\b(warn|warning|error|fail\w*|panic)\b`)
	for _, d := range []*lab.Daemon{a, b} {
		if log := d.Log(); strings.Count(log, "\n") > few || trouble.MatchString(log) {
			t.Errorf("the log of %s has over %d lines, or speaks of trouble", d.Host.Name, few)
		}
	}
}
