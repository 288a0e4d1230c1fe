// Package choice holds the rule by which a node gives up a ledger key that it
// chose for itself, such as an automatic address or a host name, and could
// replace with another.
package choice

import (
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
)

// patience is how long one side of a conflict waits for the other to move, so
// that one of them keeps the key. It is well below the shortest lease.
const patience = 3 * time.Second

// Claim is what the rule reads of a *blockchain.Claim.
type Claim interface {
	State() blockchain.ClaimState
	Young() bool
	Holder() peer.ID
}

// Judge follows one claim. Its zero value is ready for a new one.
type Judge struct {
	deadline time.Time // when our patience with the present conflict ends
}

// Lost reports whether self should give the claim up now.
//
// A member can fake a conflict, so only a young claim ever moves for one. Of
// two young claimants the greater peer ID moves at once; the other follows
// only if the conflict lasts, which means that its rival is settled.
func (j *Judge) Lost(c Claim, self peer.ID) bool {
	state := c.State()
	if state != blockchain.ClaimConflict || !c.Young() {
		j.deadline = time.Time{}
		return state == blockchain.ClaimRefused || state == blockchain.ClaimReleased
	}
	if j.deadline.IsZero() {
		j.deadline = time.Now().Add(patience)
	}
	rival := c.Holder() // empty if the conflict has ended since State
	return rival != "" && (self > rival || !time.Now().Before(j.deadline))
}

// Again fires when Lost may change its answer although the claim has not
// changed. It is nil when there is no such time.
func (j *Judge) Again() <-chan time.Time {
	if wait := time.Until(j.deadline); wait > 0 {
		return time.After(wait)
	}
	return nil
}

// Release gives up a key that an earlier run chose. Where ownership is not
// enforced, the entry may be another's writing in our name, and then stays.
func Release(l *blockchain.Ledger, bucket, key string) error {
	if err := l.Release(bucket, key); !errors.Is(err, replica.ErrNoClaim) {
		return err
	}
	return nil
}
