package discovery_test

import (
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestNetcheck(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	r := l.Host("r", l.Internet(), lab.IPv4Only).Start("start")
	if got := netcheck(t, r); got.UDP != "unknown" || got.ClockOffsetMS != nil {
		t.Errorf("alone: %+v", got)
	}
	second := l.Host("second", l.Internet(), lab.IPv4Only).Start("start", r.Bootstrap())
	unwilling := l.Host("unwilling", l.Internet(), lab.IPv4Only).Start("start", r.Bootstrap(), "--relay=false")
	hostA, routerA := home(l, "a", lab.Ordinary)
	hostB, routerB := home(l, "b", lab.Symmetric)
	a, b := hostA.Start("start", r.Bootstrap()), hostB.Start("start", r.Bootstrap())
	l.WaitSettled(lab.Patience, r, second, unwilling, a, b)

	for _, want := range []struct {
		d      *lab.Daemon
		nat    string
		public *lab.Host
	}{{unwilling, "none", unwilling.Host}, {a, "ordinary", routerA.Host}, {b, "symmetric", routerB.Host}} {
		got := netcheck(t, want.d)
		if got.UDP != "works" || got.NAT != want.nat || len(got.Public) != 1 || got.Public[0].Addr() != want.public.IPv4() ||
			got.Reachable != (want.nat == "none") || len(got.Relays) != 2 || got.ClockOffsetMS == nil {
			t.Errorf("%s: %+v", want.d.Host.Name, got)
		}
	}
	text := b.CLI("netcheck")
	for _, want := range []string{"works", "symmetric", routerB.IPv4().String(), "second (", "Clock"} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

func TestTheRecordFollowsTheHost(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	r := l.Host("r", l.Internet()).Start("start")
	host, _ := home(l, "a", lab.Ordinary)
	a := host.Start(r.Bootstrap())
	first, overlay := host.Link(), a.IPv4()
	waitRecord(l, r, a, first.IPv4.String())

	elsewhere := l.NAT(l.Internet(), lab.Ordinary)
	first.Remove()
	host.Attach(elsewhere.LAN)
	waitRecord(l, r, a, elsewhere.IPv4().String())
	if now := record(r, a); strings.Contains(now, first.IPv4.String()+"/") || strings.Contains(now, overlay.String()+"/") {
		t.Errorf("the record still has the old address, or has the tunnel's: %s", now)
	}
}
