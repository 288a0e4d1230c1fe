//go:build linux

package tun

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

// An offloaded device puts struct virtio_net_hdr, in the host's byte order,
// before every packet:
//
//	| flags 1 | GSO type 1 | header length 2 | GSO size 2 | checksum start 2 | checksum offset 2 |
const (
	virtioSize = 10
	maxFrame   = virtioSize + ethernetSize + maxPacket
)

// parseFrame points p at the packet in frame, and reports whether it is one.
func parseFrame(p *packet.Packet, frame []byte) bool {
	if len(frame) < virtioSize || !p.Parse(frame[virtioSize:]) {
		return false
	}
	if frame[0]&unix.VIRTIO_NET_HDR_F_NEEDS_CSUM != 0 {
		start, offset := int(binary.NativeEndian.Uint16(frame[6:])), int(binary.NativeEndian.Uint16(frame[8:]))
		switch {
		case p.Protocol != 0 && start == p.Transport && offset == p.ChecksumOffset():
			p.Unsummed = true
		case start+offset+2 <= len(p.Data):
			// The checksum lies deeper in, as with a tunnel run over this one.
			// A raw socket can place it anywhere, so the headers are read again.
			if packet.FinishChecksum(p.Data[start:], offset); !p.Parse(p.Data) {
				return false
			}
		default:
			return false
		}
	}
	if frame[1] == unix.VIRTIO_NET_HDR_GSO_NONE {
		return true
	}
	p.SegmentSize = int(binary.NativeEndian.Uint16(frame[4:]))
	return p.Unsummed && p.SegmentSize > 0
}

// shiftOffsets makes a header fit a frame that has so many more bytes before the packet.
func shiftOffsets(header []byte, by int) {
	for _, at := range [...]int{2, 6} {
		if offset := binary.NativeEndian.Uint16(header[at:]); offset != 0 {
			binary.NativeEndian.PutUint16(header[at:], uint16(int(offset)+by))
		}
	}
}

// virtioHeader describes p, whose checksum is seeded if it is Unsummed.
func virtioHeader(p *packet.Packet) (h [virtioSize]byte) {
	if !p.Unsummed {
		return h
	}
	h[0] = unix.VIRTIO_NET_HDR_F_NEEDS_CSUM
	binary.NativeEndian.PutUint16(h[6:], uint16(p.Transport))
	binary.NativeEndian.PutUint16(h[8:], uint16(p.ChecksumOffset()))
	switch {
	case p.SegmentSize == 0:
		return h
	case p.Protocol == packet.UDP:
		h[1] = unix.VIRTIO_NET_HDR_GSO_UDP_L4
	case p.Is4():
		h[1] = unix.VIRTIO_NET_HDR_GSO_TCPV4
	default:
		h[1] = unix.VIRTIO_NET_HDR_GSO_TCPV6
	}
	binary.NativeEndian.PutUint16(h[2:], uint16(p.Payload))
	binary.NativeEndian.PutUint16(h[4:], uint16(p.SegmentSize))
	return h
}
