package discovery_test

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestMDNSAnswersOnlyOnTheLAN(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	host := l.Host("public", l.Internet())
	public, local := host.IPv4(), host.Attach(lan).IPv4
	d, member := host.Start(), l.Host("member", lan).Start()
	member.Host.WaitPing(d.IPv4(), lab.Patience)
	neighbour, stranger := l.Host("neighbour", lan), l.Host("stranger", l.Internet())
	service := network(t, l).MDNS + ".local."
	ask := func(from *lab.Host, at netip.Addr) net.Conn {
		const directly = 1 << 15
		c := from.Dial("udp", netip.AddrPortFrom(at, 5353).String())
		question, _ := (&dns.Msg{Question: []dns.Question{{Name: service, Qtype: dns.TypePTR, Qclass: dns.ClassINET | directly}}}).Pack()
		if _, err := c.Write(question); err != nil {
			t.Fatal(err)
		}
		return c
	}
	astray := host.Count("output", fmt.Sprintf("udp sport 5353 ip daddr { %v, %v }", stranger.IPv4(), member.IPv4()))

	// Only one of the sockets on the port gets a unicast question, and while the node browses that may be another.
	answers := 0
	l.Wait("answers to the neighbour", lab.Patience, func() bool {
		ask(stranger, public)
		ask(member.Host, d.IPv4())
		c, answer := ask(neighbour, local), make([]byte, 9000)
		_ = c.SetDeadline(time.Now().Add(time.Second))
		if n, _ := c.Read(answer); strings.Contains(string(answer[:n]), d.ID()) {
			answers++
		}
		return answers == 10
	})
	if n := astray(); n > 0 {
		t.Errorf("%d answers went to the Internet or through the tunnel", n)
	}
}

// There the stock library's browser reads the answers.
func TestMembersMeetByMDNSWithoutIPv4(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	a, b := l.Host("a", lan, lab.IPv6Only).Start(), l.Host("b", lan, lab.IPv6Only).Start()
	a.Host.WaitPing(b.IPv6(), lab.Patience)
}
