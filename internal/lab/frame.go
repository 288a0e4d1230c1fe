package lab

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// A TAP device puts a virtio header before each Ethernet frame. These are offsets from its start.
const (
	gsoTypeAt, headersAt, gsoSizeAt, transportAt, checksumAt = 1, 2, 4, 6, 8

	ethernetAt = 10
	ipAt       = ethernetAt + 14
)

// frame is what a TAP device hands over: one packet, or many of TCP or UDP under one set of headers.
// It shares no code with the product's segmentation, which it is there to test.
type frame struct {
	data    []byte
	headers int // the bytes that every packet repeats
	stride  int // the payload of each but the last
}

func parseFrame(data []byte) frame {
	transport, stride := ethernetAt+int(binary.NativeEndian.Uint16(data[transportAt:])), int(binary.NativeEndian.Uint16(data[gsoSizeAt:]))
	switch data[gsoTypeAt] {
	case unix.VIRTIO_NET_HDR_GSO_NONE:
		return frame{data, ethernetAt, len(data) - ethernetAt}
	case unix.VIRTIO_NET_HDR_GSO_UDP_L4:
		return frame{data, transport + 8, stride}
	default:
		return frame{data, transport + 4*int(data[transport+12]>>4), stride}
	}
}

func (f frame) packets() int { return (len(f.data) - f.headers + f.stride - 1) / f.stride }

func (f frame) payload(first, end int) []byte {
	return f.data[f.headers+first*f.stride : min(f.headers+end*f.stride, len(f.data))]
}

func (f frame) wireSize(i int) int { return f.headers - ethernetAt + len(f.payload(i, i+1)) }

// cut fills the empty b with a frame of the packets from first to before end.
func (f frame) cut(b []byte, first, end int) []byte {
	b = append(append(b, f.data[:f.headers]...), f.payload(first, end)...)
	if len(b) == len(f.data) {
		return b
	}
	big := binary.BigEndian
	ip, transport := b[ipAt:], b[ethernetAt+int(binary.NativeEndian.Uint16(b[transportAt:])):]
	var addresses []byte
	if ip[0]>>4 == 4 {
		addresses = ip[12:20]
		big.PutUint16(ip[2:], uint16(len(ip)))
		big.PutUint16(ip[4:], big.Uint16(ip[4:])+uint16(first))
		clear(ip[10:12])
		big.PutUint16(ip[10:], ^sumWords(0, ip[:len(ip)-len(transport)]))
	} else {
		addresses = ip[8:40]
		big.PutUint16(ip[4:], uint16(len(ip)-40))
	}
	protocol := unix.IPPROTO_TCP
	if b[gsoTypeAt] == unix.VIRTIO_NET_HDR_GSO_UDP_L4 {
		protocol = unix.IPPROTO_UDP
		big.PutUint16(transport[4:], uint16(len(transport)))
	} else {
		big.PutUint32(transport[4:], big.Uint32(transport[4:])+uint32(first*f.stride))
		if end < f.packets() {
			const flagsAt, fin, push = 13, 0x01, 0x08
			transport[flagsAt] &^= fin | push
		}
	}
	// An offloaded checksum starts as the sum of the pseudo-header.
	big.PutUint16(transport[binary.NativeEndian.Uint16(b[checksumAt:]):], sumWords(protocol+len(transport), addresses))
	binary.NativeEndian.PutUint16(b[headersAt:], uint16(f.headers-ethernetAt))
	if end-first == 1 {
		b[gsoTypeAt] = unix.VIRTIO_NET_HDR_GSO_NONE
	}
	return b
}

// sumWords adds 16-bit words in ones' complement.
func sumWords(sum int, words []byte) uint16 {
	for i := 0; i < len(words); i += 2 {
		sum += int(binary.BigEndian.Uint16(words[i:]))
	}
	for sum > 0xffff {
		sum = sum&0xffff + sum>>16
	}
	return uint16(sum)
}
