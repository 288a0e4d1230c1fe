package vpn

import (
	"math/rand/v2"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

// sendFragments carries a packet that neither fits the path nor can be cut as
// TCP. The pieces are the tunnel's own, so the packet arrives as it left
// whatever its flags say.
func (o *outbound) sendFragments(p *packet.Packet) {
	if len(p.Data) > protocol.MaxPacket {
		o.v.counters.add(dropTooLarge, 1)
		return
	}
	p.FillChecksums()
	size := o.outlet.room - protocol.FragmentHeaderSize
	f := protocol.Fragment{ID: rand.Uint32(), Total: uint16(len(p.Data))}
	for at := 0; at < len(p.Data); at += size {
		f.Offset, f.Data = uint16(at), p.Data[at:min(at+size, len(p.Data))]
		o.seal(protocol.TypeFragment, f.Append(o.scratch))
	}
}

// assembly puts the fragments of a few packets of one peer back together.
type assembly struct {
	parts [4]partialPacket
	next  int // the part to give up for a new packet
}

type partialPacket struct {
	id      uint32
	missing int
	data    []byte
}

// add returns the packet that f completes, valid until the next call, and
// whether an unfinished one was given up. The replay window has already seen
// to it that no fragment comes twice.
func (a *assembly) add(f protocol.Fragment) (whole []byte, abandoned bool) {
	var part, free *partialPacket
	for i := range a.parts {
		switch p := &a.parts[i]; {
		case p.missing <= 0:
			free = p
		case p.id == f.ID && len(p.data) == int(f.Total):
			part = p
		}
	}
	if part == nil {
		if abandoned = free == nil; abandoned {
			free, a.next = &a.parts[a.next], (a.next+1)%len(a.parts)
		}
		part = free
		*part = partialPacket{f.ID, int(f.Total), append(part.data[:0], make([]byte, f.Total)...)}
	}
	if part.missing -= copy(part.data[f.Offset:], f.Data); part.missing != 0 {
		return nil, abandoned
	}
	return part.data, abandoned
}
