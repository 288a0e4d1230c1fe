package routes

import (
	"errors"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/internal/lab"
)

// systemd-resolved ties each question to the link that named the server, whatever the routes say.
func TestSystemdResolvedAsksOnlyThroughTheExit(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	web, gateway := l.Host("web", l.Internet()), l.Host("gateway", l.Internet())
	serveDNS(web, web.IPv4())
	gateway.WriteFile("etc/resolv.conf", "nameserver "+web.IPv4().String()+"\n")
	exit := gateway.Start("--advertise-exit", "--port", "4001")

	home := newSite(l, "192.168.60.0/24", "modem")
	modem := home.printer
	modem.Run("ip", "address", "add", "fe80::1/64", "dev", "eth0", "nodad")
	serveDNS(modem, gateway.IPv4())
	laptop, atHome := home.router("laptop")
	uplink := laptop.Link().Name
	resolved := laptop.Resolved()
	resolved.Start()
	resolved.Control("dns", atHome.Name, modem.IPv4().String())

	// The daemon's own question, about this name, is the only kind that may pass beside the exit.
	client := laptop.Start("--exit-node", "gateway", "--discovery-bootstrap-peers", "/dns4/example.com/udp/4001/quic-v1/p2p/"+exit.ID())
	client.WaitPath(exit, "direct", lab.Patience)
	laptop.WaitPing(web.IPv4(), lab.Patience)
	const question = "meta l4proto { tcp, udp } th dport { 53, 853 }"
	atModem, atWeb := modem.Count("input", question), inTheClear(web, laptop, question)

	lookUp := func(name string) netip.Addr {
		resolved.Control("flush-caches")
		// It waits 5 s or more for a silent server, so none may be.
		return askAbout(laptop, &dns.Client{Net: "tcp", Timeout: 4500 * time.Millisecond}, netip.MustParseAddr("127.0.0.53"), name)
	}
	for _, servers := range [][]string{
		{atHome.Name, modem.IPv4().String()}, {atHome.Name, modem.IPv6().String()}, {atHome.Name, "fe80::1", modem.IPv4().String()},
		{uplink, web.IPv4().String()}, {uplink, web.IPv6().String()},
	} {
		resolved.Control("revert", atHome.Name)
		resolved.Control(append([]string{"dns"}, servers...)...)
		for _, name := range []string{"short.example.org.", "long.example.org."} {
			if got := lookUp(name); got != web.IPv4() {
				t.Errorf("with the servers %v, %s is %v", servers, name, got)
			}
		}
	}

	resolved.Control("revert", uplink)
	resolved.Control("dnsovertls", atHome.Name, "opportunistic")
	resolved.Control("dns", atHome.Name, modem.IPv4().String())
	if got := lookUp("short.example.org."); got != web.IPv4() {
		t.Errorf("where it tries TLS first, the answer is %v", got)
	}
	if _, err := laptop.DialContext(t.Context(), "tcp", netip.AddrPortFrom(modem.IPv4(), 853).String()); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("TLS to the modem's DNS gave %v", err)
	}

	resolved.Control("dnsovertls", atHome.Name, "no")
	resolved.Control("dns", uplink, web.IPv4().String(), web.IPv6().String())
	resolved.Control("dns", atHome.Name, modem.IPv4().String(), modem.IPv6().String(), "fe80::1")
	client.Kill()
	if got := ask(laptop, "udp", netip.MustParseAddr("127.0.0.53")); got.IsValid() {
		t.Errorf("DNS answers %v after a crash", got)
	}
	if atModem() > 0 || atWeb() > 0 {
		t.Errorf("%d questions reached the modem, and %d the internet, beside the tunnel", atModem(), atWeb())
	}

	// With no peer remembered, only its own question can lead the daemon to the exit.
	resolved.Control("revert", uplink)
	client.StateDir += "-new"
	client.Start().WaitPath(exit, "direct", lab.Patience)
	if atModem() == 0 {
		t.Error("the daemon found the exit without a question")
	}
}
