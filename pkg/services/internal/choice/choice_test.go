package choice

import (
	"testing"
	"testing/synctest"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain"
)

type claim struct {
	state blockchain.ClaimState
	young bool
}

func (c claim) State() blockchain.ClaimState { return c.state }
func (c claim) Young() bool                  { return c.young }
func (claim) Holder() peer.ID                { return "m" }

func TestWhoMoves(t *testing.T) {
	for name, c := range map[string]struct {
		claim         claim
		self          peer.ID
		atOnce, later bool
	}{
		"provisional":             {claim{blockchain.ClaimProvisional, true}, "z", false, false},
		"established":             {claim{blockchain.ClaimEstablished, true}, "z", false, false},
		"refused":                 {claim{blockchain.ClaimRefused, false}, "a", true, true},
		"released":                {claim{blockchain.ClaimReleased, false}, "a", true, true},
		"settled, in conflict":    {claim{blockchain.ClaimConflict, false}, "z", false, false},
		"young, with greater ID":  {claim{blockchain.ClaimConflict, true}, "z", true, true},
		"young, with the less ID": {claim{blockchain.ClaimConflict, true}, "a", false, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			var j Judge
			atOnce := j.Lost(c.claim, c.self)
			if again := j.Again(); again != nil {
				<-again
			}
			if later := j.Lost(c.claim, c.self); atOnce != c.atOnce || later != c.later {
				t.Errorf("%s: lost at once %v and later %v", name, atOnce, later)
			}
		})
	}
}

// ending is a conflict whose other side moves away while the claim is being read.
type ending struct{ claim }

func (ending) Holder() peer.ID { return "" }

func TestNobodyMovesForAConflictThatHasJustEnded(t *testing.T) {
	if new(Judge).Lost(ending{claim{blockchain.ClaimConflict, true}}, "a") {
		t.Error("both sides have given the key up")
	}
}
