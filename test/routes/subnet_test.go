package routes

import (
	"net/netip"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

// site is a LAN with a mirror on it, which has no route to anywhere else.
type site struct {
	*lab.Lab
	lan     *lab.Net
	printer *lab.Host
}

func newSite(l *lab.Lab, subnet, name string) site {
	s := site{Lab: l, lan: l.LAN(lab.Subnet(subnet), lab.NoMulticast)}
	s.printer = l.Host(name, s.lan)
	serveMirror(s.printer)
	return s
}

// router adds a host that is on the site and on the Internet.
func (s site) router(name string) (h *lab.Host, inside *lab.Link) {
	h = s.Host(name, s.lan)
	inside = h.Link()
	h.Attach(s.Internet())
	return h, inside
}

func TestASubnetIsUsedOnlyWhenAskedAndTheHostIsLeftAsFound(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	s := newSite(l, office, "printer")
	gateway, inside := s.router("gateway")
	gateway.Sysctl("net.ipv4.conf.all.accept_redirects", "0")
	gateway.Sysctl("net.ipv4.conf.eth1.forwarding", "1")
	gateway.Sysctl("net.ipv6.conf.eth0.forwarding", "1")
	office6 := netip.PrefixFrom(inside.IPv6, 64).Masked().String()
	laptop := l.Host("laptop", l.Internet())
	gatewayBefore, laptopBefore := settings(gateway), settings(laptop)

	router := gateway.Start("--advertise-routes", office+", "+office6)
	env := laptop.WriteFile("env", "")
	client := laptop.Start(router.Bootstrap(), "--env-file", env)
	waitRoute(client, office, "available", 1)
	wantBlocked(t, laptop, s.printer.IPv4())

	laptop.WriteFile("env", "EDGEVPNACCEPTROUTES=true\n")
	client.Signal(syscall.SIGHUP)
	waitSeenAs(l, laptop, s.printer.IPv4(), inside.IPv4)
	waitSeenAs(l, laptop, s.printer.IPv6(), inside.IPv6)
	laptop.Copy(s.printer, s.printer.IPv4(), 2<<20)
	if text := strings.Join(strings.Fields(client.CLI("status")), " "); !strings.Contains(text, office+" gateway in-use") {
		t.Errorf("status does not show the route: %s", text)
	}
	if got := gateway.Run("cat", "/proc/sys/net/ipv6/conf/eth1/accept_ra"); got != "2" {
		t.Errorf("the router no longer heeds router advertisements: accept_ra is %s", got)
	}

	// The forwarding is for members, and joins the router's own networks no more than before.
	out := laptop.Count("input", "ip saddr "+s.printer.IPv4().String()+" icmp type echo-request")
	s.printer.Run("ip", "route", "add", "default", "via", inside.IPv4.String())
	if s.printer.Ping(laptop.IPv4()); out() > 0 {
		t.Error("the router forwards from its LAN to its uplink")
	}

	router.Kill()
	router.Args = nil
	router.Start()
	waitRoute(client, office, "", 0)
	router.Stop()
	wantSettings(t, gateway, gatewayBefore)
	client.Stop()
	wantSettings(t, laptop, laptopBefore)
}

func TestASecondRouterTakesOverWithinTenSeconds(t *testing.T) {
	l := lab.New(t, lab.Large)
	s := newSite(l, office, "printer")
	client := l.Host("laptop", l.Internet()).Start("--accept-routes")
	var routers []*lab.Daemon
	for _, name := range []string{"first", "second"} {
		h, _ := s.router(name)
		routers = append(routers, h.Daemon("--advertise-routes", office, "--accept-routes", client.Bootstrap()))
	}
	l.StartAll(routers...)
	if waitRoute(client, office, "in-use", 2).Via == routers[1].ID() {
		routers[0], routers[1] = routers[1], routers[0]
	}
	client.Host.WaitPing(s.printer.IPv4(), lab.Patience)

	routers[0].Kill()
	t.Log("the second router took over after", client.Host.WaitPing(s.printer.IPv4(), 10*time.Second))
	if got := waitRoute(client, office, "in-use", 2).Via; got != routers[1].ID() {
		t.Errorf("the route is through %s, want %s", got, routers[1].ID())
	}
}

func TestARouteCapturesNeitherTheOwnLANNorTheTunnel(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	s := newSite(l, office, "printer")
	gateway, inside := s.router("gateway")
	home := newSite(l, "192.168.60.0/24", "television")
	laptop, atHome := home.router("laptop")
	laptop.Sysctl("net.ipv4.conf.all.rp_filter", "1")
	laptop.Link().Drop("ether type ip6")

	// The last holds both ends of the tunnel.
	router := gateway.Start("--advertise-routes", "192.168.0.0/16,192.168.60.0/24,192.168.60.2,192.0.0.128/25")
	client := laptop.Start("--accept-routes", router.Bootstrap())
	waitRoute(client, "192.168.60.2/32", "local", 1)
	waitRoute(client, "192.0.0.128/25", "in-use", 1)
	waitSeenAs(l, laptop, s.printer.IPv4(), inside.IPv4)
	waitSeenAs(l, laptop, home.printer.IPv4(), atHome.IPv4)
	client.WaitPath(router, "direct", lab.Patience)
	laptop.Copy(s.printer, s.printer.IPv4(), 1<<20)
}

func TestClaimingAnAddressCapturesNoRouteAndPosesAsNoNeighbour(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	s := newSite(l, office, "printer")
	gateway, inside := s.router("gateway")
	router := gateway.Start("--address", "10.1.0.1/24", "--advertise-routes", office)
	laptop := l.Host("laptop", l.Internet()).Daemon("--address", "10.1.0.2/24", "--accept-routes", router.Bootstrap())
	desk, _ := s.router("desk")
	plain := desk.Daemon("--address", "10.1.0.3/24", router.Bootstrap())
	claimant := l.Host("claimant", l.Internet()).Daemon("--address", s.printer.IPv4().String()+"/24", router.Bootstrap())
	l.StartAll(laptop, plain, claimant)
	l.WaitSettled(lab.Patience, router, laptop, plain, claimant)

	waitSeenAs(l, laptop.Host, s.printer.IPv4(), inside.IPv4)
	claimant.Host.Run("ip", "route", "add", "10.1.0.0/24", "dev", "edgevpn0")
	for _, d := range []*lab.Daemon{router, laptop, plain} {
		pinger := claimant.Host.StartPing(d.IPv4(), silence/10)
		d.WaitFor("the claimant's packets to be dropped", lab.Patience, func(s lab.Status) bool { return s.Counters["tunnel_drop_source"] > 0 })
		pinger.Stop()
	}
}

func TestAClaimDrawsNothingWhileTheExitIsMissing(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	public := netip.MustParseAddr("203.0.113.9")
	claimant := l.Host("claimant", l.Internet()).Start("--address", public.String()+"/24")
	serveMirror(claimant.Host)
	claimant.Host.Run("ip", "route", "add", "10.1.0.0/24", "dev", "edgevpn0")
	laptop := l.Host("laptop", l.Internet()).Start("--address", "10.1.0.2/24", "--exit-node", "gateway", claimant.Bootstrap())
	l.WaitSettled(lab.Patience, claimant, laptop)
	laptop.Host.WaitPing(claimant.IPv6(), lab.Patience)

	drawn := claimant.Host.Count("prerouting", "ip daddr "+public.String())
	if wantBlocked(t, laptop.Host, public); drawn() > 0 {
		t.Errorf("the claimant got %d packets for the internet", drawn())
	}
}

func TestTwoSitesReachEachOther(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	const branch = "192.168.60.0/24"
	east, west := newSite(l, office, "printer"), newSite(l, branch, "till")
	eastHost, eastInside := east.router("east")
	westHost, westInside := west.router("west")
	first := eastHost.Start("--advertise-routes", office, "--accept-routes")
	westHost.Start("--advertise-routes", branch, "--accept-routes-from", "East", first.Bootstrap())
	east.printer.Run("ip", "route", "add", branch, "via", eastInside.IPv4.String())
	waitSeenAs(l, east.printer, west.printer.IPv4(), westInside.IPv4)
}

func TestTheRouterFlagLeavesRoutesAndNATToTheUser(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	s := newSite(l, office, "printer")
	gateway, inside := s.router("gateway")
	gateway.Sysctl("net.ipv4.ip_forward", "1")
	s.printer.Run("ip", "route", "add", "10.1.0.0/24", "via", inside.IPv4.String())
	router := gateway.Start("--address", "10.1.0.1/24", "--router", "10.1.0.1")
	client := l.Host("laptop", l.Internet()).Start("--address", "10.1.0.2/24", "--router", "10.1.0.1", router.Bootstrap())
	client.Host.Run("ip", "route", "add", office, "dev", "edgevpn0")
	waitSeenAs(l, client.Host, s.printer.IPv4(), client.IPv4())
}

// readOnlyParameters is the wrapper of a daemon that runs as in a container.
func readOnlyParameters() []string {
	return []string{"unshare", "--mount", "sh", "-c", `mount --bind -o ro /proc/sys /proc/sys &&
		exec setpriv --bounding-set=-all,+net_admin --inh-caps=-all "$@"`, "sh"}
}

func TestAContainerNeedsForwardingToBeOnAlready(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	h := l.Host("container", l.Internet())
	before := settings(h)
	d := h.Daemon("--advertise-routes", office, "--advertise-exit")
	d.Wrapper = readOnlyParameters()
	if code := d.Launch().Wait(lab.Patience); code != 1 || !strings.Contains(d.Log(), "--sysctl net.ipv4.ip_forward=1") {
		t.Errorf("with read-only parameters, the daemon ended with code %d and said %s", code, d.Log())
	}
	wantSettings(t, h, before)

	h.Sysctl("net.ipv4.ip_forward", "1")
	waitRoute(d.Start(), office, "offered", 1)
	d.Stop()
}

// A container engine that starts later finds forwarding on, and never sets it again.
func TestForwardingStaysOnForABridgeThatCameLater(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	h := l.Host("server", l.Internet())
	d := h.Start("--advertise-exit")
	h.Run("sh", "-c", "ip link add docker0 type bridge && ip address add 172.17.0.1/16 dev docker0")
	d.Stop()
	if got := h.Run("cat", "/proc/sys/net/ipv4/ip_forward", "/proc/sys/net/ipv6/conf/all/forwarding"); got != "1\n0" {
		t.Errorf("forwarding of IPv4 and IPv6 is %q", got)
	}
	if !regexp.MustCompile(`(?i)warn.*forwards between all its networks.*docker0`).MatchString(d.Log()) {
		t.Errorf("there is no warning in %s", d.Log())
	}
}

func TestAManagedNetworkSaysWhoMayOffer(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	s := newSite(l, office, "printer")
	admin := l.Host("admin", l.Internet()).Daemon("--accept-routes")
	admin.Token = admin.CLI("network", "create")
	admin.Start()
	gateway, inside := s.router("gateway")
	router := gateway.Daemon("--advertise-routes", office, "--advertise-exit")
	router.Token = admin.CLI("invite")
	router.Start().WaitWarning("route-not-granted", lab.Patience)
	l.WaitSettled(lab.Patience, admin, router)
	wantBlocked(t, admin.Host, s.printer.IPv4())

	admin.CLI("members", "add", router.ID(), "--name", "gateway")
	apply := func(policy string) { admin.CLI("policy", "apply", admin.Host.WriteFile("policy.yaml", policy)) }
	apply("grants:\n  routes: {192.168.0.0/16: gateway}\n  exits: [admin]\n")
	waitSeenAs(l, admin.Host, s.printer.IPv4(), inside.IPv4)
	router.WaitWarning("exit-not-granted", lab.Patience)

	apply("grants:\n  exits: [admin]\n")
	waitRoute(admin, office, "", 0)
	wantBlocked(t, admin.Host, s.printer.IPv4())
}
