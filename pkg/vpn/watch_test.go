package vpn

import (
	"net/netip"
	"testing"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

func TestAWatchSeesItsReplyOnABusyPort(t *testing.T) {
	client, server := netip.MustParseAddr("10.1.0.1"), netip.MustParseAddrPort("10.1.0.2:22")
	from := func(port uint16) packet.Ends {
		return packet.Ends{Protocol: packet.TCP, Source: netip.AddrPortFrom(client, port), Destination: server}
	}
	w := new(VPN).Watch(protocol.PortQuery{Client: client, Server: server}, func() { t.Error("an older connection's reset counts") })
	for port := range uint16(2 * maxWatchedAttempts) {
		w.noteAttempt(from(4096 + port))
	}
	w.noteReply(from(4095), protocol.ReplyReset, server.Addr())
	w.noteReply(from(4096), protocol.ReplyAccepted, server.Addr())
	if seen := w.Stop(); seen.Reply != protocol.ReplyAccepted || len(w.attempts) > maxWatchedAttempts {
		t.Errorf("it has seen %+v, and keeps %d attempts", seen, len(w.attempts))
	}
}
