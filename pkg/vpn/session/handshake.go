// Package session holds the tunnel's cryptography: the handshake that two
// members' keys come from, the sealing and opening of datagrams, and the order
// in which keys replace each other. It does no I/O.
package session

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"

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
	const known = protocol.StreamEnvelopes | protocol.Bundles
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
	transcript := fmt.Sprintf("edgevpn tunnel 1 %s %s %x %x", firstID, secondID, first.Append(nil), second.Append(nil))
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
