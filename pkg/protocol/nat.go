package protocol

import (
	"encoding/binary"
	"net/netip"
)

// NATPorts says whether a NAT gives a socket the same outside port for every destination.
type NATPorts uint8

// The values of NATPorts. With one observer, a port other than the socket's own leaves it unknown.
const (
	PortsUnknown NATPorts = iota
	PortsSame
	PortsDiffer
)

// NATReport describes its sender's NAT, and asks for a punch that searches the ports.
//
//	| answer 1 | ports 1 | step 1 | next 2 | endpoint 18 |
type NATReport struct {
	// Answer says that the sender has the other end's report.
	Answer bool
	Ports  NATPorts
	// Step is not zero if the NAT hands its ports out in sequence. Next is then the one that it will use next.
	Step int8
	Next uint16
	// Endpoint is where others have seen the sender's UDP port.
	Endpoint netip.AddrPort
}

// Append appends the report's wire form to b.
func (r NATReport) Append(b []byte) []byte {
	b = append(b, flagByte(r.Answer), byte(r.Ports), byte(r.Step))
	return appendEndpoint(binary.BigEndian.AppendUint16(b, r.Next), r.Endpoint)
}

// ParseNATReport reads a report.
func ParseNATReport(b []byte) (NATReport, bool) {
	if len(b) < 5+endpointSize || NATPorts(b[1]) > PortsDiffer {
		return NATReport{}, false
	}
	return NATReport{b[0] != 0, NATPorts(b[1]), int8(b[2]), binary.BigEndian.Uint16(b[3:]), parseEndpoint(b[5:])}, true
}

// Sighting asks a relay whether a member has answered it from an IPv4 address. The
// relay sends it back with Confirmed set if so, and otherwise says nothing.
//
//	| confirmed 1 | handle 6 | address 4 |
type Sighting struct {
	Confirmed bool
	Of        Handle
	At        [4]byte
}

// Append appends the sighting's wire form to b.
func (s Sighting) Append(b []byte) []byte {
	return append(append(append(b, flagByte(s.Confirmed)), s.Of[:]...), s.At[:]...)
}

// ParseSighting reads a sighting.
func ParseSighting(b []byte) (Sighting, bool) {
	if len(b) < 1+HandleSize+4 {
		return Sighting{}, false
	}
	return Sighting{b[0] != 0, Handle(b[1:]), [4]byte(b[1+HandleSize:])}, true
}

func flagByte(set bool) byte {
	if set {
		return 1
	}
	return 0
}
