package discovery_test

import (
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestAllRestartWithTheBootstrapPeerGone(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	r := l.Host("r", l.Internet()).Start("start")
	homeA, routerA := home(l, "a", lab.Ordinary)
	homeB, routerB := home(l, "b", lab.Ordinary)
	a, b := homeA.Daemon(r.Bootstrap()), homeB.Daemon(r.Bootstrap())
	l.StartAll(a, b)
	waitRecord(l, a, b, routerB.IPv4().String())
	waitRecord(l, b, a, routerA.IPv4().String())

	r.Kill()
	a.Stop()
	b.Stop()
	routerA.ForgetMappings()
	routerB.ForgetMappings()
	l.StartAll(a, b)
	pingAll(lab.Patience, a, b)
}

func TestNothingIsSentToANonMember(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	quiet := []string{"--dht=false", "--mdns=false"}
	hostR := l.Host("r", l.Internet(), lab.IPv4Only)
	hostP := l.Host("p", l.Internet(), lab.IPv4Only)
	hostA, routerA := home(l, "a", lab.Ordinary)
	hostB, routerB := home(l, "b", lab.Symmetric)
	members := fmt.Sprintf("{ %s, %s, %s, %s, %s, %s }", hostR.IPv4(), hostP.IPv4(), routerA.IPv4(), routerB.IPv4(), hostA.IPv4(), hostB.IPv4())
	strays := map[string]func() uint64{}
	for name, count := range map[*lab.Host]string{hostR: "output", hostP: "output", routerA.Host: "forward", routerB.Host: "forward"} {
		strays[name.Name] = name.Count(count, "meta l4proto { tcp, udp } ip daddr != "+members)
	}
	strays["mDNS or DNS"] = hostA.Count("output", "udp dport { 53, 5353 }")
	sent := hostR.Count("output", "meta l4proto udp ip daddr "+members)

	r := hostR.Start(quiet...)
	flags := append([]string{r.Bootstrap()}, quiet...)
	p, a, b := hostP.Daemon(flags...), hostA.Daemon(flags...), hostB.Daemon(flags...)
	l.StartAll(p, a, b)
	pingAll(lab.Patience, r, p, a, b)
	l.WaitSettled(lab.Patience, r, p, a, b)
	for name, count := range strays {
		if count() > 0 {
			t.Errorf("%s: %d packets to non-members", name, count())
		}
	}
	if sent() == 0 {
		t.Error("the counters count nothing")
	}
	wantCalmLog(t, r, p, a, b)
}

func TestNoBootstrapPeerReachable(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	r := l.Host("r", l.Internet()).Start("start")
	r.Stop()
	lan := l.NAT(l.Internet(), lab.Ordinary).LAN
	a, b := l.Host("a", lan).Daemon(r.Bootstrap()), l.Host("b", lan).Daemon(r.Bootstrap())
	l.StartAll(a, b)
	pingAll(lab.Patience, a, b)
	if warning := a.WaitWarning("bootstrap-unreachable", lab.Patience); !strings.Contains(warning, r.Host.IPv4().String()) {
		t.Errorf("the warning names no address: %s", warning)
	}
	a.WaitLog("bootstrap-unreachable", lab.Patience)

	r.Start()
	l.WaitSettled(lab.Patience, a, b, r)
	a.WaitFor("the warning to go", lab.Patience, func(s lab.Status) bool { return len(s.Warnings) == 0 })
	wantCalmLog(t, a, b)
}

func TestBootstrapNameIsLookedUpAfresh(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	r := l.Host("r", l.Internet()).Start("start", "--port=4001")
	var (
		answer atomic.Pointer[net.IP]
		asked  atomic.Int64
	)
	resolver := l.Host("resolver", l.Internet())
	server := &dns.Server{PacketConn: resolver.ListenPacket("udp4", ":53"), Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply, question := new(dns.Msg).SetReply(query), query.Question[0]
		reply.RecursionAvailable = true
		if ip := answer.Load(); ip == nil || question.Name != "vpn.example.org." {
			reply.Rcode = dns.RcodeNameError
		} else if question.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: *ip}}
		}
		asked.Add(1)
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = server.ActivateAndServe() }() // until the lab closes its socket

	host, _ := home(l, "a", lab.Ordinary)
	host.WriteFile("etc/resolv.conf", fmt.Sprintln("nameserver", resolver.IPv4()))
	a := host.Start("start", bootstrapFlag+"/dns/vpn.example.org/udp/4001/quic-v1/p2p/"+r.ID())
	l.Wait("several lookups to fail", lab.Patience, func() bool { return asked.Load() >= 6 })
	answer.Store(new(net.IP(r.Host.IPv4().AsSlice())))
	l.WaitSettled(lab.Patience, a, r)

	// The peer comes back elsewhere, and cannot dial in through the NAT.
	r.Stop()
	r.Host.Link().Renumber()
	answer.Store(new(net.IP(r.Host.IPv4().AsSlice())))
	r.Start()
	waitRecord(l, a, r, r.Host.IPv4().String()+"/")
}

func TestBootstrapPeerOfAnotherNetwork(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	r := l.Host("r", l.Internet()).Start("start")
	a := l.Host("a", l.Internet()).Daemon("start", r.Bootstrap())
	a.Token = l.NewToken()
	a.Start().WaitWarning("wrong-token", lab.Patience)
	l.Always("the refused node to hold back", 2*time.Second, func() bool { return r.Status().Counters["hello_wrong_token"] <= 2 })
}

func TestWebSocketOnPort443(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	r := l.Host("r", l.Internet()).Start("--listen-maddrs=/ip4/0.0.0.0/tcp/443/ws")
	host, router := home(l, "a", lab.Ordinary)
	router.Firewall("forward", "tcp dport 443 accept", "tcp sport 443 accept", "drop")
	requests := router.Count("forward", "tcp dport 443 tcp doff 8 @th,256,32 0x47455420") // "GET "
	a := host.Start(fmt.Sprintf("%s/ip4/%s/tcp/443/ws/p2p/%s", bootstrapFlag, r.Host.IPv4(), r.ID()))
	pingAll(lab.Patience, a, r)
	if requests() == 0 {
		t.Error("no HTTP request crossed the router")
	}
	a.WaitWarning("udp-blocked", lab.Patience)
	if got := netcheck(t, a); got.UDP != "blocked" {
		t.Errorf("netcheck: %+v", got)
	}
}

func TestAnnouncedPortForward(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	hostF, router := home(l, "f", lab.Symmetric)
	router.Forward(5000, hostF, 4001)
	announced := fmt.Sprintf("/ip4/%s/udp/5000/quic-v1", router.IPv4())
	f := hostF.Start("--port=4001", "--announce-maddrs="+announced)
	address := f.Status().Self.Listen[0]
	if address != announced+"/p2p/"+f.ID() {
		t.Fatalf("status lists %s first", address)
	}
	// The others can meet only through the member with the forwarded port.
	hostA, _ := home(l, "a", lab.Symmetric)
	hostB, _ := home(l, "b", lab.Symmetric)
	a, b := hostA.Daemon(bootstrapFlag+address), hostB.Daemon(bootstrapFlag+address)
	l.StartAll(a, b)
	pingAll(lab.Patience, a, b, f)
	a.WaitPath(f, "direct", lab.Patience)
}
