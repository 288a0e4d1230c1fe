package platform

import (
	"net/netip"

	"github.com/vishvananda/netlink"
)

// AnswerFrom returns what an answer to remote must name, so that it leaves where its question
// arrived. That is nothing if it would do so anyway, and no interface that has no route back.
func AnswerFrom(arrival Local, remote netip.Addr, marked bool) Local {
	usual, _ := leaves(Local{}, remote, marked)
	if usual == arrival {
		return Local{}
	}
	// With IPv6, the kernel heeds the interface only as far as the routes' metrics allow, unless it may pick the address.
	for _, named := range []Local{arrival, {Interface: arrival.Interface}} {
		if got, ok := leaves(named, remote, marked); ok && got == arrival {
			return named
		}
	}
	if usual.Addr == arrival.Addr {
		return Local{}
	}
	return Local{Addr: arrival.Addr}
}

// leaves asks the kernel where it would send a datagram that names from.
func leaves(from Local, to netip.Addr, marked bool) (_ Local, ok bool) {
	options := netlink.RouteGetOptions{SrcAddr: from.Addr.AsSlice(), OifIndex: from.Interface}
	if marked {
		options.Mark = mark
	}
	routes, err := netlink.RouteGetWithOptions(to.AsSlice(), &options)
	// IPv4 takes any destination for a neighbour on a named interface, but then has no route to show.
	if options.FIBMatch = true; err == nil && from.Interface != 0 {
		_, err = netlink.RouteGetWithOptions(to.AsSlice(), &options)
	}
	if err != nil || len(routes) == 0 {
		return Local{}, false
	}
	if !from.Addr.IsValid() {
		from.Addr = addrOf(routes[0].Src)
	}
	return Local{Addr: from.Addr, Interface: routes[0].LinkIndex}, true
}
