// Package peerguard is the trust zone of an open network: the peers that hold
// an authorised ECDSA key besides the token.
//
// Trust starts at the node itself, so nothing that an outsider to the zone
// writes can extend it. The node's own key is authorised, and so is a key that
// a trusted peer put in the ledger. A peer is trusted if it holds an authorised
// key, or if a trusted peer listed it by hand.
package peerguard

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/rand"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// DefaultInterval is how often Config.AutoClean acts.
	DefaultInterval = 2 * time.Minute

	maxProofSize = 1024
	// refusalLife is how long status shows that a peer refused us.
	refusalLife = 2 * time.Minute
)

var errUngated = errors.New("not in the trust zone")

// Config describes a node's part in the zone.
type Config struct {
	Key       *ecdsa.PrivateKey // nil answers no challenge
	Gate      bool              // start with links only to the zone
	Relaxed   bool              // but to anybody while the zone is empty
	AutoClean bool              // take peers that are no longer live off the list
	Interval  time.Duration
}

// Zone is one node's view of the trust zone. It is safe for concurrent use.
type Zone struct {
	config    Config
	network   protocol.NetworkID
	self      peer.ID
	own       publicKey
	log       *zap.Logger
	gating    atomic.Bool
	refusedAt atomic.Pointer[time.Time]
	wake      chan struct{}
	verified  map[blockchain.Data]peer.ID // whom each proof is good for; Refresh owns it

	mu      sync.Mutex
	answers map[peer.ID]publicKey
	membership
}

// membership is what follows from the ledger and the answers.
type membership struct {
	keys    map[publicKey]bool
	trusted map[peer.ID]bool // may change the zone
	listed  map[peer.ID]bool // by hand, so that they need no key
	empty   bool
}

// proof lets a node tell who wrote an entry without having met them. It earns no link.
type proof struct{ Key, Signature []byte }

// New returns a zone that holds the node alone.
func New(c Config, network protocol.NetworkID, self peer.ID, log *zap.Logger) *Zone {
	z := &Zone{
		config: c, network: network, self: self, own: publicKeyOf(c.Key), log: log,
		wake: make(chan struct{}, 1), answers: map[peer.ID]publicKey{},
	}
	z.membership = z.evaluate(nil, nil, nil)
	z.gating.Store(c.Gate)
	return z
}

// Gating reports whether links are kept to the zone.
func (z *Zone) Gating() bool { return z.gating.Load() }

// SetGating turns the gate on or off. Turning it on closes the links that it would have refused.
func (z *Zone) SetGating(on bool) {
	z.gating.Store(on)
	wake.Up(z.wake)
}

// Admit returns why a peer may not have a link, or nil.
func (z *Zone) Admit(p peer.ID) error {
	z.mu.Lock()
	defer z.mu.Unlock()
	if !z.Gating() || z.config.Relaxed && z.empty || z.keys[z.answers[p]] || z.listed[p] {
		return nil
	}
	return errUngated
}

// Permit keeps the zone's buckets to the zone, whether or not the gate is on.
func (z *Zone) Permit(e blockchain.Entry) error {
	switch e.Bucket {
	case protocol.TrustProofBucket:
		if e.Key != e.Owner.String() || len(e.Value) > maxProofSize {
			return errors.New("each peer writes only its own proof")
		}
	case protocol.TrustZoneBucket, protocol.TrustKeysBucket:
		z.mu.Lock()
		defer z.mu.Unlock()
		if !z.trusted[e.Owner] && !z.keys[z.answers[e.Owner]] {
			return errUngated
		}
	}
	return nil
}

// Run follows the ledger until ctx ends, and calls changed when Admit's answers may have.
func (z *Zone) Run(ctx context.Context, ledger *blockchain.Ledger, changed func()) {
	entries, stop := ledger.Watch(protocol.TrustZoneBucket, protocol.TrustKeysBucket, protocol.TrustProofBucket)
	defer stop()
	clean := time.NewTicker(cmp.Or(z.config.Interval, DefaultInterval))
	defer clean.Stop()
	for {
		z.Refresh(ledger)
		changed()
		select {
		case <-entries:
		case <-z.wake:
		case <-clean.C:
			z.clean(ledger)
		case <-ctx.Done():
			return
		}
	}
}

// Refresh reads the ledger, and lists this node there. It must not run twice at once.
func (z *Zone) Refresh(ledger *blockchain.Ledger) {
	keys, listings, proofs := ledger.Bucket(protocol.TrustKeysBucket), ledger.Bucket(protocol.TrustZoneBucket), ledger.Bucket(protocol.TrustProofBucket)
	now := z.evaluate(keys, listings, proofs)
	z.mu.Lock()
	before := z.membership
	z.membership = now
	z.mu.Unlock()
	if !maps.Equal(before.trusted, now.trusted) {
		ledger.Review(protocol.TrustProofBucket) // to ask again for what these peers wrote
	}
	if err := z.announce(ledger); err != nil {
		z.log.Warn("cannot list this node in the trust zone", zap.Error(err))
	}
}

// evaluate grows trust from the node itself until it grows no more.
func (z *Zone) evaluate(keys, listings, proofs []blockchain.Record) membership {
	s := membership{map[publicKey]bool{z.own: z.own != ""}, map[peer.ID]bool{z.self: true}, map[peer.ID]bool{}, true}
	z.mu.Lock()
	answers := maps.Clone(z.answers)
	z.mu.Unlock()
	verified := map[blockchain.Data]peer.ID{}
	for size := 0; size < len(s.keys)+len(s.trusted); {
		size = len(s.keys) + len(s.trusted)
		z.addKeys(&s, keys)
		for p, key := range answers {
			if s.keys[key] {
				s.trusted[p] = true
			}
		}
		for _, record := range proofs {
			if z.proves(record, s.keys, verified) {
				s.trusted[record.Owner] = true
			}
		}
		for _, record := range listings {
			if p, err := peer.Decode(record.Key); err == nil && p != record.Owner && s.trusted[record.Owner] {
				s.trusted[p], s.listed[p] = true, true
			}
		}
	}
	z.verified, s.empty = verified, s.empty && len(s.trusted) == 1
	return s
}

func (z *Zone) addKeys(s *membership, records []blockchain.Record) {
	for _, record := range records {
		var text string
		if !s.trusted[record.Owner] || !isKeyLabel(record.Key) || record.Value.Unmarshal(&text) != nil {
			continue
		}
		if key := publicKey(unarmour(text).Bytes); key != "" {
			s.keys[key], s.empty = true, s.empty && key != z.own
		}
	}
}

func (z *Zone) proofDigest(p peer.ID) []byte {
	return digest("edgevpn peerguard proof v1", string(z.network[:]), string(p))
}

// proves reports whether record shows that its writer holds one of keys, and notes that in verified.
func (z *Zone) proves(record blockchain.Record, keys map[publicKey]bool, verified map[blockchain.Data]peer.ID) bool {
	var p proof
	if record.Value.Unmarshal(&p) != nil || !keys[publicKey(p.Key)] {
		return false
	}
	if verified[record.Value] != record.Owner && z.verified[record.Value] != record.Owner &&
		!publicKey(p.Key).verifies(z.proofDigest(record.Owner), p.Signature) {
		return false
	}
	verified[record.Value] = record.Owner
	return true
}

// announce writes this node's proof and listing, which peers take once its key is authorised.
func (z *Zone) announce(ledger *blockchain.Ledger) error {
	if z.config.Key == nil {
		return nil
	}
	self := z.self.String()
	var held proof
	if value, _ := ledger.GetKey(protocol.TrustProofBucket, self); value.Unmarshal(&held) != nil || publicKey(held.Key) != z.own {
		signature, err := ecdsa.SignASN1(rand.Reader, z.config.Key, z.proofDigest(z.self))
		if err != nil {
			return err
		}
		ledger.Add(protocol.TrustProofBucket, map[string]any{self: proof{[]byte(z.own), signature}})
	}
	if _, listed := ledger.GetKey(protocol.TrustZoneBucket, self); listed {
		return nil
	}
	return ledger.Put(protocol.TrustZoneBucket, self, `""`)
}

func (z *Zone) clean(ledger *blockchain.Ledger) {
	for _, record := range ledger.Bucket(protocol.TrustZoneBucket) {
		if p, err := peer.Decode(record.Key); z.config.AutoClean && err == nil && p != z.self && !ledger.IsOwnerLive(p) {
			if err := ledger.Delete(record.Bucket, record.Key); err != nil {
				z.log.Warn("cannot take a peer off the trust zone's list", zap.Error(err))
			}
		}
	}
}

// Warnings says when the gate keeps this node out, or keeps nobody out.
func (z *Zone) Warnings() (warnings []health.Warning) {
	if at := z.refusedAt.Load(); at != nil && time.Since(*at) < refusalLife {
		warnings = append(warnings, health.Warning{Code: "peergate-refused", Message: "a peer has lately refused this node as outside its trust zone: " +
			"give it an authorised key with --peergate-auth, or authorise its key on a node in the zone"})
	}
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.Gating() && z.empty {
		admitted := map[bool]string{true: "anybody with the token", false: "only peers with this node's key"}[z.config.Relaxed]
		warnings = append(warnings, health.Warning{Code: "peergate-empty", Message: "the trust zone is empty, so the gate admits " + admitted +
			": authorise a peer's key here with `edgevpn ledger put trustzoneAuth ecdsa_1 PUBLIC_KEY`"})
	}
	return warnings
}
