package blockchain

import (
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
)

// ClaimState says how a claim stands on this node.
type ClaimState int

// The states of a claim.
const (
	ClaimProvisional ClaimState = iota // ours and in use, but an earlier claim may yet turn up
	ClaimEstablished                   // ours for as long as we live
	ClaimConflict                      // ours in one part of the network, and another's in the rest
	ClaimRefused                       // not ours; it is claimed again as soon as it can be
	ClaimReleased                      // given up
)

// String returns the state's name.
func (s ClaimState) String() string {
	return [...]string{"provisional", "established", "conflict", "refused", "released"}[s]
}

// Claim is a key that the node keeps announcing.
type Claim struct {
	ledger  *Ledger
	name    entry.Name
	changed chan struct{}

	// The ledger's lock guards the rest.
	state   ClaimState
	holder  peer.ID
	vacated bool
}

// Hold claims a key, and claims it again whenever the ledger loses it: after
// the node was reaped, or as soon as another holder has gone. That another has
// the key now is no error, but the state ClaimRefused.
//
// Holding a key again changes its value and keeps its age. The earlier Claim is thereby stopped.
func (l *Ledger) Hold(bucket, key string, v Data) (*Claim, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := &Claim{ledger: l, name: entry.Name{Bucket: bucket, Key: key}, changed: make(chan struct{}, 1)}
	err := l.stepLocked(func() error { return l.core.Claim(c.name, v) })
	if err != nil && !errors.Is(err, merge.Forbidden) {
		return nil, err
	}
	l.claims[c.name] = c
	l.core.Hold(c.name, v)
	c.state, c.holder = c.judgeLocked()
	return c, nil
}

func (c *Claim) judgeLocked() (ClaimState, peer.ID) {
	keyState, self := c.ledger.core.KeyState(c.name), c.ledger.self
	holder, own, rivals := keyState.Holder(), keyState.Of(self), keyState.Rivals()
	switch {
	case holder == nil && c.ledger.core.Forbids(c.name):
		return ClaimRefused, ""
	case holder == nil:
		return ClaimProvisional, "" // it is about to be announced
	case holder != own && own != nil && own.Visible():
		return ClaimConflict, holder.Owner
	case holder != own:
		return ClaimRefused, holder.Owner
	case len(rivals) > 0:
		return ClaimConflict, rivals[0].Owner
	case own.Standing < merge.Hearsay:
		return ClaimProvisional, ""
	}
	return ClaimEstablished, ""
}

func (c *Claim) updateLocked() {
	state, holder := c.judgeLocked()
	if vacated := c.ledger.core.Vacated(c.name); state != c.state || holder != c.holder || vacated != c.vacated {
		c.state, c.holder, c.vacated = state, holder, vacated
		wake.Up(c.changed)
	}
}

func (c *Claim) endLocked(state ClaimState) {
	delete(c.ledger.claims, c.name)
	c.ledger.core.Unhold(c.name)
	if state != c.state {
		c.state, c.holder = state, ""
		wake.Up(c.changed)
	}
}

// State returns how the claim stands. Once it is stopped, that no longer changes.
func (c *Claim) State() ClaimState {
	c.ledger.mu.RLock()
	defer c.ledger.mu.RUnlock()
	return c.state
}

// Changed receives after State, Holder or Vacated has changed. It is for one reader.
func (c *Claim) Changed() <-chan struct{} { return c.changed }

// Holder returns who has the key instead, or the other side of a conflict. Otherwise it is empty.
func (c *Claim) Holder() peer.ID {
	c.ledger.mu.RLock()
	defer c.ledger.mu.RUnlock()
	return c.holder
}

// Young reports whether less than a lease has passed since a peer first
// acknowledged the claim. A member can fake a conflict, so only a young claim
// should ever move because of one.
func (c *Claim) Young() bool {
	c.ledger.mu.RLock()
	defer c.ledger.mu.RUnlock()
	return c.ledger.core.Young(c.name)
}

// Stop ends the announcing. The entry stays for as long as its bucket's rules keep it.
func (c *Claim) Stop() {
	c.ledger.mu.Lock()
	defer c.ledger.mu.Unlock()
	if c.ledger.claims[c.name] == c {
		c.endLocked(c.state)
	}
}

// Release gives the key up at once. It does nothing to a later Claim for the same key.
func (c *Claim) Release() error {
	l := c.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	if current := l.claims[c.name]; current != nil && current != c || c.state == ClaimReleased {
		return nil
	}
	l.claims[c.name] = c
	return l.releaseLocked(c.name)
}
