package routes

import (
	"fmt"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestARuleOpensARouterOrTheNetworkBehindItAndNotBoth(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	s := newSite(l, office, "printer")
	admin := l.Host("admin", l.Internet()).Daemon("--accept-routes")
	admin.Token = admin.CLI("network", "create")
	admin.Start()
	gateway, inside := s.router("gateway")
	serveMirror(gateway)
	router := gateway.Daemon("--advertise-routes", office)
	router.Token = admin.CLI("invite")
	router.Start()
	l.WaitSettled(lab.Patience, admin, router)

	// The tag comes from the policy alone.
	open := func(to string) {
		admin.CLI("policy", "apply", admin.Host.WriteFile("policy.yaml", fmt.Sprintf(
			"tags: {staff: [%s]}\ngrants: {routes: {%s: %s}}\nrules: [{from: 'tag:staff', to: %s}]\n", admin.ID(), office, router.ID(), to)))
	}
	atPrinter := s.printer.Count("input", "tcp dport 80")
	open(router.ID())
	waitRoute(admin, office, "in-use", 1)
	waitSeenAs(l, admin.Host, router.IPv4(), admin.IPv4())
	l.Wait("the router to refuse what is for the printer", lab.Patience, func() bool {
		wantBlocked(t, admin.Host, s.printer.IPv4())
		return atPrinter()+router.Status().Counters["tunnel_drop_filtered"] > 0
	})
	if atPrinter() > 0 {
		t.Errorf("a rule for the router let %d packets through to the printer", atPrinter())
	}

	open(office)
	waitSeenAs(l, admin.Host, s.printer.IPv4(), inside.IPv4)
	wantBlocked(t, admin.Host, router.IPv4())
}

func TestOnlyTheNamedRoutersSubnetsAreUsed(t *testing.T) {
	t.Parallel()
	const branch = "192.168.60.0/24"
	l := lab.New(t)
	east, west := newSite(l, office, "printer"), newSite(l, branch, "till")
	eastHost, inside := east.router("east")
	westHost, _ := west.router("west")
	bootstrap := eastHost.Start("--advertise-routes", office).Bootstrap()
	client := l.Host("laptop", l.Internet()).Daemon("--accept-routes-from", "east", bootstrap)
	l.StartAll(client, westHost.Daemon("--advertise-routes", branch, bootstrap))

	waitSeenAs(l, client.Host, east.printer.IPv4(), inside.IPv4)
	waitRoute(client, branch, "available", 1)
	wantBlocked(t, client.Host, west.printer.IPv4())
}
