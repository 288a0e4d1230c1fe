package nft

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Term is one match or statement of an nftables rule.
type Term = []expr.Any

// The comparisons, and the directions of a tracked connection.
const (
	Is    = expr.CmpOpEq
	IsNot = expr.CmpOpNeq

	DirectionOriginal = 0
	DirectionReply    = 1
)

const (
	statusDNAT       = 1 << 5 // IPS_DST_NAT
	flagSYN, flagACK = 0x02, 0x10
)

func native(v uint32) []byte { return binary.NativeEndian.AppendUint32(nil, v) }

func compare(load expr.Any, op expr.CmpOp, value []byte) Term {
	return Term{load, &expr.Cmp{Op: op, Register: 1, Data: value}}
}

func bitwise(and, xor []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: uint32(len(and)), Mask: and, Xor: xor}
}

func compareMasked(load expr.Any, mask []byte, op expr.CmpOp, value []byte) Term {
	return append(Term{load}, compare(bitwise(mask, make([]byte, len(mask))), op, value)...)
}

// HasBit matches if what is loaded has one of these bits.
func HasBit(load expr.Any, bit uint32) Term {
	return compareMasked(load, native(bit), IsNot, native(0))
}

// HasValue matches if what is loaded has a value in some of its bits.
func HasValue(load expr.Any, value, mask uint32) Term {
	return compareMasked(load, native(mask), Is, native(value&mask))
}

// Meta loads a property of the packet.
func Meta(key expr.MetaKey) expr.Any { return &expr.Meta{Key: key, Register: 1} }

// Flow loads a property of the packet's connection.
func Flow(key expr.CtKey) expr.Any { return &expr.Ct{Key: key, Register: 1} }

func interfaceName(name string) []byte {
	padded := make([]byte, unix.IFNAMSIZ)
	copy(padded, name)
	return padded
}

// Input matches by the interface that a packet came by.
func Input(op expr.CmpOp, name string) Term {
	return compare(Meta(expr.MetaKeyIIFNAME), op, interfaceName(name))
}

// Output matches by the interface that a packet leaves by.
func Output(op expr.CmpOp, name string) Term {
	return compare(Meta(expr.MetaKeyOIFNAME), op, interfaceName(name))
}

// OutputBeginning matches what leaves by an interface whose name begins so.
func OutputBeginning(start string) Term { return compare(Meta(expr.MetaKeyOIFNAME), Is, []byte(start)) }

func familyOf(addr netip.Addr) byte {
	if addr.Is4() {
		return unix.NFPROTO_IPV4
	}
	return unix.NFPROTO_IPV6
}

// Family matches IPv4 or IPv6.
func Family(f byte) Term { return compare(Meta(expr.MetaKeyNFPROTO), Is, []byte{f}) }

// From matches by the source address.
func From(p netip.Prefix) Term { return addressIn(p, 12, 8) }

// To matches by the destination address.
func To(p netip.Prefix) Term { return addressIn(p, 16, 24) }

func addressIn(p netip.Prefix, offset4, offset uint32) Term {
	addr := p.Masked().Addr()
	if addr.Is4() {
		offset = offset4
	}
	load := header(offset, uint32(addr.BitLen()/8), 1)
	return slices.Concat(Family(familyOf(addr)), compareMasked(load, net.CIDRMask(p.Bits(), addr.BitLen()), Is, addr.AsSlice()))
}

// Only returns the prefix that holds one address.
func Only(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

func destinationType() expr.Any { return &expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true} }

// ToThisHost matches what is for one of the host's addresses.
func ToThisHost() Term { return compare(destinationType(), Is, native(unix.RTN_LOCAL)) }

// ToOtherHost is the opposite of ToThisHost.
func ToOtherHost() Term { return compare(destinationType(), IsNot, native(unix.RTN_LOCAL)) }

// FromThisHost matches what is from one of the host's addresses.
func FromThisHost() Term {
	return compare(&expr.Fib{Register: 1, FlagSADDR: true, ResultADDRTYPE: true}, Is, native(unix.RTN_LOCAL))
}

func transport(offset, length uint32) expr.Any {
	return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: length}
}

// Protocol matches a transport protocol.
func Protocol(number byte) Term { return compare(Meta(expr.MetaKeyL4PROTO), Is, []byte{number}) }

// ToPort matches a protocol and a destination port.
func ToPort(number byte, port uint16) Term {
	return slices.Concat(Protocol(number), compare(transport(2, 2), Is, binary.BigEndian.AppendUint16(nil, port)))
}

// FromPort matches a protocol and a source port.
func FromPort(number byte, port uint16) Term {
	return slices.Concat(Protocol(number), compare(transport(0, 2), Is, binary.BigEndian.AppendUint16(nil, port)))
}

// TCPUnderWay matches TCP, unless it opens a connection.
func TCPUnderWay() Term {
	return slices.Concat(Protocol(unix.IPPROTO_TCP), compareMasked(transport(13, 1), []byte{flagSYN | flagACK}, IsNot, []byte{flagSYN}))
}

// TCPOpening matches the packet that opens a TCP connection.
func TCPOpening() Term {
	return slices.Concat(Protocol(unix.IPPROTO_TCP), compareMasked(transport(13, 1), []byte{flagSYN | flagACK}, Is, []byte{flagSYN}))
}

// ICMP6 matches a type of ICMPv6 message.
func ICMP6(kind byte) Term {
	return slices.Concat(Family(unix.NFPROTO_IPV6), Protocol(unix.IPPROTO_ICMPV6), compare(transport(0, 1), Is, []byte{kind}))
}

// FirstSeen matches until tracking has seen a connection's packets go both ways.
func FirstSeen() Term { return HasBit(Flow(expr.CtKeySTATE), expr.CtStateBitNEW) }

// Direction matches one direction of a connection.
func Direction(d byte) Term { return compare(Flow(expr.CtKeyDIRECTION), Is, []byte{d}) }

// SetPacketMark gives some bits of the packet's mark a value.
func SetPacketMark(value, mask uint32) Term {
	return Term{Meta(expr.MetaKeyMARK), bitwise(native(^mask), native(value)), &expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: 1}}
}

// SetFlowMark gives some bits of the connection's mark a value.
func SetFlowMark(value, mask uint32) Term {
	return Term{Flow(expr.CtKeyMARK), bitwise(native(^mask), native(value)), &expr.Ct{Key: expr.CtKeyMARK, SourceRegister: true, Register: 1}}
}

// Unmarked matches a packet that nobody has marked.
func Unmarked() Term { return compare(Meta(expr.MetaKeyMARK), Is, native(0)) }

// ClampMSS lowers the segment size that a SYN offers to what the routes in both directions carry.
func ClampMSS() Term {
	const optionMSS = 2
	return slices.Concat(Protocol(unix.IPPROTO_TCP), compareMasked(transport(13, 1), []byte{flagSYN}, IsNot, []byte{0}), Term{
		&expr.Rt{Register: 1, Key: expr.RtTCPMSS},
		&expr.Byteorder{SourceRegister: 1, DestRegister: 1, Op: expr.ByteorderHton, Len: 2, Size: 2},
		&expr.Exthdr{SourceRegister: 1, Op: expr.ExthdrOpTcpopt, Type: optionMSS, Offset: 2, Len: 2},
	})
}

// Redirect gives a connection another destination.
func Redirect(target netip.AddrPort) Term {
	f := familyOf(target.Addr())
	return append(Family(f),
		&expr.Immediate{Register: 1, Data: target.Addr().AsSlice()},
		&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, target.Port())},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f), RegAddrMin: 1, RegProtoMin: 2, Specified: true})
}

// MapDestination gives a connection the destination that is at the same place in another prefix.
func MapDestination(to netip.Prefix) Term {
	return mapAddress(expr.NATTypeDestNAT, addressFamilyOf(to).destination, to)
}

// MapSource does the same with its source.
func MapSource(to netip.Prefix) Term {
	return mapAddress(expr.NATTypeSourceNAT, addressFamilyOf(to).source, to)
}

// mapAddress computes the address itself, since NAT to a prefix takes Linux 5.8.
func mapAddress(kind expr.NATType, offset uint32, to netip.Prefix) Term {
	hostBits := net.CIDRMask(to.Bits(), to.Addr().BitLen())
	for i := range hostBits {
		hostBits[i] = ^hostBits[i]
	}
	return Term{
		header(offset, uint32(len(hostBits)), 1), bitwise(hostBits, to.Masked().Addr().AsSlice()),
		&expr.NAT{Type: kind, Family: uint32(familyOf(to.Addr())), RegAddrMin: 1},
	}
}

// Accept ends this table's say in a packet.
func Accept() Term { return Term{&expr.Verdict{Kind: expr.VerdictAccept}} }

// GoBack returns to the chain that jumped here.
func GoBack() Term { return Term{&expr.Verdict{Kind: expr.VerdictReturn}} }

// Drop discards a packet.
func Drop() Term { return Term{&expr.Verdict{Kind: expr.VerdictDrop}} }

// Jump goes through another chain.
func Jump(chain string) Term { return Term{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }

// Reset turns a TCP connection down.
func Reset() Term { return Term{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}} }

// Masquerade gives a connection the address of the interface that it leaves by.
func Masquerade() Term { return Term{&expr.Masq{}} }

// Refuse answers that a packet is prohibited.
func Refuse() Term {
	return Term{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_ADMIN_PROHIBITED}}
}

func header(offset, length, register uint32) expr.Any {
	return &expr.Payload{DestRegister: register, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: length}
}

// Redirected matches a connection whose destination has been rewritten.
func Redirected() Term { return HasBit(Flow(expr.CtKeySTATUS), statusDNAT) }

// NotRedirected matches any other tracked connection.
func NotRedirected() Term { return HasValue(Flow(expr.CtKeySTATUS), 0, statusDNAT) }

// InputGroup matches by the group of the interface that a packet came by.
func InputGroup(group uint32) Term { return compare(Meta(expr.MetaKeyIIFGROUP), Is, native(group)) }

// OutputGroup matches by the group of the interface that a packet leaves by.
func OutputGroup(group uint32) Term { return compare(Meta(expr.MetaKeyOIFGROUP), Is, native(group)) }

// OutputEthernet matches what leaves by Ethernet or Wi-Fi, and not by a link with one other end, such as a modem.
func OutputEthernet() Term {
	return compare(Meta(expr.MetaKeyOIFTYPE), Is, binary.NativeEndian.AppendUint16(nil, unix.ARPHRD_ETHER))
}

// AsksFor matches, in a table of the ARP family, a question about an IPv4 address.
func AsksFor(addr netip.Addr) Term { return compare(header(24, 4, 1), Is, addr.AsSlice()) }
