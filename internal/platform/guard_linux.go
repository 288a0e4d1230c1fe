package platform

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"

	"github.com/mudler/edgevpn/internal/platform/nft"
)

// boundary is what a guard enforces. Linux takes a packet for any of its
// addresses, and with any source, on any interface, and answers ARP likewise.
type boundary struct {
	tunnel string
	// own holds the tunnel's addresses, with the lengths of their subnets.
	own    []netip.Prefix
	spared []Spared
	others Interfaces
}

// guard keeps the host in line with a boundary: by two nftables tables, or else by routing
// rules. No kernel parameter is needed, so it works where /proc/sys is read-only.
type guard struct {
	tunnel  string
	ip, arp *nft.Table
	made    bool
}

func newGuard(tunnel string) *guard {
	name := "edgevpn.guard." + tunnel
	return &guard{tunnel: tunnel, ip: nft.NewTable(nftables.TableFamilyINet, name), arp: nft.NewTable(nftables.TableFamilyARP, name)}
}

// owned reports whether no other process can remove the guard.
func (g *guard) owned() bool { return g.ip.Owned() && g.arp.Owned() }

func (g *guard) apply(own []netip.Prefix, spared []Spared) error {
	b, none := boundary{tunnel: g.tunnel, own: own, spared: spared}, boundary{tunnel: g.tunnel}
	// A list that a change has cut short exempts too little, and the next notice mends that.
	var listErr error
	if len(own) > 0 {
		b.others, listErr = otherInterfaces(g.tunnel)
	}
	firewallErr := g.applyTables(b)
	if firewallErr == nil {
		_ = applyGuardRules(none) // a kernel that cannot list rules has none of ours
		return nil
	}
	if err := errors.Join(listErr, applyGuardRules(b)); err != nil && len(own) > 0 {
		return fmt.Errorf("the kernel takes neither nftables (%w) nor routing rules (%w)", firewallErr, err)
	}
	return nil
}

// otherInterfaces lists all but loopback and the tunnel. One with a default route leads to more than containers.
func otherInterfaces(tunnel string) (Interfaces, error) {
	all, listErr := ReadInterfaces()
	routes, routeErr := all.Routes()
	err := errors.Join(listErr, routeErr)
	all = slices.DeleteFunc(all, func(i Interface) bool { return i.Name == tunnel || i.Flags&net.FlagLoopback != 0 })
	for n, i := range all {
		all[n].inside = i.inside && err == nil && !i.isUplink(routes)
	}
	return all, err
}

func (i Interface) isUplink(routes []Route) bool {
	return slices.ContainsFunc(routes, func(r Route) bool {
		return r.leadsOut() && (r.Interface == i.Name || slices.Contains(r.Multipath, i.Name))
	})
}

// mayReach reports whether packets for one of the tunnel's addresses may come by this interface.
func (i Interface) mayReach(addr netip.Addr) bool {
	return i.inside || slices.ContainsFunc(i.Addresses, func(a Address) bool { return a.Addr() == addr })
}

// within returns the interface's subnets that lie in an overlay subnet. They
// stay its own, or the host would lose that LAN. No LAN has a network's IPv6
// prefix by chance, so that is shared only with another tunnel.
func (i Interface) within(overlay netip.Prefix) []netip.Prefix {
	return slices.DeleteFunc(Interfaces{i}.Prefixes(), func(p netip.Prefix) bool {
		return p.Bits() < overlay.Bits() || !overlay.Contains(p.Addr()) || p.Addr().Is6() && i.kind != "tuntap"
	})
}
