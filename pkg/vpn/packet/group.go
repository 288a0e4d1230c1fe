package packet

import "encoding/binary"

// SuitsGroup reports whether the packet is UDP, a ping, or a fragment of either. All else that
// goes to a group, such as IGMP, MLD and router advertisements, would steer the link itself.
func (p *Packet) SuitsGroup() bool {
	const ipv6Fragment, fragmentHeaderSize = 44, 8
	if p.Protocol != 0 {
		return p.Protocol == UDP
	}
	next, at, later := p.Data[6], ipv6HeaderSize, false
	icmp, echo := byte(icmp6), byte(echoRequest6)
	if p.Is4() {
		next, at, later = p.Data[9], int(p.Data[0]&0x0f)*4, binary.BigEndian.Uint16(p.Data[6:])&0x1fff != 0
		icmp, echo = icmp4, echoRequest4
	} else if next == ipv6Fragment && at+fragmentHeaderSize <= len(p.Data) {
		next, at, later = p.Data[at], at+fragmentHeaderSize, binary.BigEndian.Uint16(p.Data[at+2:])&^7 != 0
	}
	return next == UDP || next == icmp && (later || at < len(p.Data) && p.Data[at] == echo)
}
