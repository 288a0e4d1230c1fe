package platform

import (
	"net"
	"net/netip"
	"slices"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/platform/hostfilter"
	"github.com/mudler/edgevpn/internal/platform/tcpowner"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// SurveyFirewall lists the chains of the host's own firewall that may refuse new connections on an interface.
func SurveyFirewall(name string) ([]types.FirewallChain, error) { return hostfilter.Survey(name) }

// Listening says whether a program waits for what comes to an address by an interface. It is empty if that cannot be told.
func Listening(udp bool, at netip.AddrPort, by string) protocol.Listening {
	listeners, err := tcpowner.Listeners(udp, at.Port())
	if err != nil {
		return ""
	}
	index := 0
	if i, err := net.InterfaceByName(by); err == nil {
		index = i.Index
	}
	var found []protocol.Listening
	for _, l := range listeners {
		found = append(found, listeningOf(l, at.Addr(), index))
	}
	for _, nearest := range []protocol.Listening{
		protocol.ListensHere, protocol.ListensBacklogged, protocol.ListensOtherFamily, protocol.ListensElsewhere, protocol.ListensLoopback,
	} {
		if slices.Contains(found, nearest) {
			return nearest
		}
	}
	return protocol.ListensNowhere
}

func listeningOf(l tcpowner.Listener, addr netip.Addr, index int) protocol.Listening {
	switch {
	case l.Addr != addr && l.Addr.IsLoopback():
		return protocol.ListensLoopback
	case l.Addr != addr && !l.Addr.IsUnspecified(), l.Interface != 0 && l.Interface != index:
		return protocol.ListensElsewhere
	case l.Addr.Is4() != addr.Is4() && !l.DualStack:
		return protocol.ListensOtherFamily
	case l.Full:
		return protocol.ListensBacklogged
	}
	return protocol.ListensHere
}
