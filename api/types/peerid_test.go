package types_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
)

func TestPeerIDIsWrittenAsLibp2pWritesIt(t *testing.T) {
	member, err := peer.Decode("12D3KooWD3eckifWpRn9wQpMG9R9hX3sD158z7EqHWmweQAJU5SA")
	if err != nil {
		t.Fatal(err)
	}
	for _, theirs := range []peer.ID{member, "", "\x00forged\xff"} {
		ours, back := types.PeerID(theirs), types.PeerID("stale")
		got, _ := json.Marshal(ours)
		want, _ := json.Marshal(theirs)
		if err := json.Unmarshal(got, &back); err != nil || back != ours || string(got) != string(want) || fmt.Sprint(ours) != fmt.Sprint(theirs) {
			t.Errorf("%s is written as %s, and read as %s, %v", want, got, back, err)
		}
	}
	if err := new(types.PeerID).UnmarshalText([]byte("not base58")); err == nil {
		t.Error("any text passes for a peer ID")
	}
}
