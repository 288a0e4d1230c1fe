package host

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// term is one match or statement of an nftables rule.
type term = []expr.Any

const (
	is    = expr.CmpOpEq
	isNot = expr.CmpOpNeq

	directionOriginal = 0
	directionReply    = 1
	statusDNAT        = 1 << 5 // IPS_DST_NAT
	flagSYN, flagACK  = 0x02, 0x10
)

func native(v uint32) []byte { return binary.NativeEndian.AppendUint32(nil, v) }

func compare(load expr.Any, op expr.CmpOp, value []byte) term {
	return term{load, &expr.Cmp{Op: op, Register: 1, Data: value}}
}

func bitwise(and, xor []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: uint32(len(and)), Mask: and, Xor: xor}
}

func compareMasked(load expr.Any, mask []byte, op expr.CmpOp, value []byte) term {
	return append(term{load}, compare(bitwise(mask, make([]byte, len(mask))), op, value)...)
}

func hasBit(load expr.Any, bit uint32) term {
	return compareMasked(load, native(bit), isNot, native(0))
}

func meta(key expr.MetaKey) expr.Any { return &expr.Meta{Key: key, Register: 1} }
func ct(key expr.CtKey) expr.Any     { return &expr.Ct{Key: key, Register: 1} }

func interfaceName(name string) []byte {
	padded := make([]byte, unix.IFNAMSIZ)
	copy(padded, name)
	return padded
}

func input(op expr.CmpOp, name string) term {
	return compare(meta(expr.MetaKeyIIFNAME), op, interfaceName(name))
}

func output(op expr.CmpOp, name string) term {
	return compare(meta(expr.MetaKeyOIFNAME), op, interfaceName(name))
}

func familyOf(addr netip.Addr) byte {
	if addr.Is4() {
		return unix.NFPROTO_IPV4
	}
	return unix.NFPROTO_IPV6
}

func family(f byte) term { return compare(meta(expr.MetaKeyNFPROTO), is, []byte{f}) }

func from(p netip.Prefix) term { return addressIn(p, 12, 8) }
func to(p netip.Prefix) term   { return addressIn(p, 16, 24) }

func addressIn(p netip.Prefix, offset4, offset uint32) term {
	addr := p.Masked().Addr()
	if addr.Is4() {
		offset = offset4
	}
	load := &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: uint32(addr.BitLen() / 8)}
	return slices.Concat(family(familyOf(addr)), compareMasked(load, net.CIDRMask(p.Bits(), addr.BitLen()), is, addr.AsSlice()))
}

func only(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

func destinationType() expr.Any { return &expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true} }
func toThisHost() term          { return compare(destinationType(), is, native(unix.RTN_LOCAL)) }
func toOtherHost() term         { return compare(destinationType(), isNot, native(unix.RTN_LOCAL)) }

func fromThisHost() term {
	return compare(&expr.Fib{Register: 1, FlagSADDR: true, ResultADDRTYPE: true}, is, native(unix.RTN_LOCAL))
}

func transport(offset, length uint32) expr.Any {
	return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: length}
}

func protocol(number byte) term { return compare(meta(expr.MetaKeyL4PROTO), is, []byte{number}) }

func toPort(number byte, port uint16) term {
	return slices.Concat(protocol(number), compare(transport(2, 2), is, binary.BigEndian.AppendUint16(nil, port)))
}

func fromPort(number byte, port uint16) term {
	return slices.Concat(protocol(number), compare(transport(0, 2), is, binary.BigEndian.AppendUint16(nil, port)))
}

// tcpUnderWay matches TCP, unless it opens a connection.
func tcpUnderWay() term {
	return slices.Concat(protocol(unix.IPPROTO_TCP), compareMasked(transport(13, 1), []byte{flagSYN | flagACK}, isNot, []byte{flagSYN}))
}

func icmp6(kind byte) term {
	return slices.Concat(family(unix.NFPROTO_IPV6), protocol(unix.IPPROTO_ICMPV6), compare(transport(0, 1), is, []byte{kind}))
}

// firstSeen matches until tracking has seen a connection's packets go both ways.
func firstSeen() term { return hasBit(ct(expr.CtKeySTATE), expr.CtStateBitNEW) }

func direction(d byte) term { return compare(ct(expr.CtKeyDIRECTION), is, []byte{d}) }

func setPacketBit(bit uint32) term {
	return term{meta(expr.MetaKeyMARK), bitwise(native(^bit), native(bit)), &expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: 1}}
}

func setFlowBit(bit uint32) term {
	return term{ct(expr.CtKeyMARK), bitwise(native(^bit), native(bit)), &expr.Ct{Key: expr.CtKeyMARK, SourceRegister: true, Register: 1}}
}

func redirect(target netip.AddrPort) term {
	f := familyOf(target.Addr())
	return append(family(f),
		&expr.Immediate{Register: 1, Data: target.Addr().AsSlice()},
		&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, target.Port())},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f), RegAddrMin: 1, RegProtoMin: 2, Specified: true})
}

func accept() term           { return term{&expr.Verdict{Kind: expr.VerdictAccept}} }
func goBack() term           { return term{&expr.Verdict{Kind: expr.VerdictReturn}} }
func drop() term             { return term{&expr.Verdict{Kind: expr.VerdictDrop}} }
func jump(chain string) term { return term{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }
func reset() term            { return term{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}} }
func masquerade() term       { return term{&expr.Masq{}} }

func refuse() term {
	return term{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_ADMIN_PROHIBITED}}
}
