package transport

import (
	"fmt"
	"net/netip"
	"strconv"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
)

// Kind is the transport that an address names. A greater kind is a better one.
type Kind int

// The kinds of address.
const (
	Unknown Kind = iota
	Circuit
	WebSocket
	TCP
	QUIC
)

func (k Kind) String() string {
	return [...]string{"unknown", "circuit", "websocket", "tcp", "quic"}[k]
}

// KindOf returns the transport of addr, ignoring a final peer ID.
func KindOf(addr ma.Multiaddr) Kind {
	addr, _ = peer.SplitAddr(addr)
	if len(addr) < 2 {
		return Unknown
	}
	switch addr[len(addr)-1].Code() {
	case ma.P_CIRCUIT:
		return Circuit
	case ma.P_WS, ma.P_WSS:
		return WebSocket
	case ma.P_TCP:
		return TCP
	case ma.P_QUIC_V1:
		return QUIC
	}
	return Unknown
}

// Endpoint returns the IP address and port that addr starts with, if it does.
func Endpoint(addr ma.Multiaddr) (netip.AddrPort, bool) {
	if len(addr) < 2 || addr[0].Code() != ma.P_IP4 && addr[0].Code() != ma.P_IP6 {
		return netip.AddrPort{}, false
	}
	ip, _ := netip.AddrFromSlice(addr[0].RawValue())
	port, err := strconv.ParseUint(addr[1].Value(), 10, 16)
	return netip.AddrPortFrom(ip.Unmap(), uint16(port)), err == nil
}

// Addr returns the address of a valid endpoint under QUIC, TCP or WebSocket.
func Addr(kind Kind, endpoint netip.AddrPort) ma.Multiaddr {
	ip, family := endpoint.Addr().Unmap().WithZone(""), "ip6"
	if ip.Is4() {
		family = "ip4"
	}
	format := "/%s/%s/tcp/%d"
	switch kind {
	case QUIC:
		format = "/%s/%s/udp/%d/quic-v1"
	case WebSocket:
		format += "/ws"
	default:
	}
	return ma.StringCast(fmt.Sprintf(format, family, ip, endpoint.Port()))
}

// Via returns the address of whoever is reached through relay.
func Via(relay peer.ID) ma.Multiaddr {
	return ma.StringCast("/p2p/" + relay.String() + "/p2p-circuit")
}

// RelayOf returns the relay of a circuit address, and the address that it
// gives for that relay, which may be empty.
func RelayOf(addr ma.Multiaddr) (relay peer.ID, at ma.Multiaddr) {
	if KindOf(addr) != Circuit {
		return "", nil
	}
	head, _ := ma.SplitFunc(addr, func(c ma.Component) bool { return c.Code() == ma.P_CIRCUIT })
	at, relay = peer.SplitAddr(head)
	return relay, at
}
