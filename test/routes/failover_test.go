package routes

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

func waitStatus(l *lab.Lab, d *lab.Daemon, want string) {
	l.Wait(d.Host.Name+"'s status to say "+want, lab.Patience, func() bool {
		return strings.Contains(strings.Join(strings.Fields(d.CLI("status")), " "), want)
	})
}

func TestAListOfExitsFailsOverAndLeaksNothing(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	web, laptop := l.Host("web", l.Internet()), l.Host("laptop", l.Internet())
	serveMirror(web)
	serveDNS(web, web.IPv4())
	client := laptop.Start("--env-file", laptop.WriteFile("env", "EDGEVPNEXITNODE=First, second ,third\r\n"))
	var exits []*lab.Daemon
	for _, name := range []string{"first", "second", "third"} {
		h := l.Host(name, l.Internet())
		h.WriteFile("etc/resolv.conf", "nameserver "+web.IPv4().String()+"\n")
		exits = append(exits, h.Daemon("--advertise-exit", client.Bootstrap()))
	}
	exits[1].Binary = l.Released()
	leaked, pinger := inTheClear(web, laptop, ""), laptop.StartPing(web.IPv4(), silence/50)
	l.StartAll(exits...)
	leavesBy := func(exit *lab.Daemon) {
		t.Helper()
		waitSeenAs(l, laptop, web.IPv4(), exit.Host.IPv4())
		waitSeenAs(l, laptop, web.IPv6(), exit.Host.IPv6())
		l.Wait("the exit's answer", lab.Patience, func() bool { return ask(laptop, "udp", netip.MustParseAddr("10.200.0.1")) == web.IPv4() })
	}
	waitStatus(l, client, "first in-use (first in the list)")
	waitStatus(l, client, "second available (standby)")
	waitStatus(l, client, "third available (standby)")
	leavesBy(exits[0])

	gap := laptop.StartPing(web.IPv4(), silence/50)
	exits[0].Host.Link().Drop("") // as if its power were cut
	leavesBy(exits[1])
	t.Log("the longest gap was", gap.Stop().LongestGap)
	waitStatus(l, client, "second in-use (next in the list, as First ")

	exits[1].Stop()
	leavesBy(exits[2])
	exits[2].Stop()
	client.WaitWarning("exit-unavailable", lab.Patience)
	wantBlocked(t, laptop, web.IPv4())
	if pinger.Stop(); leaked() > 0 {
		t.Errorf("%d packets left beside the tunnel", leaked())
	}
}

func TestATagOrAutoTakesTheNearestExitThatAnAdminChose(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	web, laptop := l.Host("web", l.Internet()), l.Host("laptop", l.Internet())
	serveMirror(web)
	admin := laptop.Daemon()
	admin.Token = admin.CLI("network", "create")
	admin.Start()
	near, far := l.Host("near", l.Internet()).Daemon("--advertise-exit"), l.Host("far", l.Internet(), lab.Emulated).Daemon("--advertise-exit")
	far.Host.Link().Emulate(lab.Conditions{Delay: 50 * time.Millisecond})
	near.Token, far.Token = admin.CLI("invite"), admin.CLI("invite", "--tag", "abroad")
	l.StartAll(near, far)
	waitStatus(l, admin, "near available")
	waitStatus(l, admin, "far available")

	admin.CLI("set", "--exit-node", "TAG:Abroad,auto")
	if warning := admin.WaitWarning("exit-missing", lab.Patience); !strings.Contains(warning, "grants.exits") {
		t.Errorf("with no exit that an admin chose, the warning is %q", warning)
	}
	waitSeenAs(l, laptop, web.IPv4(), far.Host.IPv4())
	admin.CLI("policy", "apply", laptop.WriteFile("policy.yaml", "grants: {exits: ["+near.ID()+", 'tag:abroad']}\n"))
	waitStatus(l, admin, "near available (standby)")
	admin.CLI("set", "--exit-node", "auto")
	waitStatus(l, admin, "near in-use (the nearest exit")
	waitSeenAs(l, laptop, web.IPv4(), near.Host.IPv4())
	admin.CLI("revoke", near.ID())
	waitSeenAs(l, laptop, web.IPv4(), far.Host.IPv4())
}

func TestAnExitThatLosesItsWayOutGivesWay(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	s, web := newSite(l, office, "printer"), l.Host("web", l.Internet())
	serveMirror(web)
	laptop := l.Host("laptop", s.lan)
	client := laptop.Start("--exit-node", "first,auto")
	firstHost, _ := s.router("first")
	otherHost, _ := s.router("auto")
	first := firstHost.Daemon("--advertise-exit", client.Bootstrap())
	// Neither another VPN's table nor a route to one public network is a way out.
	firstHost.Run("sh", "-ec", "ip rule add priority 5270 lookup 52; ip route add 198.51.100.0/24 via "+s.printer.IPv4().String())
	l.StartAll(first, otherHost.Daemon("--advertise-exit", client.Bootstrap()))
	waitSeenAs(l, laptop, web.IPv4(), firstHost.IPv4())

	firstHost.Run("ip", "-4", "route", "delete", "default")
	if warning := first.WaitWarning("offer-withdrawn", lab.Patience); !strings.Contains(warning, "IPv4 route") {
		t.Errorf("the warning is %q", warning)
	}
	waitSeenAs(l, laptop, web.IPv4(), otherHost.IPv4())
	waitStatus(l, client, "auto in-use (the nearest exit") // and not for its name
}

func TestAMemberThatCallsItselfLikeAListDoesNotReplaceIt(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	admin := l.Host("laptop", l.Internet()).Daemon()
	admin.Token = admin.CLI("network", "create")
	admin.Start()
	first, other := l.Host("first", l.Internet()).Daemon("--advertise-exit"), l.Host("other", l.Internet()).Daemon("--name", "first second")
	first.Token, other.Token = admin.CLI("invite"), admin.CLI("invite")
	l.StartAll(first, other)
	l.WaitSettled(lab.Patience, admin, first, other)
	admin.CLI("members", "add", first.ID(), "--name", "first")
	waitStatus(l, admin, "first available")
	admin.CLI("set", "--exit-node", "first second")
	waitStatus(l, admin, "first in-use (first in the list)")
}

// BenchmarkFailover cuts the link of an idle member's exit, and times the move to the next and the return.
func BenchmarkFailover(b *testing.B) {
	l := lab.New(b)
	web, laptop := l.Host("web", l.Internet()), l.Host("laptop", l.Internet())
	serveMirror(web)
	client := laptop.Start("--exit-node", "first,second")
	first, second := l.Host("first", l.Internet()).Daemon("--advertise-exit", client.Bootstrap()), l.Host("second", l.Internet()).Daemon("--advertise-exit", client.Bootstrap())
	l.StartAll(first, second)
	timeUntil := func(exit *lab.Daemon) float64 {
		start := time.Now()
		waitStatus(l, client, exit.Host.Name+" in-use")
		waitSeenAs(l, laptop, web.IPv4(), exit.Host.IPv4())
		return time.Since(start).Seconds()
	}
	timeUntil(first)
	client.WaitPath(second, "direct", lab.Patience)
	mend := first.Host.Link().Drop("")
	b.ReportMetric(timeUntil(second), "s/failover")
	mend()
	b.ReportMetric(timeUntil(first), "s/return")
}
