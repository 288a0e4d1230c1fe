// Package packettest builds IP packets for tests, slowly and plainly, and
// shares no code with the package that it checks.
package packettest

import (
	"encoding/binary"
	"net/netip"
	"slices"
)

// ACK is the flag of a TCP segment in mid-flow.
const ACK = 0x10

// Flow is the two ends of a packet.
type Flow struct{ From, To netip.Addr }

// UDP returns a UDP packet with its checksums.
func (f Flow) UDP(id uint16, payload []byte) []byte {
	header := binary.BigEndian.AppendUint16([]byte{0x30, 0x39, 0, 9}, uint16(8+len(payload)))
	return f.wrap(17, id, slices.Concat(header, []byte{0, 0}, payload), 6)
}

// TCP returns a TCP packet with its checksums. Options fill whole words.
func (f Flow) TCP(id uint16, sequence uint32, flags byte, options, payload []byte) []byte {
	header := binary.BigEndian.AppendUint32([]byte{0x30, 0x39, 0, 80}, sequence)
	header = append(header, 0, 0, 0, 1, byte(20+len(options))<<2, flags, 0xff, 0xff, 0, 0, 0, 0)
	return f.wrap(6, id, slices.Concat(header, options, payload), 16)
}

func (f Flow) wrap(protocol byte, id uint16, transport []byte, checksumAt int) []byte {
	addresses := slices.Concat(f.From.AsSlice(), f.To.AsSlice())
	length := binary.BigEndian.AppendUint16(nil, uint16(len(transport)))
	sum := checksum(slices.Concat(addresses, []byte{0, protocol}, length, transport))
	if sum == 0 {
		sum = 0xffff
	}
	binary.BigEndian.PutUint16(transport[checksumAt:], sum)
	if f.From.Is6() {
		return slices.Concat([]byte{0x60, 0, 0, 0}, length, []byte{protocol, 64}, addresses, transport)
	}
	header := binary.BigEndian.AppendUint16([]byte{0x45, 0}, uint16(20+len(transport)))
	header = append(append(binary.BigEndian.AppendUint16(header, id), 0x40, 0, 64, protocol, 0, 0), addresses...)
	binary.BigEndian.PutUint16(header[10:], checksum(header))
	return append(header, transport...)
}

func checksum(b []byte) uint16 {
	var sum uint32
	for i, octet := range b {
		sum += uint32(octet) << (8 * (1 - i%2))
		sum = sum&0xffff + sum>>16
	}
	return ^uint16(sum)
}
