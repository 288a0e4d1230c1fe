package paths

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// reachAt requires a client behind a strict firewall to get QUIC and a direct path to the server at that address.
func reachAt(t *testing.T, l *lab.Lab, server, client *lab.Host, at netip.Addr, args ...string) {
	t.Helper()
	client.Firewall("input", "meta l4proto udp ct state new drop")
	server.Firewall("input", "tcp dport 4001 drop")
	s := server.Start(append(args, "--address", "10.1.0.1/24", "--port", "4001", "--mdns=false")...)
	family := map[bool]string{true: "ip4", false: "ip6"}[at.Is4()]
	client.Firewall("output", fmt.Sprintf("oifname eth0 meta l4proto { tcp, udp } %s daddr != %v drop", strings.TrimSuffix(family, "4"), at))
	c := client.Start("--address", "10.1.0.2/24", fmt.Sprintf("--discovery-bootstrap-peers=/%s/%v/udp/4001/quic-v1/p2p/%s", family, at, s.ID()))
	l.WaitSettled(lab.Patience, s, c)
	waitPath(c, s, "direct", lab.Patience)
	copyBothWays(c, s, 1<<20)
	if got := c.Status().Peer(s.ID()).Endpoint; got != netip.AddrPortFrom(at, 4001).String() {
		t.Errorf("the client sends to %s", got)
	}
}

func TestAFloatingAddressAnswers(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	provider := l.NAT(l.Internet(), lab.Symmetric, lab.Subnet("10.16.0.0/24"))
	server := l.Host("server", provider.LAN)
	server.Run("ip", "address", "add", "10.16.0.9/24", "dev", "eth0")
	provider.Nft("add rule ip router prerouting udp dport 4001 iifname eth1 dnat to 10.16.0.9")
	reachAt(t, l, server, l.Host("client", l.Internet(), lab.IPv4Only), provider.IPv4(), "--offload=false")
}

// The server has two links to its router, and prefers the first.
func TestAnAnswerLeavesTheWayItsQuestionCame(t *testing.T) {
	t.Parallel()
	for _, family := range []string{"-4", "-6"} {
		for _, back := range []string{"by the second link", "by the first, since the second has no route"} {
			t.Run(family+" "+back, func(t *testing.T) {
				t.Parallel()
				l := lab.New(t)
				only, of := lab.IPv4Only, func(k *lab.Link) netip.Addr { return k.IPv4 }
				if family == "-6" {
					only, of = lab.IPv6Only, func(k *lab.Link) netip.Addr { return k.IPv6 }
				}
				router, server, client := l.Host("router", nil, only), l.Host("server", nil, only), l.Host("client", nil, only)
				router.Sysctl("net.ipv4.ip_forward", "1")
				router.Sysctl("net.ipv6.conf.all.forwarding", "1")
				connect := func(h *lab.Host, metric string) (own, gateway *lab.Link) {
					lan := l.LAN()
					if own, gateway = h.Attach(lan), router.Attach(lan); metric != "" {
						h.Run("ip", family, "route", "add", "default", "via", of(gateway).String(), "metric", metric)
					}
					return own, gateway
				}
				connect(client, "1")
				_, first := connect(server, "1")
				metric := ""
				if back == "by the second link" {
					metric = "2"
					router.Firewall("forward", "iifname "+first.Name+" drop")
				}
				second, _ := connect(server, metric)
				reachAt(t, l, server, client, of(second))
			})
		}
	}
}
