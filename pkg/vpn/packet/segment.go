package packet

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"iter"
)

// Segments cuts a super-packet into Unsummed packets with size bytes of
// payload. No payload is copied: each segment's headers overwrite the end of
// the one before, so a segment is valid only until the next is yielded, and p
// is spent.
func (p *Packet) Segments(size int) iter.Seq[Packet] { return p.cut(size, 1) }

// cut yields pieces of so many segments of that size.
func (p *Packet) cut(size, segments int) iter.Seq[Packet] {
	return func(yield func(Packet) bool) {
		var saved [maxHeaders]byte
		headers := saved[:copy(saved[:], p.Data[:p.Payload])]
		segment := Packet{Protocol: p.Protocol, Transport: p.Transport, Payload: p.Payload, Unsummed: true}
		for i, at, last := 0, 0, false; !last; i, at = i+segments, at+segments*size {
			end := min(at+p.Payload+segments*size, len(p.Data))
			last = end == len(p.Data)
			if segment.Data, segment.SegmentSize = p.Data[at:end], 0; end-at > p.Payload+size {
				segment.SegmentSize = size
			}
			copy(segment.Data, headers)
			segment.renumber(i, at, last)
			if !yield(segment) {
				return
			}
		}
	}
}

// renumber turns a super-packet's headers into those of its i-th segment,
// whose payload starts offset bytes in.
func (p *Packet) renumber(i, offset int, last bool) {
	p.setLength(len(p.Data))
	if p.Is4() {
		binary.BigEndian.PutUint16(p.Data[4:], binary.BigEndian.Uint16(p.Data[4:])+uint16(i))
	}
	if p.Protocol != TCP {
		return
	}
	tcp := p.Data[p.Transport:]
	binary.BigEndian.PutUint32(tcp[4:], binary.BigEndian.Uint32(tcp[4:])+uint32(offset))
	if i > 0 {
		tcp[tcpFlagsAt] &^= tcpCWR
	}
	if !last {
		tcp[tcpFlagsAt] &^= tcpFIN | tcpPSH
	}
}

const (
	// MaxRun is how many segments a Run joins, the least that kernels accept.
	MaxRun       = 64
	maxRunLength = 0xffff
)

// Run joins consecutive Unsummed packets or bundles of one flow into a super-packet. It
// copies nothing, so their memory must stay as it is until Finish.
type Run struct {
	head     Packet
	pieces   [MaxRun][]byte // head's data, then the others' payloads
	count    int
	length   int
	size     int // of a segment's payload
	segments int
	ended    bool // a short or pushed segment can only be the last
}

// Start begins a new run with p.
func (r *Run) Start(p *Packet) {
	r.head, r.pieces[0], r.count, r.length = *p, p.Data, 1, len(p.Data)
	payload := len(p.Data) - p.Payload
	r.size, r.segments = cmp.Or(p.SegmentSize, payload), p.Count()
	r.ended = p.Protocol == TCP && p.Data[p.Transport+tcpFlagsAt] != tcpACK || payload < r.segments*r.size
}

// Empty reports whether no run has begun since the last Finish.
func (r *Run) Empty() bool { return r.count == 0 }

// Extend adds p if it is the run's next packet, and reports whether it was.
func (r *Run) Extend(p *Packet) bool {
	head, size, segments := &r.head, len(p.Data)-p.Payload, p.Count()
	if r.count == 0 || r.segments+segments > MaxRun || r.ended || !p.Unsummed ||
		size == 0 || size > segments*r.size || segments > 1 && p.SegmentSize != r.size || r.length+size > maxRunLength ||
		p.Transport != head.Transport || p.Payload != head.Payload || !sameFlow(head, p) {
		return false
	}
	if p.Protocol == TCP {
		first, next := head.Data[p.Transport:p.Payload], p.Data[p.Transport:p.Payload]
		if !continues(first, next, r.length-head.Payload) {
			return false
		}
		first[tcpFlagsAt] = next[tcpFlagsAt]
		r.ended = next[tcpFlagsAt] != tcpACK
	}
	r.pieces[r.count] = p.Data[p.Payload:]
	r.count++
	r.length += size
	r.segments += segments
	r.ended = r.ended || size < segments*r.size
	return true
}

// sameFlow compares the IP headers and the ports, but for lengths, the IPv4
// ID and checksums.
func sameFlow(p, q *Packet) bool {
	a, b := p.Data[:p.Transport+4], q.Data[:p.Transport+4]
	if p.Is4() {
		return [2]byte(a) == [2]byte(b) && [4]byte(a[6:]) == [4]byte(b[6:]) && bytes.Equal(a[12:], b[12:])
	}
	return [4]byte(a) == [4]byte(b) && bytes.Equal(a[6:], b[6:])
}

// continues reports whether the TCP header next is first's, offset bytes on.
func continues(first, next []byte, offset int) bool {
	return binary.BigEndian.Uint32(next[4:]) == binary.BigEndian.Uint32(first[4:])+uint32(offset) &&
		next[tcpFlagsAt]&^tcpPSH == tcpACK &&
		[5]byte(first[8:]) == [5]byte(next[8:]) && [2]byte(first[14:]) == [2]byte(next[14:]) &&
		bytes.Equal(first[18:], next[18:])
}

// Finish ends the run. It returns the first packet, whose headers now describe
// the whole with a seeded checksum, and the pieces that make up that whole.
func (r *Run) Finish() (head *Packet, pieces [][]byte) {
	head, pieces = &r.head, r.pieces[:r.count]
	if r.count > 1 {
		head.SegmentSize = r.size
		head.setLength(r.length)
	}
	head.seed(r.length)
	r.count = 0
	return head, pieces
}
