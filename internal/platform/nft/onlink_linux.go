package nft

import (
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// addressFamily says where a family's addresses are, in a packet and in the registers.
type addressFamily struct {
	number              byte
	datatype            nftables.SetDatatype
	source, destination uint32
	nextHop             expr.RtKey
	second              uint32 // the register after one address
	set                 string
}

func addressFamilyOf(p netip.Prefix) addressFamily {
	if p.Addr().Is4() {
		return addressFamily{unix.NFPROTO_IPV4, nftables.TypeIPAddr, 12, 16, expr.RtNexthop4, unix.NFT_REG32_01, "equal4"}
	}
	return addressFamily{unix.NFPROTO_IPV6, nftables.TypeIP6Addr, 8, 24, expr.RtNexthop6, unix.NFT_REG_2, "equal6"}
}

// loader puts an address in a register.
type loader func(register uint32) Term

// equal matches if two addresses are the same. nftables compares only with
// constants, so this puts the pair (a, a) in a set for a moment, and looks (a, b) up.
func (r *Ruleset) equal(f addressFamily, a, b loader) Term {
	const pairs = 1 << 16
	id := uint32(f.number)
	if !slices.ContainsFunc(r.sets, func(s nftables.Set) bool { return s.ID == id }) {
		r.sets = append(r.sets, nftables.Set{
			ID: id, Name: f.set, KeyType: nftables.MustConcatSetType(f.datatype, f.datatype),
			Dynamic: true, HasTimeout: true, Timeout: time.Second, Size: pairs,
		})
	}
	return slices.Concat(
		a(1), a(f.second), Term{&expr.Dynset{SrcRegKey: 1, SetID: id, SetName: f.set, Operation: unix.NFT_DYNSET_OP_UPDATE}},
		a(1), b(f.second), Term{&expr.Lookup{SourceRegister: 1, SetID: id, SetName: f.set}})
}

// ToOnLink matches, after routing, what is for a prefix and passes no gateway.
func (r *Ruleset) ToOnLink(p netip.Prefix) Term {
	f := addressFamilyOf(p)
	return append(To(p), r.equal(f,
		func(register uint32) Term { return Term{header(f.destination, f.datatype.Bytes, register)} },
		func(register uint32) Term { return Term{&expr.Rt{Register: register, Key: f.nextHop}} })...)
}

// ToNearSource matches what is for a prefix, if so many first bits of its source and destination are the same.
func (r *Ruleset) ToNearSource(p netip.Prefix, bits int) Term {
	f, mask := addressFamilyOf(p), net.CIDRMask(bits, p.Addr().BitLen())
	masked := func(offset uint32) loader {
		return func(register uint32) Term {
			return Term{
				header(offset, f.datatype.Bytes, register),
				&expr.Bitwise{SourceRegister: register, DestRegister: register, Len: f.datatype.Bytes, Mask: mask, Xor: make([]byte, len(mask))},
			}
		}
	}
	return append(To(p), r.equal(f, masked(f.destination), masked(f.source))...)
}
