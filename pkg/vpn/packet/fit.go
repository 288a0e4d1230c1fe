package packet

import (
	"encoding/binary"
	"iter"
	"slices"
)

const (
	// MinIPv6MTU is the size that every IPv6 path must carry.
	MinIPv6MTU = 1280

	ipv4DontFragment, ipv4MoreFragments = 0x4000, 0x2000
	icmp4, icmp6                        = 1, 58
	icmpHeaderSize                      = 8
	quoted                              = 128 // bytes of a packet that an ICMP error repeats
)

// MayFragment reports whether the packet is IPv4 that routers may cut up.
func (p *Packet) MayFragment() bool {
	return p.Is4() && binary.BigEndian.Uint16(p.Data[6:])&ipv4DontFragment == 0
}

// Fragments cuts an IPv4 packet whose checksums are filled in into fragments of
// at most mtu bytes. Each is valid only until the next is yielded.
func (p *Packet) Fragments(mtu int) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		headerSize := int(p.Data[0]&0x0f) * 4
		fragment, rest := slices.Clone(p.Data[:headerSize]), p.Data[headerSize:]
		field := binary.BigEndian.Uint16(p.Data[6:])
		for piece := range slices.Chunk(rest, (mtu-headerSize)&^7) {
			fragment, rest = append(fragment[:headerSize], piece...), rest[len(piece):]
			binary.BigEndian.PutUint16(fragment[2:], uint16(len(fragment)))
			binary.BigEndian.PutUint16(fragment[6:], field)
			if len(rest) > 0 {
				binary.BigEndian.PutUint16(fragment[6:], field|ipv4MoreFragments)
			}
			sumHeader(fragment[:headerSize])
			if field += uint16(len(piece) / 8); !yield(fragment) {
				return
			}
		}
	}
}

// TooBig returns the ICMP error, as from the packet's destination, that tells
// its sender of the path's MTU.
func (p *Packet) TooBig(mtu int) []byte {
	quote := p.Data[:min(len(p.Data), quoted)]
	if p.Is4() {
		message := slices.Concat([]byte{3, 4, 0, 0}, binary.BigEndian.AppendUint32(nil, uint32(mtu)), quote)
		FinishChecksum(message, 2)
		reply := slices.Concat([]byte{0x45, 0, 0, 0, 0, 0, 0, 0, 64, icmp4, 0, 0}, p.Data[16:20], p.Data[12:16], message)
		binary.BigEndian.PutUint16(reply[2:], uint16(len(reply)))
		sumHeader(reply[:ipv4HeaderSize])
		return reply
	}
	size := icmpHeaderSize + len(quote)
	reply := slices.Concat([]byte{0x60, 0, 0, 0, 0, byte(size), icmp6, 64}, p.Data[24:40], p.Data[8:24],
		[]byte{2, 0, 0, 0}, binary.BigEndian.AppendUint32(nil, uint32(mtu)), quote)
	binary.BigEndian.PutUint16(reply[ipv6HeaderSize+2:], sum(reply[8:ipv6HeaderSize], uint64(icmp6+size)))
	FinishChecksum(reply[ipv6HeaderSize:], 2)
	return reply
}

func sumHeader(header []byte) {
	clear(header[10:12])
	binary.BigEndian.PutUint16(header[10:], ^sum(header, 0))
}
