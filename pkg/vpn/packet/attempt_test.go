package packet

import (
	"net/netip"
	"testing"

	"github.com/mudler/edgevpn/pkg/protocol"
)

func syn4() []byte {
	return []byte{
		0x45, 0, 0, 40, 0, 0, 0, 0, 64, TCP, 0, 0, 10, 1, 0, 1, 10, 1, 0, 2,
		0x10, 0, 0, 22, 0, 0, 0, 0, 0, 0, 0, 0, 0x50, tcpSYN, 0, 0, 0, 0, 0, 0,
	}
}

func TestAnICMPErrorNamesItsAttempt(t *testing.T) {
	var syn Packet
	syn.Parse(syn4())
	want := Ends{TCP, netip.MustParseAddrPort("10.1.0.1:4096"), netip.MustParseAddrPort("10.1.0.2:22")}
	if got, ok := syn.Attempt(); !ok || got != want {
		t.Fatalf("got %v", got)
	}
	for meaning, message := range map[protocol.PortReply][]byte{
		protocol.ReplyProhibited: syn.Prohibited(), protocol.ReplyUnreachable: syn.HostUnreachable(want.Destination.Addr()), "": syn.TooBig(1280),
	} {
		var p Packet
		p.Parse(message)
		if got, reply := p.Reply(); reply != meaning || reply != "" && got != want {
			t.Errorf("got %q for %v, want %q", reply, got, meaning)
		}
	}
}

func FuzzReply(f *testing.F) {
	var syn Packet
	syn.Parse(syn4())
	f.Add(syn4())
	f.Add(syn.Prohibited())
	f.Fuzz(func(t *testing.T, data []byte) {
		var p Packet
		if !p.Parse(data) {
			return
		}
		if ends, reply := p.Reply(); reply != "" && (!ends.Source.IsValid() || ends.Protocol != TCP && ends.Protocol != UDP) {
			t.Errorf("%q answers %v", reply, ends)
		}
	})
}
