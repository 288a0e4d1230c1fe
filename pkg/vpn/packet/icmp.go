package packet

import (
	"encoding/binary"
	"net/netip"
	"slices"
)

const (
	icmp4, icmp6               = 1, 58
	echoRequest4, echoRequest6 = 8, 128
	quoted                     = 128 // bytes of a packet that an ICMP error repeats
)

// icmpKind is the type and the code of an ICMP message.
type icmpKind [2]byte

// TooBig returns the ICMP error, as from the packet's destination, that tells
// its sender of the path's MTU.
func (p *Packet) TooBig(mtu int) []byte {
	_, destination := p.Addresses()
	return p.icmpError(destination, icmpKind{3, 4}, icmpKind{2, 0}, uint32(mtu))
}

// Refusable reports whether the packet asks for something: it is UDP, a ping, or the start of a
// TCP connection. One that is under way outlasts a gap, and no error may answer an error.
func (p *Packet) Refusable() bool {
	if source, destination := p.Addresses(); !source.IsGlobalUnicast() || !destination.IsGlobalUnicast() {
		return false
	}
	switch {
	case p.Protocol == TCP:
		return p.Data[p.Transport+tcpFlagsAt]&(tcpSYN|tcpACK) == tcpSYN
	case p.Protocol == UDP:
		return true
	case p.Is4():
		at, first := int(p.Data[0]&0x0f)*4, binary.BigEndian.Uint16(p.Data[6:])&0x1fff == 0
		return first && p.Data[9] == icmp4 && at < len(p.Data) && p.Data[at] == echoRequest4
	default:
		return p.Data[6] == icmp6 && len(p.Data) > ipv6HeaderSize && p.Data[ipv6HeaderSize] == echoRequest6
	}
}

// Prohibited returns the ICMP error, as from the packet's destination, which says that the way
// is closed. Unlike most, Linux reports it to every UDP socket.
func (p *Packet) Prohibited() []byte {
	_, destination := p.Addresses()
	return p.icmpError(destination, icmpKind{3, 13}, icmpKind{1, 1}, 0)
}

// HostUnreachable returns the ICMP error which says that nobody has the packet's destination.
func (p *Packet) HostUnreachable(from netip.Addr) []byte {
	return p.icmpError(from, icmpKind{3, 1}, icmpKind{1, 3}, 0)
}

func (p *Packet) icmpError(from netip.Addr, kind4, kind6 icmpKind, detail uint32) []byte {
	body := slices.Concat([]byte{0, 0}, binary.BigEndian.AppendUint32(nil, detail), p.Data[:min(len(p.Data), quoted)])
	if p.Is4() {
		message := slices.Concat(kind4[:], body)
		FinishChecksum(message, 2)
		reply := slices.Concat([]byte{0x45, 0, 0, 0, 0, 0, 0, 0, 64, icmp4, 0, 0}, from.AsSlice(), p.Data[12:16], message)
		binary.BigEndian.PutUint16(reply[2:], uint16(len(reply)))
		sumHeader(reply[:ipv4HeaderSize])
		return reply
	}
	size := len(kind6) + len(body)
	reply := slices.Concat([]byte{0x60, 0, 0, 0, 0, byte(size), icmp6, 64}, from.AsSlice(), p.Data[8:24], kind6[:], body)
	binary.BigEndian.PutUint16(reply[ipv6HeaderSize+2:], sum(reply[8:ipv6HeaderSize], uint64(icmp6+size)))
	FinishChecksum(reply[ipv6HeaderSize:], 2)
	return reply
}
