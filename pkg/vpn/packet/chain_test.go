package packet

import (
	"net/netip"
	"testing"

	"github.com/mudler/edgevpn/pkg/vpn/packet/packettest"
)

func TestAChainTakesOnlyWhatComesNext(t *testing.T) {
	const size = 2000
	connection := packettest.Flow{From: netip.MustParseAddr("10.1.0.1"), To: netip.MustParseAddr("10.1.0.2")}
	add := func(c *Chain, nth int, change func(p *Packet)) (precedes, added bool) {
		var p Packet
		p.Parse(connection.TCP(0, uint32(nth*size), packettest.ACK, nil, make([]byte, size)))
		p.Unsummed, p.SegmentSize = true, size/2
		change(&p)
		return c.Precedes(&p), p.Chainable() && c.Add(&p, [][]byte{p.Data})
	}
	same := func(*Packet) {}
	for name, test := range map[string]struct {
		change          func(p *Packet)
		precedes, added bool
	}{
		"the next":           {same, true, true},
		"pushed":             {func(p *Packet) { p.Data[p.Transport+tcpFlagsAt] |= tcpPSH }, true, true},
		"after a gap":        {func(p *Packet) { p.Data[p.Transport+7]++ }, true, false},
		"with a new ACK":     {func(p *Packet) { p.Data[p.Transport+11]++ }, true, false},
		"marked by a router": {func(p *Packet) { p.Data[1] |= 3 }, true, false},
		"with CWR":           {func(p *Packet) { p.Data[p.Transport+tcpFlagsAt] |= tcpCWR }, true, false},
		"of other segments":  {func(p *Packet) { p.SegmentSize++ }, true, false},
		"to another port":    {func(p *Packet) { p.Data[p.Transport+3]++ }, false, false},
		"from another host":  {func(p *Packet) { p.Data[15]++ }, false, false},
	} {
		var c Chain
		add(&c, 0, same)
		if precedes, added := add(&c, 1, test.change); precedes != test.precedes || added != test.added {
			t.Errorf("a run that is %s: the chain precedes it: %v, and takes it: %v", name, precedes, added)
		}
	}
	var c Chain
	for i := range MaxChain + 1 {
		if _, added := add(&c, i, same); added != (i < MaxChain) {
			t.Errorf("run %d was taken: %v", i, added)
		}
	}
}
