package transport

import (
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

func TestOnlyPeersThatAreSilentAndGoneLoseTheirMeters(t *testing.T) {
	var b Bandwidth
	for _, p := range []peer.ID{"gone", "connected"} {
		b.LogSentMessageStream(1, "/test", p)
		b.LogRecvMessageStream(1, "/test", p)
	}
	gone := func(p peer.ID) bool { return p == "gone" }
	if b.Forget(time.Now().Add(-time.Hour), gone); len(b.GetBandwidthByPeer()) != 2 {
		t.Errorf("of two recent peers it has %v", b.GetBandwidthByPeer())
	}
	b.Forget(time.Now().Add(time.Hour), gone)
	all := b.GetBandwidthByPeer()
	if _, kept := all["connected"]; !kept || len(all) != 1 {
		t.Errorf("it has kept %v", all)
	}
}
