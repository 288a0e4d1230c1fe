package protocol

import (
	"crypto/sha256"
	"net/netip"
	"slices"
)

// derivedPrefixBytes leaves 80 bits to the host, which puts finding a second
// key with the same address out of reach.
const derivedPrefixBytes = 6

// DerivedPrefix is the network's unique local IPv6 prefix, a /48. Every
// address in it is derived from a key, so none can be claimed in the ledger.
func DerivedPrefix(network NetworkID) netip.Prefix {
	sum := sha256.Sum256(slices.Concat([]byte("edgevpn prefix\x00"), network[:]))
	addr := [16]byte{0xfd}
	copy(addr[1:derivedPrefixBytes], sum[:])
	return netip.PrefixFrom(netip.AddrFrom16(addr), 8*derivedPrefixBytes)
}

// DerivedAddress is the IPv6 address of the member with this binary peer ID.
func DerivedAddress(network NetworkID, peerID []byte) netip.Addr {
	sum := sha256.Sum256(slices.Concat([]byte("edgevpn address\x00"), network[:], peerID))
	addr := DerivedPrefix(network).Addr().As16()
	copy(addr[derivedPrefixBytes:], sum[:])
	return netip.AddrFrom16(addr)
}
