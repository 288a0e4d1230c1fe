package session

import (
	"crypto/cipher"
	"encoding/binary"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"golang.zx2c4.com/wireguard/replay"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// The reasons for which a datagram does not open.
var (
	ErrForged   = errors.New("the datagram's tag is wrong")
	ErrReplayed = errors.New("the datagram has been seen before, or is too old")
)

// Nonce is scratch space that each goroutine brings, since a local variable
// would be allocated for every datagram.
type Nonce [12]byte

func (n *Nonce) of(counter uint64) []byte {
	binary.BigEndian.PutUint64(n[4:], counter)
	return n[:]
}

// Key is the outcome of one handshake: a cipher for each direction. Any number
// of goroutines may seal at once, but only one may open.
type Key struct {
	// Index is what the peer's datagrams name this key by.
	Index uint32
	// Flags are those that both ends offered.
	Flags protocol.OfferFlags

	remoteIndex      uint32
	sealing, opening cipher.AEAD
	sealed           atomic.Uint64 // the next counter
	window           replay.Filter

	// The fields below belong to the Ring.
	generation uint64
	byLowerID  bool      // the lower peer ID opened the handshake
	shared     bool      // the peer is known to hold the key
	added      time.Time // to the ring
	heard      time.Time // when the peer first used it
}

// Supersedes reports whether both ends prefer k to other.
func (k *Key) Supersedes(other *Key) bool {
	if k.generation != other.generation {
		return k.generation > other.generation
	}
	return k.byLowerID && !other.byLowerID
}

func (k *Key) header(b []byte, t protocol.DatagramType, n *Nonce) (nonce []byte) {
	counter := k.sealed.Add(1) - 1
	protocol.Header{Type: t, Index: k.remoteIndex, Counter: counter}.Put(b)
	return n.of(counter)
}

// Seal fills datagram, which is protocol.Overhead longer than plaintext.
func (k *Key) Seal(datagram []byte, t protocol.DatagramType, plaintext []byte, n *Nonce) {
	const at = protocol.HeaderSize
	k.sealing.Seal(datagram[at:at], k.header(datagram, t, n), plaintext, datagram[:at])
}

// Open decrypts a datagram in place.
func (k *Key) Open(datagram []byte, h protocol.Header, n *Nonce) (plaintext []byte, err error) {
	const at = protocol.HeaderSize
	if plaintext, err = k.opening.Open(datagram[at:at], n.of(h.Counter), datagram[at:], datagram[:at]); err != nil {
		return nil, ErrForged
	}
	return plaintext, k.admit(h)
}

// Enclosed returns the part of an envelope that holds the datagram.
func Enclosed(envelope []byte) []byte {
	return envelope[protocol.HeaderSize+protocol.HandleSize : len(envelope)-protocol.TagSize]
}

// SealEnvelope fills in what surrounds Enclosed(envelope).
func (k *Key) SealEnvelope(envelope []byte, t protocol.DatagramType, to protocol.Handle, n *Nonce) {
	copy(envelope[protocol.HeaderSize:], to[:])
	end := len(envelope) - protocol.TagSize
	k.sealing.Seal(envelope[end:end], k.header(envelope, t, n), nil, envelope[:end])
}

// OpenEnvelope checks an envelope and returns its handle.
func (k *Key) OpenEnvelope(envelope []byte, h protocol.Header, n *Nonce) (protocol.Handle, error) {
	end := len(envelope) - protocol.TagSize
	if _, err := k.opening.Open(nil, n.of(h.Counter), envelope[end:], envelope[:end]); err != nil {
		return protocol.Handle{}, ErrForged
	}
	return protocol.Handle(envelope[protocol.HeaderSize:]), k.admit(h)
}

func (k *Key) admit(h protocol.Header) error {
	if !k.window.ValidateCounter(h.Counter, math.MaxUint64) {
		return ErrReplayed
	}
	return nil
}
