package platform

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/platform/nft"
)

// passTo gives the verdict to what the host may send to spared addresses beside the tunnel.
func passTo(c *nft.Chain, spared []Spared, verdict nft.Term) {
	passSpared(c, spared, verdict, nft.To, nft.ToPort, nil)
}

// passFrom gives it to what may come from them.
func passFrom(c *nft.Chain, spared []Spared, verdict nft.Term) {
	passSpared(c, spared, verdict, nft.From, nft.FromPort, nft.TCPUnderWay())
}

func passSpared(c *nft.Chain, spared []Spared, verdict nft.Term, end func(netip.Prefix) nft.Term, port func(byte, uint16) nft.Term, tcp nft.Term) {
	for _, s := range spared {
		kinds := []nft.Term{nil}
		if s.Port != 0 {
			kinds = []nft.Term{port(unix.IPPROTO_UDP, s.Port), slices.Concat(tcp, port(unix.IPPROTO_TCP, s.Port))}
		} else if s.Shared {
			kinds = []nft.Term{
				nft.Protocol(unix.IPPROTO_ICMP), nft.Protocol(unix.IPPROTO_ICMPV6), port(unix.IPPROTO_UDP, portDNS),
				slices.Concat(tcp, port(unix.IPPROTO_TCP, portDNS)), slices.Concat(tcp, port(unix.IPPROTO_TCP, portDNSOverTLS)),
			}
		}
		for _, kind := range kinds {
			c.Add(end(s.Prefix()), kind, verdict)
		}
	}
}
