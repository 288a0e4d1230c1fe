package blockchain

import (
	"bytes"
	"crypto/ed25519"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// The signatures of a fetched page are checked on all cores, outside the ledger's lock.
// The core still asks about each one that matters to it, and finds the result waiting.

// check is the verdict on one entry's signature. Whoever needs it first works it out.
type check struct {
	entry  *Entry
	once   sync.Once
	signed []byte // nil unless the signature is good
}

// checkKey is the start of a signature.
type checkKey [16]byte

func (c *check) run() {
	c.once.Do(func() {
		if signed := c.entry.SignedBytes(); entry.Verify(c.entry.Owner, signed, c.entry.Sig) {
			c.signed = signed
		}
	})
}

// checks is those of one page.
type checks struct {
	all     []*check
	workers sync.WaitGroup
}

// startChecksLocked begins on the offers that would be news. One that another neighbour has sent too is checked once.
func (l *Ledger) startChecksLocked(offers []protocol.Offer) *checks {
	if len(offers) <= fewSignatures {
		return nil
	}
	if l.checks == nil {
		l.checks = make(map[checkKey]*check, len(offers))
	}
	page, room := &checks{all: make([]*check, 0, len(offers))}, make([]check, len(offers))
	for i := range offers {
		e := (*Entry)(&offers[i].Entry)
		held := l.core.KeyState(e.Name()).Of(e.Owner)
		if len(e.Sig) != ed25519.SignatureSize || !protocol.HasPublicKey(e.Owner) || held != nil && held.Version >= e.Version || !l.signs(e.Bucket) {
			continue
		}
		c := l.checks[checkKey(e.Sig)]
		if c == nil {
			c = &room[i]
			c.entry, l.checks[checkKey(e.Sig)] = e, c
		}
		page.all = append(page.all, c)
	}
	share(&page.workers, len(page.all), func(i int) { page.all[i].run() })
	return page
}

func (l *Ledger) forgetChecks(page *checks) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range page.all {
		delete(l.checks, checkKey(c.entry.Sig))
	}
	if len(l.checks) == 0 {
		l.checks = nil
	}
}

// verifyLocked is entry.Verify, with the results that are waiting.
func (l *Ledger) verifyLocked(signer peer.ID, message, signature []byte) bool {
	if len(signature) == ed25519.SignatureSize {
		if c := l.checks[checkKey(signature)]; c != nil && c.entry.Owner == signer && bytes.Equal(c.entry.Sig, signature) {
			if c.run(); c.signed != nil && bytes.Equal(c.signed, message) {
				return true
			}
		}
	}
	return entry.Verify(signer, message, signature)
}
