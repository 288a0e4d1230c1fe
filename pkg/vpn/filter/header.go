package filter

import (
	"encoding/binary"
	"net/netip"

	"github.com/mudler/edgevpn/pkg/trust/policy"
)

const (
	ipv4HeaderSize = 20
	ipv6HeaderSize = 40

	ipv6HopByHop    = 0
	ipv6Routing     = 43
	ipv6Fragment    = 44
	ipv6DestOptions = 60

	tcpFIN = 0x01
	tcpSYN = 0x02
	tcpRST = 0x04
	tcpACK = 0x10
)

// role is what a packet does for its flow.
type role uint8

const (
	continues role = iota // may also open one: UDP, or TCP in mid-stream
	opens                 // a SYN or an echo request
	answers               // a SYN-ACK or an echo reply
	closes                // a FIN or a reset
	reports               // an ICMP error, about the packet that it quotes
	other                 // any other ICMP message
)

// header is what the filter reads of a packet.
type header struct {
	source, destination netip.Addr
	protocol            policy.Protocol
	// An ICMP echo has its identifier as both ports.
	sourcePort, destinationPort uint16
	role                        role
	quoted                      []byte // in an ICMP error

	fragmented bool
	fragmentID uint32
	// offset is where a later fragment starts; such a fragment has no ports.
	// inspected is how much of the fragmented part the first one had to show.
	offset, inspected int
}

// parse reads a packet, or the start of one that an ICMP error quotes. It
// fails on all that the host could take for something else than the filter
// did: source routes, and headers that the first fragment does not hold whole.
func (h *header) parse(data []byte, quoted bool) bool {
	var at, fragmentAt int
	switch {
	case len(data) >= ipv4HeaderSize && data[0]>>4 == 4:
		at = h.parseIPv4(data)
		fragmentAt = at
	case len(data) >= ipv6HeaderSize && data[0]>>4 == 6:
		at, fragmentAt = h.parseIPv6(data)
	}
	if at == 0 || at > len(data) {
		return false
	}
	if h.offset > 0 {
		return true
	}
	size, ok := h.parseTransport(data[at:], quoted)
	h.inspected = at + size - fragmentAt
	return ok
}

// parseIPv4 returns the size of the header, or 0.
func (h *header) parseIPv4(data []byte) int {
	const optionEnd, optionPad, looseRoute, strictRoute = 0, 1, 131, 137
	size := int(data[0]&0x0f) * 4
	if size < ipv4HeaderSize || size > len(data) {
		return 0
	}
	for options := data[ipv4HeaderSize:size]; len(options) > 0 && options[0] != optionEnd; {
		switch {
		case options[0] == optionPad:
			options = options[1:]
		case options[0] == looseRoute, options[0] == strictRoute, len(options) < 2, options[1] < 2, int(options[1]) > len(options):
			return 0
		default:
			options = options[options[1]:]
		}
	}
	h.source, h.destination = netip.AddrFrom4([4]byte(data[12:])), netip.AddrFrom4([4]byte(data[16:]))
	h.protocol = policy.Protocol(data[9])
	fragment := binary.BigEndian.Uint16(data[6:])
	h.fragmented, h.offset = fragment&0x3fff != 0, int(fragment&0x1fff)*8
	h.fragmentID = uint32(data[9])<<16 | uint32(binary.BigEndian.Uint16(data[4:]))
	return size
}

// parseIPv6 returns the size of the headers, or 0, and where the fragmented part starts.
func (h *header) parseIPv6(data []byte) (size, fragmentAt int) {
	h.source, h.destination = netip.AddrFrom16([16]byte(data[8:])), netip.AddrFrom16([16]byte(data[24:]))
	next, at := data[6], ipv6HeaderSize
	for h.offset == 0 && (next == ipv6HopByHop || next == ipv6DestOptions || next == ipv6Fragment || next == ipv6Routing) {
		if at+8 > len(data) || next == ipv6Routing || next == ipv6Fragment && h.fragmented {
			return 0, 0
		}
		length := 8 + 8*int(data[at+1])
		if next == ipv6Fragment {
			length, fragmentAt = 8, at+8
			h.fragmented, h.offset = true, int(binary.BigEndian.Uint16(data[at+2:])&^7)
			h.fragmentID = binary.BigEndian.Uint32(data[at+4:])
		}
		next, at = data[at], at+length
	}
	h.protocol = policy.Protocol(next)
	return at, fragmentAt
}

// parseTransport returns the size of the header that it read.
func (h *header) parseTransport(data []byte, quoted bool) (size int, ok bool) {
	isICMP := h.protocol == policy.ICMP || h.protocol == policy.ICMPv6
	if !isICMP && !h.protocol.HasPorts() {
		return 0, true
	}
	if size = 8; h.protocol == policy.TCP && !quoted {
		size = 20
	}
	if len(data) < size || isICMP && h.source.Is4() != (h.protocol == policy.ICMP) {
		return 0, false
	}
	if isICMP {
		h.protocol = policy.ICMP
		switch h.role = icmpRole(data[0], h.source.Is4()); h.role {
		case opens, answers:
			h.sourcePort = binary.BigEndian.Uint16(data[4:])
			h.destinationPort = h.sourcePort
		case reports:
			h.quoted = data[size:]
			size = len(data)
		default:
		}
		return size, true
	}
	h.sourcePort, h.destinationPort = binary.BigEndian.Uint16(data), binary.BigEndian.Uint16(data[2:])
	if size == 20 {
		h.role = tcpRole(data[13])
	}
	return size, true
}

func tcpRole(flags byte) role {
	switch {
	case flags&(tcpSYN|tcpACK) == tcpSYN:
		return opens
	case flags&(tcpFIN|tcpRST) != 0:
		return closes
	case flags&tcpSYN != 0:
		return answers
	}
	return continues
}

func icmpRole(kind byte, isIPv4 bool) role {
	switch {
	case isIPv4 && kind == 8, !isIPv4 && kind == 128:
		return opens
	case isIPv4 && kind == 0, !isIPv4 && kind == 129:
		return answers
	case isIPv4 && (kind == 3 || kind == 11 || kind == 12), !isIPv4 && kind >= 1 && kind <= 4:
		return reports
	}
	return other
}
