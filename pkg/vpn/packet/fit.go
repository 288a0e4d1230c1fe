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

func sumHeader(header []byte) {
	clear(header[10:12])
	binary.BigEndian.PutUint16(header[10:], ^sum(header, 0))
}
