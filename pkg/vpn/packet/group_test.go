package packet

import (
	"slices"
	"testing"
)

func FuzzOnlyUDPAndPingsSuitAGroup(f *testing.F) {
	v4 := func(protocol, offset byte, body ...byte) []byte {
		return slices.Concat([]byte{0x45, 0, 0, byte(20 + len(body)), 0, 0, 0, offset, 1, protocol}, make([]byte, 10), body)
	}
	v6 := func(next byte, body ...byte) []byte {
		return slices.Concat([]byte{0x60, 0, 0, 0, 0, byte(len(body)), next, 1}, make([]byte, 32), body)
	}
	for name, test := range map[string]struct {
		data  []byte
		suits bool
	}{
		"UDP":                      {v4(UDP, 0, make([]byte, 8)...), true},
		"a later fragment of UDP":  {v4(UDP, 9, 1), true},
		"a ping":                   {v4(icmp4, 0, echoRequest4), true},
		"a later fragment of ICMP": {v4(icmp4, 9, 5), true},
		"a redirect":               {v4(icmp4, 0, 5), false},
		"IGMP":                     {v4(2, 0, 0x11), false},
		"TCP":                      {v4(TCP, 0, slices.Repeat([]byte{0x50}, 20)...), false},
		"a ping in IPv6":           {v6(icmp6, echoRequest6), true},
		"a fragment of UDP":        {v6(44, UDP, 0, 0, 1, 0, 0, 0, 0, 1), true},
		"a router advertisement":   {v6(icmp6, 134), false},
		"one in a fragment":        {v6(44, icmp6, 0, 0, 1, 0, 0, 0, 0, 134), false},
		"MLD":                      {v6(ipv6HopByHop, icmp6, 0, 5, 2, 0, 0, 1, 0, 143), false},
		"half a fragment's header": {v6(44, UDP), false},
	} {
		var p Packet
		if !p.Parse(test.data) || p.SuitsGroup() != test.suits {
			f.Errorf("%s: want it to suit: %t", name, test.suits)
		}
		f.Add(test.data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var p Packet
		if p.Parse(data) && p.SuitsGroup() && p.Is4() && data[9] != UDP && data[9] != icmp4 {
			t.Errorf("protocol %d suits", data[9])
		}
	})
}
