package names_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

// cloud is a LAN whose resolver, 10.1.0.2, is behind the gateway and in the default subnet.
type cloud struct {
	*lab.Lab
	t        *testing.T
	lan, far *lab.Net
	server   *lab.Host
	gateway  *lab.Router
}

func newCloud(t *testing.T) cloud {
	t.Parallel()
	c := cloud{Lab: newLab(t), t: t}
	c.far = c.LAN(lab.Subnet("10.1.0.0/24"))
	c.server = c.Host("resolver", c.far)
	startUpstream(t, c.server)
	c.gateway = c.NAT(c.far, lab.Ordinary, lab.Subnet("10.1.5.0/24"))
	c.lan = c.gateway.LAN
	return c
}

func (c cloud) host(name string) *lab.Host {
	h := c.Host(name, c.lan)
	h.Sysctl("net.ipv4.conf.all.rp_filter", "1")
	h.WriteFile("etc/resolv.conf", "nameserver 10.1.0.2\n")
	return h
}

// resolve asks the first server of the host's resolv.conf.
func resolve(h *lab.Host, args ...string) string {
	return strings.TrimSpace(h.Try("dig", append([]string{"-r", "+short", "+tries=1", "+time=1"}, args...)...).Stdout)
}

// resolveOnce allows for a busy machine, and yet asks no second time.
func resolveOnce(h *lab.Host) string { return resolve(h, "+time=10", "www.example") }

func (c cloud) waitDNS(h *lab.Host) {
	c.t.Helper()
	waitFor(c.t, c.Lab, lab.Patience, "the resolver of "+h.Name, public, func() string { return resolve(h, "www.example") })
}

func TestAnAutomaticSubnetAvoidsWhatTheHostNeeds(t *testing.T) {
	c := newCloud(t)
	asker, behindStub, routed := c.host("asker"), c.Host("stub", c.lan), c.Host("routed", c.lan)
	resolved := behindStub.Resolved()
	resolved.Start()
	resolved.Control("dns", "eth0", "10.1.0.2")
	resolved.Control("domain", "eth0", "~example") // which keeps it out of every file
	routed.Run("ip", "route", "replace", "default", "via", "10.1.0.1", "dev", "eth0", "onlink")
	const absent = "/udp/4001/quic-v1/p2p/12D3KooWD3eckifWpRn9wQpMG9R9hX3sD158z7EqHWmweQAJU5SA"
	byName := c.Host("by-name", c.lan)
	byName.WriteFile("etc/hosts", "10.1.0.2 boot.example\n")
	daemons := []*lab.Daemon{
		asker.Daemon(), behindStub.Daemon(), routed.Daemon(),
		c.Host("by-address", c.lan).Daemon("--discovery-bootstrap-peers=/ip4/10.1.0.2" + absent),
		byName.Daemon("--discovery-bootstrap-peers=/dns4/boot.example" + absent),
	}
	for _, d := range daemons {
		d.Args = append(d.Args, "--mdns=false")
	}
	c.StartAll(daemons...)
	for _, d := range daemons {
		if !netip.MustParsePrefix("172.29.1.0/24").Contains(d.IPv4()) {
			t.Errorf("%s took %v", d.Host.Name, d.IPv4())
		}
	}
	c.waitDNS(asker)
	c.waitDNS(behindStub)
}

func TestANetworkKeepsItsAddressesAndTheHostItsResolver(t *testing.T) {
	c := newCloud(t)
	other := c.Host("other", c.lan).Start("--address", "10.1.0.9/24")
	h := c.host("a")
	h.Run("mkdir", "/var/lib/edgevpn")
	a := h.Daemon("--address", "10.1.0.8/24")
	a.Env = []string{"CREDENTIALS_DIRECTORY=/run/credentials/edgevpn.service"} // a service has its block too
	a.Start()
	c.waitDNS(h)
	h.WaitPing(other.IPv4(), lab.Patience)
	c.server.Listen("tcp", ":80")
	h.Dial("tcp", "10.1.0.2:80")
	equal(t, "a warning while no member is in the way", a.Status().Warning("subnet-overlap"), "")

	// A member takes the resolver's address, and serves DNS there.
	rival := c.Host("rival", c.lan).Start("--address", "10.1.0.2/24", "--dns", "10.1.0.2:53", "--dns-forwarder=false")
	if message := a.WaitWarning("subnet-overlap", lab.Patience); !strings.Contains(message, "resolver 10.1.0.2") {
		t.Errorf("the warning is %q", message)
	}
	h.WaitPing(rival.IPv6(), lab.Patience)
	other.Host.WaitPing(rival.IPv4(), lab.Patience)
	waitDig(t, c.Lab, a, "NOERROR", "rival"+domain) // it has a name, and no IPv4 address
	leaked := c.server.Count("input", "udp dport 9")
	h.Try("bash", "-c", "echo for the member >/dev/udp/10.1.0.2/9")
	equal(t, "the resolver", resolveOnce(h), public)
	equal(t, "packets for the member that left in the clear", fmt.Sprint(leaked()), 0)

	h.Run("ip", "link", "del", "edgevpn0")
	h.WaitPing(other.IPv4(), lab.Patience)
	equal(t, "the resolver after a repair", resolveOnce(h), public)
	a.Kill()
	equal(t, "the resolver after a crash", resolveOnce(h), public)
}

func TestOnlyTheUserMakesAMemberTheHostsResolver(t *testing.T) {
	c := newCloud(t)
	// Nobody answers at this address beside the tunnel.
	pihole := c.Host("pihole", c.lan).Daemon("--address", "10.1.0.53/24", "--dns", "10.1.0.53:53")
	a, b := c.host("a").Daemon("--address", "10.1.0.8/24"), c.host("b").Daemon("--address", "10.1.0.9/24", "--dns-in-tunnel", "10.1.0.53")
	for _, d := range []*lab.Daemon{pihole, a, b} {
		d.Host.WriteFile("etc/resolv.conf", "nameserver 10.1.0.53\n")
	}
	taken := pihole.Host.Count("input", "ip saddr 10.1.0.8 udp dport 53")
	c.StartAll(pihole, a, b)
	for _, d := range []*lab.Daemon{pihole, b} {
		waitFor(t, c.Lab, lab.Patience, "a member as the resolver of "+d.Host.Name, "10.1.0.8", func() string { return resolve(d.Host, "a"+domain) })
		equal(t, "the warning of "+d.Host.Name, d.Status().Warning("subnet-overlap"), "")
	}
	if message := a.WaitWarning("subnet-overlap", lab.Patience); !strings.Contains(message, "--dns-in-tunnel 10.1.0.53") {
		t.Errorf("the warning is %q", message)
	}
	a.Host.WaitPing(pihole.IPv6(), lab.Patience)
	c.Always("the member to get no question", 3*time.Second, func() bool { resolve(a.Host, "www.example"); return taken() == 0 })
}

func TestABootstrapPeerInsideTheSubnetStaysWithinReach(t *testing.T) {
	c := newCloud(t)
	boot := c.Host("boot", c.far, lab.IPv4Only).Start("start")
	a := c.host("a").Start("--address", "10.1.0.8/24", boot.Bootstrap())
	c.WaitSettled(lab.Patience, a, boot)

	// Whoever answers for a bootstrap peer's name can make that any member's address.
	shared := boot.Host.IPv4().String()
	c.Host("member", c.lan).Start("--address", shared+"/24")
	a.WaitWarning("subnet-overlap", lab.Patience)
	leaked := c.gateway.Count("forward", "udp dport 9")
	a.Host.Try("bash", "-c", "echo for the member >/dev/udp/"+shared+"/9")
	reached := boot.Host.Count("input", "ip saddr "+c.gateway.IPv4().String()+" meta l4proto { tcp, udp }")
	c.Wait("packets for the bootstrap peer", lab.Patience, func() bool { return reached() > 0 })
	equal(t, "packets for the member that left in the clear", fmt.Sprint(leaked()), 0)
}

func TestMembersOnALANInsideTheSubnetMeetThere(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	lan := l.LAN(lab.Subnet("10.1.5.0/24"))
	a, b := l.Host("a", lan, lab.IPv4Only).Daemon("--address", "10.1.0.1/16"), l.Host("b", lan, lab.IPv4Only).Daemon("--address", "10.1.0.2/16")
	l.StartAll(a, b)
	a.Host.WaitPing(b.IPv4(), lab.Patience)
	a.WaitPath(b, "direct", lab.Patience)
}

func TestAnAcceptedSubnetOrAnExitLeavesTheHostItsDNS(t *testing.T) {
	c := newCloud(t)
	office := c.LAN(lab.Subnet("10.1.0.0/25"), lab.NoMulticast)
	printer := c.Host("printer", office) // which has the resolver's address, and serves DNS too
	startUpstream(t, printer)
	scanner := c.Host("scanner", office)
	router := c.Host("router", c.lan)
	router.Attach(office)
	router.Start("--address", "10.9.0.1/24", "--advertise-routes", "10.1.0.0/25")
	a := c.host("a").Start("--address", "10.9.0.2/24", "--accept-routes")
	c.Wait("the route", lab.Patience, func() bool {
		return strings.Contains(a.Host.Run("ip", "route", "get", scanner.IPv4().String()), "edgevpn0")
	})
	beside := c.server.Count("input", "udp dport 53")
	c.Wait("a question to reach the host's resolver", lab.Patience, func() bool {
		before := beside()
		return resolve(a.Host, "www.example") == public && beside() > before && strings.Contains(a.Host.Run("ip", "rule"), "dport 53")
	})
	taken := printer.Count("input", "udp dport 53")
	equal(t, "the resolver", resolveOnce(a.Host), public)
	equal(t, "questions that the router took", fmt.Sprint(taken()), 0)
	printer.Listen("tcp", ":631")
	a.Host.Dial("tcp", "10.1.0.2:631")
	// This one is in the office alone.
	startUpstream(t, scanner)
	a.Host.WriteFile("etc/resolv.conf", "nameserver "+scanner.IPv4().String()+"\n")
	c.Wait("the former resolver to be forgotten", lab.Patience, func() bool { return !strings.Contains(a.Host.Run("ip", "rule"), "dport") })
	c.waitDNS(a.Host)

	exit := c.host("exit").Daemon("--address", "10.1.0.20/24", "--advertise-exit")
	user := c.host("user").Daemon("--address", "10.1.0.21/24", "--exit-node", "exit")
	exit.Token = c.NewToken()
	user.Token = exit.Token
	c.StartAll(exit, user)
	direct := c.gateway.Count("forward", fmt.Sprint("ip saddr ", user.Host.IPv4(), " udp dport 53"))
	c.waitDNS(user.Host)
	equal(t, "questions beside the exit", fmt.Sprint(direct()), 0)
}
