// Package session holds the tunnel's cryptography: the handshake that two
// members' keys come from, the sealing and opening of datagrams, and the order
// in which keys replace each other. It does no I/O.
package session

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/mlkem"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/crypto/chacha20poly1305"
	"golang.org/x/sys/cpu"

	"github.com/mudler/edgevpn/pkg/protocol"
)

const keySize = 32

// Parties are the two ends of a session, as seen from Local.
type Parties struct {
	Network       protocol.NetworkID
	Local, Remote peer.ID
	// Flags are what Local offers.
	Flags protocol.OfferFlags
}

// HostFlags returns what this machine should offer.
func HostFlags() protocol.OfferFlags {
	const known = protocol.StreamEnvelopes | protocol.Bundles | protocol.NATReports | protocol.Hybrid
	if cpu.X86.HasAES && cpu.X86.HasPCLMULQDQ || cpu.ARM64.HasAES && cpu.ARM64.HasPMULL ||
		cpu.S390X.HasAESGCM || cpu.PPC64.IsPOWER8 {
		return known | protocol.FastAES
	}
	return known
}

// Handshake is one side of an exchange of offers. The offers must travel by a
// channel that authenticates both parties.
type Handshake struct {
	// Offer is to be sent to the other side.
	Offer   protocol.KeyOffer
	parties Parties
	private *ecdh.PrivateKey
	opener  bool
	// In a hybrid handshake the opener has the KEM's private key, and the other side its secret.
	kemKey    *mlkem.DecapsulationKey768
	kemSecret []byte
}

// openHandshake starts an exchange, which is hybrid if the parties' flags say so.
func openHandshake(parties Parties, index uint32, generation uint64) (*Handshake, error) {
	h, err := newHandshake(parties, index, generation, true)
	if err != nil || parties.Flags&protocol.Hybrid == 0 {
		return h, err
	}
	if h.kemKey, err = mlkem.GenerateKey768(); err != nil {
		return nil, err
	}
	h.Offer.KEM = h.kemKey.EncapsulationKey().Bytes()
	return h, nil
}

// DropKEM makes an offer that has not been sent yet fit for a peer that knows no hybrid handshake.
func (h *Handshake) DropKEM() { h.Offer.Flags, h.Offer.KEM = h.Offer.Flags&^protocol.Hybrid, nil }

// answerHandshake returns the other side of an exchange, which is hybrid if both offer that.
func answerHandshake(parties Parties, index uint32, generation uint64, theirs protocol.KeyOffer) (*Handshake, error) {
	parties.Flags &= theirs.Flags | ^protocol.Hybrid
	h, err := newHandshake(parties, index, generation, false)
	if err != nil || parties.Flags&protocol.Hybrid == 0 {
		return h, err
	}
	key, err := mlkem.NewEncapsulationKey768(theirs.KEM)
	if err != nil {
		return nil, err
	}
	h.kemSecret, h.Offer.KEM = key.Encapsulate()
	return h, nil
}

func newHandshake(parties Parties, index uint32, generation uint64, opener bool) (*Handshake, error) {
	private, err := ecdh.X25519().GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	offer := protocol.KeyOffer{Index: index, Generation: generation, Flags: parties.Flags, Key: [32]byte(private.PublicKey().Bytes())}
	return &Handshake{Offer: offer, parties: parties, private: private, opener: opener}, nil
}

// Finish derives the key from the other side's offer.
func (h *Handshake) Finish(theirs protocol.KeyOffer) (*Key, error) {
	first, second, firstID, secondID := h.Offer, theirs, h.parties.Local, h.parties.Remote
	if !h.opener {
		first, second, firstID, secondID = second, first, secondID, firstID
	}
	if second.Generation < first.Generation {
		return nil, errors.New("the answer's generation is below the offer's")
	}
	public, err := ecdh.X25519().NewPublicKey(theirs.Key[:])
	if err != nil {
		return nil, err
	}
	secret, err := h.private.ECDH(public)
	if err != nil {
		return nil, err
	}
	// The flags are in it either way, so ends that were shown different ones share no key.
	transcript := fmt.Sprintf("edgevpn tunnel 1 %s %s %x %x", firstID, secondID, first.AppendFixed(nil), second.AppendFixed(nil))
	if first.Flags&second.Flags&protocol.Hybrid != 0 {
		kemSecret := h.kemSecret
		if h.opener {
			if kemSecret, err = h.kemKey.Decapsulate(theirs.KEM); err != nil {
				return nil, err
			}
		}
		secret, transcript = slices.Concat(kemSecret, secret), fmt.Sprintf("%s %x %x", transcript, first.KEM, second.KEM)
	}
	material, err := hkdf.Key(sha256.New, secret, h.parties.Network[:], transcript, 2*keySize)
	if err != nil {
		return nil, err
	}
	ours, others := material[:keySize], material[keySize:]
	if !h.opener {
		ours, others = others, ours
	}
	k := &Key{
		Index: h.Offer.Index, Flags: first.Flags & second.Flags, remoteIndex: theirs.Index,
		generation: second.Generation, byLowerID: firstID < secondID, shared: h.opener,
	}
	if k.sealing, err = newCipher(ours, k.Flags); err != nil {
		return nil, err
	}
	if k.opening, err = newCipher(others, k.Flags); err != nil {
		return nil, err
	}
	return k, nil
}

func newCipher(key []byte, flags protocol.OfferFlags) (cipher.AEAD, error) {
	if flags&protocol.FastAES == 0 {
		return chacha20poly1305.New(key)
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(block)
}
