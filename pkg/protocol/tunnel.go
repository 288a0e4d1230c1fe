package protocol

import (
	"bytes"
	"crypto/mlkem"
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
)

// TunnelProtocol is the stream on which two members agree on session keys.
// Each sends one KeyOffer, the opener first. From then on the stream is the
// path of last resort, and carries datagrams, each after its 2-byte length.
const TunnelProtocol = "/edgevpn/tunnel/1"

// KeyOfferSize is the size of a KeyOffer that is not Hybrid.
const KeyOfferSize = 45

// MaxKeyAnswer is the size of a KeyAnswer, and so of any KeyOffer, at most.
const MaxKeyAnswer = 4 + KeyOfferSize + kemHeaderSize + mlkem.EncapsulationKeySize768

const kemHeaderSize = 2

// KeyOffer is one side's half of a handshake.
//
//	| receiver index 4 | generation 8 | flags 1 | ephemeral X25519 key 32 |
//
// With the flag Hybrid it goes on:
//
//	| length 2 | KEM |
type KeyOffer struct {
	Index uint32
	// Generation is above that of every key that the sender has had with this
	// peer. An answer's is also at least the offer's, and becomes the new key's.
	Generation uint64
	Flags      OfferFlags
	Key        [32]byte
	// KEM is the opener's ephemeral ML-KEM-768 key, or the answer's ciphertext for that.
	KEM []byte
}

// OfferFlags say what the sender of a KeyOffer can do. Unknown bits are ignored.
type OfferFlags uint8

// FastAES says that the sender's processor has AES instructions. The cipher is
// AES-256-GCM if both offers say so, and ChaCha20-Poly1305 otherwise.
const FastAES OfferFlags = 1

// StreamEnvelopes says that the sender knows TypeStreamForward and TypeStreamRelayed.
const StreamEnvelopes OfferFlags = 2

// Bundles says that the sender knows TypeBundle.
const Bundles OfferFlags = 4

// NATReports says that the sender knows TypeNATReport and TypeSighting.
const NATReports OfferFlags = 0x40

// Hybrid says that the offer has a KEM. It is only for peers whose Greeting says so, and an answer has one only if the offer had.
const Hybrid OfferFlags = 0x80

// Append appends the offer's wire form to b.
func (o KeyOffer) Append(b []byte) []byte {
	if b = o.AppendFixed(b); o.Flags&Hybrid == 0 {
		return b
	}
	return append(binary.BigEndian.AppendUint16(b, uint16(len(o.KEM))), o.KEM...)
}

// AppendFixed appends the part that every offer has.
func (o KeyOffer) AppendFixed(b []byte) []byte {
	b = binary.BigEndian.AppendUint32(b, o.Index)
	b = binary.BigEndian.AppendUint64(b, o.Generation)
	return append(append(b, byte(o.Flags)), o.Key[:]...)
}

// ReadKeyOffer reads an offer, and nothing that follows it.
func ReadKeyOffer(r io.Reader) (KeyOffer, error) {
	b := make([]byte, KeyOfferSize)
	if _, err := io.ReadFull(r, b); err != nil {
		return KeyOffer{}, err
	}
	o := KeyOffer{Index: binary.BigEndian.Uint32(b), Generation: binary.BigEndian.Uint64(b[4:]), Flags: OfferFlags(b[12]), Key: [32]byte(b[13:])}
	if o.Flags&Hybrid == 0 {
		return o, nil
	}
	if _, err := io.ReadFull(r, b[:kemHeaderSize]); err != nil {
		return KeyOffer{}, err
	}
	size := binary.BigEndian.Uint16(b)
	if size != mlkem.EncapsulationKeySize768 && size != mlkem.CiphertextSize768 {
		return KeyOffer{}, errors.New("the offer's KEM is not of ML-KEM-768")
	}
	o.KEM = make([]byte, size)
	_, err := io.ReadFull(r, o.KEM)
	return o, err
}

// ParseKeyOffer reads an offer that came in datagrams.
func ParseKeyOffer(b []byte) (KeyOffer, bool) {
	offer, err := ReadKeyOffer(bytes.NewReader(b))
	return offer, err == nil
}

// KeyAnswer answers a KeyOffer that came in a datagram.
//
//	| offer's index 4 | KeyOffer |
type KeyAnswer struct {
	To    uint32
	Offer KeyOffer
}

// Append appends the answer's wire form to b.
func (a KeyAnswer) Append(b []byte) []byte {
	return a.Offer.Append(binary.BigEndian.AppendUint32(b, a.To))
}

// ParseKeyAnswer reads an answer.
func ParseKeyAnswer(b []byte) (KeyAnswer, bool) {
	if len(b) < 4 {
		return KeyAnswer{}, false
	}
	offer, ok := ParseKeyOffer(b[4:])
	return KeyAnswer{binary.BigEndian.Uint32(b), offer}, ok
}

const (
	probeIDSize  = 8
	endpointSize = 18 // an IPv6 or IPv4-mapped address, and a port
)

// Probe asks for a Reply on the path that it came by. Padded, it shows that
// the path carries datagrams of that size.
//
//	| ID 8 | zeros |
type Probe struct {
	ID   uint64
	Size int // of the whole datagram; 0 for no padding
}

// Append appends the probe's wire form to b.
func (p Probe) Append(b []byte) []byte {
	return append(binary.BigEndian.AppendUint64(b, p.ID), make([]byte, max(0, p.Size-Overhead-probeIDSize))...)
}

// ParseProbe reads a probe.
func ParseProbe(b []byte) (Probe, bool) {
	if len(b) < probeIDSize {
		return Probe{}, false
	}
	return Probe{binary.BigEndian.Uint64(b), len(b) + Overhead}, true
}

// Reply answers a Probe.
//
//	| probe's ID 8 | endpoint 18 |
type Reply struct {
	ID uint64
	// Observed is where the probe came from, if it came directly.
	Observed netip.AddrPort
}

// Append appends the reply's wire form to b.
func (r Reply) Append(b []byte) []byte {
	return appendEndpoint(binary.BigEndian.AppendUint64(b, r.ID), r.Observed)
}

// ParseReply reads a reply.
func ParseReply(b []byte) (Reply, bool) {
	if len(b) < probeIDSize+endpointSize {
		return Reply{}, false
	}
	return Reply{binary.BigEndian.Uint64(b), parseEndpoint(b[probeIDSize:])}, true
}

// The limits of a Signal's lists, which keep it within any path's MTU.
const (
	MaxLocalEndpoints  = 16
	MaxMappedEndpoints = 6
	MaxSignalRelays    = 3
)

// Signal says where its sender may be reached, and paces a hole punch.
//
//	| step 1 | 3 counts, 1 each | local 18 each | mapped 18 each | relays 6 each |
type Signal struct {
	// Step counts the signals of one exchange, from 0. Only the first two
	// carry the lists.
	Step uint8
	// Local are addresses of the sender's own interfaces.
	Local []netip.AddrPort
	// Mapped are addresses that a NAT translates to the sender's.
	Mapped []netip.AddrPort
	// Relays are members that can reach the sender, best first.
	Relays []Handle
}

// Append appends the signal's wire form to b, cutting each list to its limit.
func (s Signal) Append(b []byte) []byte {
	local := s.Local[:min(len(s.Local), MaxLocalEndpoints)]
	mapped := s.Mapped[:min(len(s.Mapped), MaxMappedEndpoints)]
	relays := s.Relays[:min(len(s.Relays), MaxSignalRelays)]
	b = append(b, s.Step, byte(len(local)), byte(len(mapped)), byte(len(relays)))
	for _, e := range local {
		b = appendEndpoint(b, e)
	}
	for _, e := range mapped {
		b = appendEndpoint(b, e)
	}
	for _, h := range relays {
		b = append(b, h[:]...)
	}
	return b
}

// ParseSignal reads a signal. Bytes after its lists are for later versions.
func ParseSignal(b []byte) (Signal, bool) {
	if len(b) < 4 {
		return Signal{}, false
	}
	s := Signal{Step: b[0]}
	local, mapped, relays, b := int(b[1]), int(b[2]), int(b[3]), b[4:]
	if local > MaxLocalEndpoints || mapped > MaxMappedEndpoints || relays > MaxSignalRelays ||
		len(b) < (local+mapped)*endpointSize+relays*HandleSize {
		return Signal{}, false
	}
	for range local {
		s.Local, b = append(s.Local, parseEndpoint(b)), b[endpointSize:]
	}
	for range mapped {
		s.Mapped, b = append(s.Mapped, parseEndpoint(b)), b[endpointSize:]
	}
	for range relays {
		s.Relays, b = append(s.Relays, Handle(b)), b[HandleSize:]
	}
	return s, true
}

func appendEndpoint(b []byte, e netip.AddrPort) []byte {
	addr := e.Addr().As16()
	return binary.BigEndian.AppendUint16(append(b, addr[:]...), e.Port())
}

// parseEndpoint reads port 0 as no endpoint.
func parseEndpoint(b []byte) netip.AddrPort {
	port := binary.BigEndian.Uint16(b[16:])
	if port == 0 {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(b)).Unmap(), port)
}

// PunchHops is the schedule of the tunnel's hole punch
// (Signal). A Linux NAT that sees the peer's datagram before ours tracks
// it, and then gives ours another port. So before either end sends in earnest,
// both send datagrams with these hop limits, in step: each passes its own NATs
// with one that dies before the other's.
//
// Signal.Step counts two turns for each entry, so its length is part of the wire.
var PunchHops = [...]uint8{2, 3, 5, 8}
