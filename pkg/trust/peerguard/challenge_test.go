package peerguard

import (
	"strconv"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

func TestAnAuthorisedKeyCannotFillTheMemoryWithIdentities(t *testing.T) {
	z := New(Config{}, protocol.NetworkID{}, "", nil)
	z.keys = map[publicKey]bool{"authorised": true}
	for i := range maxAllAnswers {
		z.answers[peer.ID(strconv.Itoa(i))] = "authorised"
	}
	if z.noteAnswer("new", "authorised"); len(z.answers) > maxAllAnswers || z.answers["new"] == "" {
		t.Errorf("%d answers are kept, and of the latest %q", len(z.answers), z.answers["new"])
	}
}
