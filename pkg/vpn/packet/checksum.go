package packet

import (
	"encoding/binary"
	"math/bits"
)

// sum adds b to acc in the Internet checksum's one's-complement arithmetic.
func sum(b []byte, acc uint64) uint16 {
	// The bytes may be added in either order, and swapped once at the end.
	le := binary.LittleEndian
	acc = bits.ReverseBytes64(acc)
	var carry uint64
	for ; len(b) >= 64; b = b[64:] {
		acc, carry = bits.Add64(acc, le.Uint64(b), 0)
		acc, carry = bits.Add64(acc, le.Uint64(b[8:]), carry)
		acc, carry = bits.Add64(acc, le.Uint64(b[16:]), carry)
		acc, carry = bits.Add64(acc, le.Uint64(b[24:]), carry)
		acc, carry = bits.Add64(acc, le.Uint64(b[32:]), carry)
		acc, carry = bits.Add64(acc, le.Uint64(b[40:]), carry)
		acc, carry = bits.Add64(acc, le.Uint64(b[48:]), carry)
		acc, carry = bits.Add64(acc, le.Uint64(b[56:]), carry)
		acc, carry = bits.Add64(acc, 0, carry)
		acc += carry
	}
	for carry = 0; len(b) >= 8; b = b[8:] {
		acc, carry = bits.Add64(acc, le.Uint64(b), carry)
	}
	var tail [8]byte
	copy(tail[:], b)
	acc, carry = bits.Add64(acc, le.Uint64(tail[:]), carry)
	acc = acc>>32 + acc&0xffffffff + carry
	for acc > 0xffff {
		acc = acc>>16 + acc&0xffff
	}
	return bits.ReverseBytes16(uint16(acc))
}

// ChecksumOffset is where the checksum lies in the TCP or UDP header.
func (p *Packet) ChecksumOffset() int {
	if p.Protocol == TCP {
		return 16
	}
	return 6
}

// seed fills in the IPv4 header's checksum, and starts the transport's with
// the pseudo-header of a packet of that size. The kernel takes a packet in
// this state as sound, so its payload need never be summed.
func (p *Packet) seed(size int) {
	var addresses []byte
	if p.Is4() {
		addresses = p.Data[12:20]
		clear(p.Data[10:12])
		binary.BigEndian.PutUint16(p.Data[10:], ^sum(p.Data[:p.Transport], 0))
	} else {
		addresses = p.Data[8:40]
	}
	pseudo := sum(addresses, uint64(p.Protocol)+uint64(size-p.Transport))
	binary.BigEndian.PutUint16(p.Data[p.Transport+p.ChecksumOffset():], pseudo)
}

// FillChecksums makes an Unsummed packet whole.
func (p *Packet) FillChecksums() {
	if p.Unsummed {
		p.seed(len(p.Data))
		FinishChecksum(p.Data[p.Transport:], p.ChecksumOffset())
		p.Unsummed = false
	}
}

// FinishChecksum sums b, whose checksum field at offset holds a seed, into
// that field.
func FinishChecksum(b []byte, offset int) {
	checksum := ^sum(b, 0)
	if checksum == 0 {
		checksum = 0xffff // the same number; to UDP, 0 means none
	}
	binary.BigEndian.PutUint16(b[offset:], checksum)
}

// VerifyChecksums makes a TCP or UDP packet Unsummed if its checksums are right,
// so that it can be joined to others. A damaged one stays for its receiver to refuse.
func (p *Packet) VerifyChecksums() {
	if p.Protocol == 0 || p.Is4() && sum(p.Data[:p.Transport], 0) != 0xffff {
		return
	}
	addresses, size := p.Data[12:20], len(p.Data)-p.Transport
	if !p.Is4() {
		addresses = p.Data[8:40]
	}
	if p.Protocol == UDP && int(binary.BigEndian.Uint16(p.Data[p.Transport+4:])) != size {
		return
	}
	p.Unsummed = sum(p.Data[p.Transport:], uint64(sum(addresses, uint64(p.Protocol)+uint64(size)))) == 0xffff
}
