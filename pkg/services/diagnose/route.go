package diagnose

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/platform"
)

// source returns the address from which the host's programs send to addr, and whether that is the tunnel's.
func (h Host) source(addr netip.Addr) (_ netip.Addr, inTunnel bool) {
	own := h.Tunnel.Addresses()
	if h.Overlay.Stack != nil {
		if i := slices.IndexFunc(own, func(a netip.Addr) bool { return a.Is4() == addr.Is4() }); i >= 0 {
			return own[i], true
		}
		return netip.Addr{}, false
	}
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, 9))) // which sends nothing
	if err != nil {
		return netip.Addr{}, false
	}
	defer conn.Close()
	local, _ := conn.LocalAddr().(*net.UDPAddr)
	from := local.AddrPort().Addr().Unmap()
	return from, slices.Contains(own, from)
}

// describeSource says where packets go that do not go into the tunnel.
func describeSource(from netip.Addr) string {
	interfaces, _ := platform.ReadInterfaces() // the address alone serves too
	for _, i := range interfaces {
		if (platform.Interfaces{i}).Has(from) {
			return fmt.Sprintf("sends that from %s on %s", from, i.Name)
		}
	}
	return "has no route into the tunnel for that"
}

// bypassed explains why the host does not send an address's packets into the tunnel.
func (p Prober) bypassed(addr, from netip.Addr) *types.Diagnosis {
	if !slices.ContainsFunc(p.Tunnel.Addresses(), func(a netip.Addr) bool { return a.Is4() == addr.Is4() }) {
		return finding(types.VerdictNoRoute, cmp.Or(p.warning("subnet-overlap", "subnet-full", "address-conflict", "address-failed"), "use an address of the other family"),
			"this node has no overlay address of the family of %s", addr)
	}
	fix := cmp.Or(p.warning("interface-lost", "routes-failed", "subnet-overlap", "subnet-mismatch"),
		fmt.Sprintf("`ip route get %s` shows the route that wins: remove it, or use an address that the host's other networks do not have", addr))
	return finding(types.VerdictNoRoute, fix, "packets for %s do not enter the tunnel: this host %s", addr, describeSource(from))
}

// unrouted explains why the tunnel has nowhere to send an address's packets.
func (p Prober) unrouted(to Address) *types.Diagnosis {
	if to.Owner != "" {
		return finding(types.VerdictNoRoute, cmp.Or(p.warning("subnet-overlap", "subnet-mismatch", "address-conflict"), "try its IPv6 address, and see the warnings of `edgevpn status` on both hosts"),
			"%s holds the address %s, but the tunnel does not use it", p.Name(to.Owner), to.Addr)
	}
	if slices.ContainsFunc(p.Tunnel.Overlay(), func(subnet netip.Prefix) bool { return subnet.Contains(to.Addr) }) {
		return p.Unknown(fmt.Errorf("no member has the address %s: `edgevpn status` lists theirs", to.Addr))
	}
	if d := p.unusedOffer(to.Addr); d != nil {
		return d
	}
	fix := "have a member on its network run with --advertise-routes, and this node with --accept-routes"
	if iprange.IsPublic(to.Addr) {
		fix = "choose an exit with --exit-node, or " + fix
	}
	d := finding(types.VerdictNoRoute, cmp.Or(p.warning("exit-unavailable", "subnet-unavailable", "router-unavailable"), fix),
		"%s is no member's address, and no router or exit leads to it now", to.Addr)
	if p.Node.Trust().IsGuest(p.Node.ID()) {
		d.Notes = []string{"a guest learns of a router or an exit only once a rule lets it reach that network, and a grant names the member"}
	}
	return d
}

// unusedOffer explains why a subnet that is offered for addr does not carry it, or returns nil if there is none.
func (p Prober) unusedOffer(addr netip.Addr) *types.Diagnosis {
	for _, offer := range p.Status.Routes.Subnets {
		switch {
		case !offer.Subnet.Contains(addr):
		case offer.State == types.RouteAvailable && len(offer.Routers) > 0:
			return finding(types.VerdictNoRoute, "turn --accept-routes on here, or name that router in --accept-routes-from",
				"%s offers a route to %s, which this node does not accept", p.Name(peer.ID(offer.Routers[0])), offer.Subnet)
		case offer.State == types.RouteLocal, offer.State == types.RouteOffered:
			return finding(types.VerdictNoRoute, "if you mean another network with the same addresses, have its router offer it under another prefix, as in --advertise-routes 192.168.1.0/24=10.21.1.0/24",
				"%s is on this host's own network %s, so its packets do not enter the tunnel", addr, offer.Subnet)
		}
	}
	return nil
}
