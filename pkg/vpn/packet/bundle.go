package packet

import (
	"encoding/binary"
	"iter"
)

// A bundle is a TCP super-packet that travels in one datagram, with its segment size in
// place of the checksum. The receiver's kernel cuts it up if it has to pass it on, so
// jumbo frames are used with no change to any interface's MTU or any connection's MSS.

// Count returns how many packets p stands for.
func (p *Packet) Count() int {
	if p.SegmentSize == 0 {
		return 1
	}
	return max(1, (len(p.Data)-p.Payload+p.SegmentSize-1)/p.SegmentSize)
}

// SegmentsWithin returns how many of a super-packet's segments fit a bundle of that size.
func (p *Packet) SegmentsWithin(size int) int {
	if p.SegmentSize == 0 || !p.CanResegment() {
		return 0
	}
	return min((size-p.Payload)/p.SegmentSize, MaxRun)
}

// Bundles is Segments for pieces of so many segments. A last piece of one segment is no super-packet.
func (p *Packet) Bundles(segments int) iter.Seq[Packet] { return p.cut(p.SegmentSize, segments) }

// AsBundle returns the wire form of a piece from Bundles.
func (p *Packet) AsBundle() []byte {
	binary.BigEndian.PutUint16(p.Data[p.Transport+p.ChecksumOffset():], uint16(p.SegmentSize))
	return p.Data
}

// ReadBundle takes an Unsummed packet for a bundle, and reports whether it is one.
func (p *Packet) ReadBundle() bool {
	if !p.CanResegment() {
		return false
	}
	p.SegmentSize = int(binary.BigEndian.Uint16(p.Data[p.Transport+p.ChecksumOffset():]))
	count := p.Count()
	return count > 1 && count <= MaxRun
}
