package cli

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/pkg/config/token"
)

func TestALongInviteKeepsEachMembersBestAddressInItsQRCode(t *testing.T) {
	invite := token.Network{Invite: &token.Invite{Terms: strings.Repeat("t", 1000)}}
	for i := range 16 {
		invite.Invite.Peers = append(invite.Invite.Peers, fmt.Sprintf("/ip6/2001:db8:1234:5678::%d/udp/4001/quic-v1/p2p/%052d", i%4, i/4))
	}
	all := slices.Clone(invite.Invite.Peers)
	if _, err := newQRCode(invite.Base64()); err == nil {
		t.Fatal("the invite fits as it is")
	}
	short := shortenForQR(invite)
	if _, err := newQRCode(short.Base64()); err != nil || !slices.Equal(invite.Invite.Peers, all) {
		t.Fatalf("the code has %d addresses, and the invite %d: %v", len(short.Invite.Peers), len(invite.Invite.Peers), err)
	}
	for best := range slices.Chunk(all, 4) {
		if !slices.Contains(short.Invite.Peers, best[0]) {
			t.Errorf("%s is lost", best[0])
		}
	}
}
