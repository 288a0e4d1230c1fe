package protocol

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// A tunnel datagram, with integers in network order:
//
//	+------+----------------+---------+------------+-----+
//	| type | receiver index | counter | ciphertext | tag |
//	|  1   |       4        |    8    |            | 16  |
//	+------+----------------+---------+------------+-----+
//
// The counter is the cipher's nonce and the header its associated data.
// Between a member and its relay, that datagram travels inside another, which
// is authenticated as a whole but not encrypted again:
//
//	+--------+---------------+----------+-----+
//	| header | peer's handle | datagram | tag |
//	|   13   |       6       |          | 16  |
//	+--------+---------------+----------+-----+
const (
	HeaderSize = 13
	TagSize    = 16
	HandleSize = 6

	// Overhead is what a datagram adds to its plaintext.
	Overhead = HeaderSize + TagSize
	// RelayOverhead is what a relay's envelope adds to a datagram.
	RelayOverhead = Overhead + HandleSize
	// MaxPacket is the largest IP packet that the tunnel carries.
	MaxPacket = 9000
	// MaxDatagram is the largest datagram, without an envelope.
	MaxDatagram = MaxPacket + Overhead
)

// DatagramType is a datagram's first byte. All are below 0x40, which tells
// them from QUIC on the same port. Numbers are never reused.
type DatagramType uint8

const (
	// TypePacket carries an IP packet as it is.
	TypePacket DatagramType = 1
	// TypeUnsummed carries a TCP or UDP packet whose checksums are left for the
	// receiver to fill in. The tag protects it better than they would.
	TypeUnsummed DatagramType = 2
	// TypeFragment carries a Fragment.
	TypeFragment DatagramType = 3
	// TypeProbe carries a Probe.
	TypeProbe DatagramType = 4
	// TypeReply carries a Reply.
	TypeReply DatagramType = 5
	// TypeSignal carries a Signal.
	TypeSignal DatagramType = 6
	// TypeClose is empty, and says that the sender has forgotten its keys.
	TypeClose DatagramType = 7
	// TypeOffer carries the KeyOffer that starts a change of keys.
	TypeOffer DatagramType = 8
	// TypeAnswer carries the index of that offer, then the other KeyOffer.
	TypeAnswer DatagramType = 9
	// TypeForward is an envelope to a relay; the handle names the destination.
	TypeForward DatagramType = 10
	// TypeRelayed is an envelope from a relay; the handle is unchanged.
	TypeRelayed DatagramType = 11
	// TypeStreamRelayed is TypeRelayed, except that either hop may be a stream.
	// It is only for peers that offer StreamEnvelopes.
	TypeStreamRelayed DatagramType = 12
	// TypeBundle carries up to 64 consecutive TCP segments under one set of headers. It is like TypeUnsummed,
	// with the size of a segment's payload in place of the TCP checksum, and only for peers that offer Bundles.
	TypeBundle DatagramType = 14
	// TypeNATReport carries a NATReport. It is only for peers that offer NATReports.
	TypeNATReport DatagramType = 20
	// TypeSighting carries a Sighting, for the same peers.
	TypeSighting DatagramType = 21
	// TypeStreamForward is the first of StreamFlows types that ask a relay for
	// that. It keeps the envelopes of each in order, and has them take turns.
	TypeStreamForward DatagramType = 0x20
)

// StreamFlows is how many flows of one sender a relay can tell apart.
const StreamFlows = 0x20

// IsControl reports whether the type is about the tunnel itself.
func (t DatagramType) IsControl() bool {
	return t >= TypeProbe && t <= TypeAnswer || t == TypeNATReport || t == TypeSighting
}

// IsEnvelope reports whether the type wraps another datagram.
func (t DatagramType) IsEnvelope() bool {
	return t == TypeForward || t == TypeRelayed || t.IsStreamEnvelope()
}

// IsStreamEnvelope reports whether it is an envelope that may travel on a stream.
func (t DatagramType) IsStreamEnvelope() bool {
	return t == TypeStreamRelayed || t >= TypeStreamForward && t < TypeStreamForward+StreamFlows
}

// Header starts every datagram.
type Header struct {
	Type    DatagramType
	Index   uint32 // chosen by the receiver, to find the session
	Counter uint64
}

// Put writes the header at the start of b.
func (h Header) Put(b []byte) {
	b[0] = byte(h.Type)
	binary.BigEndian.PutUint32(b[1:], h.Index)
	binary.BigEndian.PutUint64(b[5:], h.Counter)
}

// ParseHeader reads a datagram's header. It fails if the type is unknown or
// the datagram too short for it.
func ParseHeader(datagram []byte) (Header, bool) {
	if len(datagram) < Overhead {
		return Header{}, false
	}
	h := Header{DatagramType(datagram[0]), binary.BigEndian.Uint32(datagram[1:]), binary.BigEndian.Uint64(datagram[5:])}
	if h.Type.IsEnvelope() {
		return h, len(datagram) >= RelayOverhead+Overhead
	}
	return h, h.Type >= TypePacket && h.Type <= TypeFragment || h.Type == TypeBundle || h.Type.IsControl()
}

// Handle is a short name for a member, where its peer ID would take too much
// of a datagram. It only steers ciphertext, and never stands for identity.
type Handle [HandleSize]byte

// HandleOf returns the handle of the member with this binary peer ID.
func HandleOf(network NetworkID, peerID []byte) Handle {
	sum := sha256.Sum256(slices.Concat([]byte("edgevpn handle\x00"), network[:], peerID))
	return Handle(sum[:])
}

// FragmentHeaderSize is the size of a Fragment without its data.
const FragmentHeaderSize = 8

// Fragment is a piece of an IP packet that is too large for the path. Hybrid offers and answers
// travel so too, after a byte that holds TypeOffer or TypeAnswer, with which no IP packet starts.
//
//	| packet ID 4 | offset 2 | total 2 | data |
type Fragment struct {
	ID            uint32
	Offset, Total uint16
	Data          []byte
}

// Append appends the fragment's wire form to b.
func (f Fragment) Append(b []byte) []byte {
	b = binary.BigEndian.AppendUint32(b, f.ID)
	b = binary.BigEndian.AppendUint16(b, f.Offset)
	b = binary.BigEndian.AppendUint16(b, f.Total)
	return append(b, f.Data...)
}

// ParseFragment reads a fragment that lies within its packet. Data aliases b.
func ParseFragment(b []byte) (Fragment, bool) {
	if len(b) <= FragmentHeaderSize {
		return Fragment{}, false
	}
	f := Fragment{binary.BigEndian.Uint32(b), binary.BigEndian.Uint16(b[4:]), binary.BigEndian.Uint16(b[6:]), b[FragmentHeaderSize:]}
	return f, f.Total <= MaxPacket && int(f.Offset)+len(f.Data) <= int(f.Total)
}
