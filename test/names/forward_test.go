package names_test

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/internal/lab"
)

// public is the address that the upstream has for every name.
const public = "203.0.113.80"

// upstream is a LAN's own DNS server.
type upstream struct {
	address netip.Addr
	mu      sync.Mutex
	asked   []string
}

func startUpstream(t *testing.T, h *lab.Host) *upstream {
	u, started := &upstream{address: h.IPv4()}, make(chan struct{})
	server := &dns.Server{PacketConn: h.ListenPacket("udp4", ":53"), Handler: u, NotifyStartedFunc: func() { close(started) }}
	go func() { _ = server.ActivateAndServe() }()
	<-started
	t.Cleanup(func() { _ = server.Shutdown() })
	return u
}

func (u *upstream) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	q, answer := query.Question[0], new(dns.Msg).SetReply(query)
	u.mu.Lock()
	u.asked = append(u.asked, q.Name)
	u.mu.Unlock()
	if answer.RecursionAvailable = true; q.Qtype == dns.TypeA {
		answer.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 300}, A: net.ParseIP(public)}}
	}
	if query.IsEdns0() != nil {
		answer.SetEdns0(1232, false)
	}
	_ = w.WriteMsg(answer)
}

// count returns how many questions held that text.
func (u *upstream) count(text string) string {
	u.mu.Lock()
	defer u.mu.Unlock()
	return fmt.Sprint(strings.Count(strings.Join(u.asked, " "), text))
}

func TestOtherNamesGoUpstreamAndOnlyForThoseWhoMayAsk(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	lan := l.LAN()
	router, stranger, guest := startUpstream(t, l.Host("router", lan)), l.Host("stranger", lan), l.Host("guest", lan)
	a := l.Host("a", lan).Daemon("--address", "10.1.0.1/24", "--dns", ":53", "--dns-client", guest.IPv4().String())
	b := l.Host("b", lan).Daemon("--address", "10.1.0.2/24", "--dns-allow", "corp.example", "--dns-forward-server", router.address.String())
	l.StartAll(a, b)

	// The host's resolv.conf names the daemon, and then the router too.
	a.WaitWarning("dns-no-upstream", lab.Patience)
	a.Host.WriteFile("etc/resolv.conf", "nameserver 127.0.0.1\nnameserver "+router.address.String()+"\n")
	resolve := func(name string) string { return strings.TrimSpace(a.Host.Try("dig", "-r", "+short", name).Stdout) }
	waitFor(t, l, lab.Patience, "b's name", "10.1.0.2", func() string { return resolve("b" + domain) })
	a.WaitFor("the warning to go", lab.Patience, func(s lab.Status) bool { return s.Warning("dns-no-upstream") == "" })
	for range 3 {
		equal(t, "a public name", resolve("www.example"), public)
	}
	equal(t, "questions that reached the router", router.count("www.example"), 1)
	equal(t, "a missing member", resolve("nobody"+domain), "")
	equal(t, "questions about members that reached the router", router.count("edgevpn"), 0)

	a.CLI("dns", "add", "bank.example", "10.1.0.1")
	if out := a.CLI("dns", "add", "git.corp.example", "10.1.0.1"); !strings.Contains(out, "--dns-allow corp.example") {
		t.Errorf("nothing says where the name resolves: %s", out)
	}
	l.WaitSettled(lab.Patience, a, b)
	waitDig(t, l, b, "10.1.0.1", "git.corp.example")
	equal(t, "a name outside what b allows", dig(b, "bank.example"), public)
	equal(t, "a name that a does not allow", resolve("git.corp.example"), public)

	onLAN, onTunnel := netip.AddrPortFrom(a.Host.IPv4(), 53), netip.MustParseAddrPort("10.1.0.1:53")
	equal(t, "a member's question", digAt(b.Host, onTunnel, "www.example"), public)
	equal(t, "the host's own question", digAt(a.Host, onLAN, "www.example"), public)
	equal(t, "an allowed client's question", digAt(guest, onLAN, "+tcp", "b"+domain), "10.1.0.2")
	for _, name := range []string{"www.example", "b" + domain} {
		equal(t, "a stranger's question", digAt(stranger, onLAN, name), "REFUSED")
		equal(t, "a stranger's question over IPv6", digAt(stranger, netip.AddrPortFrom(a.Host.IPv6(), 53), name), "REFUSED")
		equal(t, "a stranger's question over TCP", digAt(stranger, onLAN, "+tcp", name), "no answer")
	}
	equal(t, "a stranger's question to the default", digAt(stranger, netip.AddrPortFrom(b.Host.IPv4(), 15353), "www.example"), "no answer")

	a.Kill()
	if out := resolve("www.example"); !strings.HasSuffix(out, public) {
		t.Errorf("a public name after a crash: %s", out)
	}
}
