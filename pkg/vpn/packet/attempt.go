package packet

import (
	"encoding/binary"
	"net/netip"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// Ends are the two ends of a TCP or UDP packet.
type Ends struct {
	Protocol            uint8
	Source, Destination netip.AddrPort
}

func (p *Packet) endsAt(carrier uint8, at int) Ends {
	source, destination := p.Addresses()
	return Ends{carrier, netip.AddrPortFrom(source, binary.BigEndian.Uint16(p.Data[at:])), netip.AddrPortFrom(destination, binary.BigEndian.Uint16(p.Data[at+2:]))}
}

// Attempt returns the ends of a packet that may open a flow: a SYN, or any UDP.
func (p *Packet) Attempt() (_ Ends, ok bool) {
	if p.Protocol == UDP || p.Protocol == TCP && p.Data[p.Transport+tcpFlagsAt]&(tcpSYN|tcpACK) == tcpSYN {
		return p.endsAt(p.Protocol, p.Transport), true
	}
	return Ends{}, false
}

// Reply reads the packet as the reply to an attempt, and returns the attempt's ends. The reply is empty if it can be none.
func (p *Packet) Reply() (Ends, protocol.PortReply) {
	if p.Protocol == 0 {
		return p.icmpReply()
	}
	e := p.endsAt(p.Protocol, p.Transport)
	e.Source, e.Destination = e.Destination, e.Source
	switch {
	case p.Protocol == UDP || p.Data[p.Transport+tcpFlagsAt]&(tcpSYN|tcpACK) == tcpSYN|tcpACK:
		return e, protocol.ReplyAccepted
	case p.Data[p.Transport+tcpFlagsAt]&tcpRST != 0:
		return e, protocol.ReplyReset
	}
	return Ends{}, ""
}

// afterIPHeader returns the protocol that follows an IP header, and where. The rest may be cut short.
func afterIPHeader(data []byte) (next uint8, at int) {
	switch {
	case len(data) >= ipv4HeaderSize && data[0]>>4 == 4 && binary.BigEndian.Uint16(data[6:])&0x1fff == 0:
		return data[9], int(data[0]&0x0f) * 4
	case len(data) >= ipv6HeaderSize && data[0]>>4 == 6:
		return data[6], ipv6HeaderSize
	}
	return 0, 0
}

func (p *Packet) icmpReply() (Ends, protocol.PortReply) {
	const icmpHeaderSize, portsSize = 8, 4
	next, at := afterIPHeader(p.Data)
	if next != icmp4 && next != icmp6 || at+icmpHeaderSize > len(p.Data) {
		return Ends{}, ""
	}
	reply, sent := icmpMeaning(next == icmp4, icmpKind(p.Data[at:])), Packet{Data: p.Data[at+icmpHeaderSize:]}
	if next, at = afterIPHeader(sent.Data); reply == "" || next != TCP && next != UDP || at+portsSize > len(sent.Data) {
		return Ends{}, ""
	}
	return sent.endsAt(next, at), reply
}

func icmpMeaning(is4 bool, kind icmpKind) protocol.PortReply {
	switch unreachable, code := is4 && kind[0] == 3 || !is4 && kind[0] == 1, kind[1]; {
	case !unreachable, is4 && code == 4: // which only asks for smaller packets
		return ""
	case is4 && code == 3, !is4 && code == 4:
		return protocol.ReplyClosed
	case is4 && (code == 9 || code == 10 || code == 13), !is4 && (code == 1 || code == 5 || code == 6):
		return protocol.ReplyProhibited
	}
	return protocol.ReplyUnreachable
}
