package vpn

import (
	"iter"
	"math/rand/v2"
	"slices"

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
	for f := range fragments(p.Data, o.outlet.room) {
		o.seal(protocol.TypeFragment, f.Append(o.scratch))
	}
}

// fragments cuts data into pieces that each take at most room.
func fragments(data []byte, room int) iter.Seq[protocol.Fragment] {
	return func(yield func(protocol.Fragment) bool) {
		size := room - protocol.FragmentHeaderSize
		f := protocol.Fragment{ID: rand.Uint32(), Total: uint16(len(data))}
		for at := 0; at < len(data); at += size {
			if f.Offset, f.Data = uint16(at), data[at:min(at+size, len(data))]; !yield(f) {
				return
			}
		}
	}
}

// maxPartial is how many packets under one key may lack fragments at a time.
const maxPartial = 16

// assembly puts packets back together. It holds the latest to begin first.
type assembly [maxPartial]partialPacket

type partialPacket struct {
	id      uint32
	missing int
	data    []byte
}

// add returns the packet that f completes, valid until the next call, and
// whether an unfinished one was given up. The replay window has already seen
// to it that no fragment comes twice.
func (a *assembly) add(f protocol.Fragment) (whole []byte, abandoned bool) {
	i := slices.IndexFunc(a[:], func(p partialPacket) bool { return p.missing > 0 && p.id == f.ID && len(p.data) == int(f.Total) })
	if i < 0 {
		if i = slices.IndexFunc(a[:], func(p partialPacket) bool { return p.missing <= 0 }); i < 0 {
			i = maxPartial - 1
		}
		oldest := a[i]
		copy(a[1:], a[:i])
		a[0] = partialPacket{f.ID, int(f.Total), slices.Grow(oldest.data[:0], int(f.Total))[:f.Total]}
		i, abandoned = 0, oldest.missing > 0
	}
	part := &a[i]
	if part.missing -= copy(part.data[f.Offset:], f.Data); part.missing != 0 {
		return nil, abandoned
	}
	return part.data, abandoned
}
