// Package packet reads and edits IP packets in place: it cuts the kernel's
// super-packets into segments, joins segments back up, and fills in checksums.
// Nothing here allocates but fit.go, which native peers never need, and icmp.go.
package packet

import (
	"encoding/binary"
	"net/netip"
)

// The transport protocols that this package looks into.
const (
	TCP = 6
	UDP = 17
)

const (
	ipv4HeaderSize = 20
	ipv6HeaderSize = 40
	tcpHeaderSize  = 20
	udpHeaderSize  = 8
	// maxHeaders bounds the IP and transport headers of a packet that is cut.
	maxHeaders = 256

	ipv6HopByHop    = 0
	ipv6DestOptions = 60

	tcpFlagsAt = 13
	tcpFIN     = 0x01
	tcpSYN     = 0x02
	tcpRST     = 0x04
	tcpPSH     = 0x08
	tcpACK     = 0x10
	tcpURG     = 0x20
	tcpCWR     = 0x80
)

// Packet is a view of one IPv4 or IPv6 packet.
type Packet struct {
	Data []byte
	// Protocol is TCP or UDP. It is 0 for any other, and for an IP fragment.
	Protocol uint8
	// Transport and Payload are the offsets of the TCP or UDP header and of
	// what follows it.
	Transport, Payload int
	// Unsummed means that neither the IPv4 header's checksum nor the
	// transport's is filled in. It is only ever set with Protocol.
	Unsummed bool
	// SegmentSize is set on a super-packet, which stands for a run of packets
	// with this much payload each.
	SegmentSize int
}

// Parse points p at data, and reports whether that is exactly one IP packet.
func (p *Packet) Parse(data []byte) bool {
	*p = Packet{Data: data}
	switch {
	case len(data) >= ipv4HeaderSize && data[0]>>4 == 4:
		headerSize := int(data[0]&0x0f) * 4
		if headerSize < ipv4HeaderSize || headerSize > len(data) || int(binary.BigEndian.Uint16(data[2:])) != len(data) {
			return false
		}
		if isFragment := binary.BigEndian.Uint16(data[6:])&0x3fff != 0; !isFragment {
			p.parseTransport(data[9], headerSize)
		}
		return true
	case len(data) >= ipv6HeaderSize && data[0]>>4 == 6:
		next, at := data[6], ipv6HeaderSize
		for (next == ipv6HopByHop || next == ipv6DestOptions) && at+2 <= len(data) {
			next, at = data[at], at+8+8*int(data[at+1])
		}
		p.parseTransport(next, at)
		return int(binary.BigEndian.Uint16(data[4:])) == len(data)-ipv6HeaderSize
	}
	return false
}

func (p *Packet) parseTransport(protocol uint8, at int) {
	var size int
	switch {
	case protocol == TCP && at+tcpHeaderSize <= len(p.Data) && p.Data[at+12]>>4 >= tcpHeaderSize/4:
		size = int(p.Data[at+12]>>4) * 4
	case protocol == UDP:
		size = udpHeaderSize
	default:
		return
	}
	if at+size <= min(len(p.Data), maxHeaders) {
		p.Protocol, p.Transport, p.Payload = protocol, at, at+size
	}
}

// Is4 reports whether the packet is IPv4.
func (p *Packet) Is4() bool { return p.Data[0]>>4 == 4 }

// Addresses returns the packet's source and destination.
func (p *Packet) Addresses() (source, destination netip.Addr) {
	if p.Is4() {
		return netip.AddrFrom4([4]byte(p.Data[12:])), netip.AddrFrom4([4]byte(p.Data[16:]))
	}
	return netip.AddrFrom16([16]byte(p.Data[8:])), netip.AddrFrom16([16]byte(p.Data[24:]))
}

// setLength writes the length fields of a TCP or UDP packet of that size.
func (p *Packet) setLength(size int) {
	if p.Is4() {
		binary.BigEndian.PutUint16(p.Data[2:], uint16(size))
	} else {
		binary.BigEndian.PutUint16(p.Data[4:], uint16(size-ipv6HeaderSize))
	}
	if p.Protocol == UDP {
		binary.BigEndian.PutUint16(p.Data[p.Transport+4:], uint16(size-p.Transport))
	}
}

// IsSYN reports whether the packet opens a TCP connection.
func (p *Packet) IsSYN() bool { return p.Protocol == TCP && p.Data[p.Transport+tcpFlagsAt]&tcpSYN != 0 }

// CanResegment reports whether the packet is plain TCP data, which means the
// same in segments of any size. One whose checksum was filled in elsewhere is
// left whole, so that damage on its way here is still noticed.
func (p *Packet) CanResegment() bool {
	return p.Unsummed && p.Protocol == TCP && p.Data[p.Transport+tcpFlagsAt]&(tcpSYN|tcpRST|tcpURG) == 0
}

// ClampMSS lowers the segment size that a SYN offers, so that packets sent in
// answer are at most mtu bytes long. A checksum that is filled in stays as right or wrong as it was.
func (p *Packet) ClampMSS(mtu int) {
	const optionEnd, optionPad, optionMSS = 0, 1, 2
	limit := uint16(max(mtu-p.Transport-tcpHeaderSize, 1))
	for options := p.Data[p.Transport+tcpHeaderSize : p.Payload]; len(options) >= 4 && options[0] != optionEnd; {
		size := int(options[1])
		switch {
		case options[0] == optionPad:
			size = 1
		case size < 2 || size > len(options):
			return
		case options[0] == optionMSS && size == 4 && binary.BigEndian.Uint16(options[2:]) > limit:
			header := p.Data[p.Transport:p.Payload]
			before := sum(header, 0)
			if binary.BigEndian.PutUint16(options[2:], limit); !p.Unsummed {
				binary.BigEndian.PutUint16(header[p.ChecksumOffset():], 0)
				binary.BigEndian.PutUint16(header[p.ChecksumOffset():], ^sum(header, uint64(^before)))
			}
		}
		options = options[size:]
	}
}
