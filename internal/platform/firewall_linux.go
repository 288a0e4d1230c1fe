package platform

import (
	"errors"
	"hash/crc32"
	"math"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/platform/nft"
)

// blockTable holds a service's Block on the host. It is apart from the tunnel's
// table, so no daemon's end takes it along, whichever release that is.
type blockTable struct {
	table *nft.Table
	older *connections
	// metric tells this service's unreachable routes, and puts them behind every other.
	metric int
}

// OpenFirewall returns the firewall of the service with that name.
func OpenFirewall(service string) Firewall {
	return &blockTable{
		table:  nft.NewTable(nftables.TableFamilyINet, service+".block"),
		metric: math.MaxInt32 - int(crc32.ChecksumIEEE([]byte(service))&0xffffff),
	}
}

func (t *blockTable) Apply(b Block) error {
	err := t.table.Apply(t.ruleset(b))
	switch {
	case err == nil:
		return t.setUnreachable(nil)
	case b.Diverts():
		return explainFirewall(err)
	case t.table.Rules(leakChain) > 0:
		return err
	default: // a node without routes must work without nftables
		return t.setUnreachable(withoutSpared(b.Spared, b.Overlay...))
	}
}

func (t *blockTable) ruleset(b Block) *nft.Ruleset {
	if !b.Diverts() {
		t.older = nil
		if len(b.Overlay) == 0 {
			return nil
		}
	}
	r := &ruleset{Plan: &Plan{Overlay: b.Overlay, Accept: b.Diverts(), UseExit: b.Exit, Others: Policy{Marks: b.Marks}}, tunnel: b.Interface}
	if b.Diverts() { // so that the host still answers those who connect to it
		if t.older == nil {
			t.older = readConnections()
		}
		r.older = t.older
		r.markArrivals()
		r.markReplies()
	}
	r.stopLeaks(b)
	r.doubtMembers(b)
	return &r.Ruleset
}

// setUnreachable leaves the main table with a route of last resort for just these networks.
func (t *blockTable) setUnreachable(networks []netip.Prefix) error {
	present, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Type: unix.RTN_UNREACHABLE}, netlink.RT_FILTER_TYPE)
	networks = slices.Clone(networks)
	for _, have := range present {
		if have.Priority != t.metric {
			continue
		}
		if i := slices.Index(networks, prefixOf(have.Dst)); i >= 0 {
			networks = slices.Delete(networks, i, i+1)
		} else {
			err = errors.Join(err, netlink.RouteDel(&have))
		}
	}
	for _, to := range networks {
		// systemd-networkd removes the routes of others, but for the kernel's.
		err = errors.Join(err, netlink.RouteReplace(&netlink.Route{Dst: ipNet(to), Type: unix.RTN_UNREACHABLE, Priority: t.metric, Protocol: unix.RTPROT_KERNEL}))
	}
	return err
}

// ObserveBlock returns the overlay and the subnets that lead into a tunnel now.
func ObserveBlock(tunnel string) Block {
	b := Block{Interface: tunnel}
	all, _ := ReadInterfaces()
	for _, own := range all.Named(tunnel).Prefixes() {
		if own.Addr().IsGlobalUnicast() {
			b.Overlay = append(b.Overlay, own.Masked())
		}
	}
	routes, _ := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: routeTable{tunnel}.number()}, netlink.RT_FILTER_TABLE)
	for _, route := range routes {
		if to := prefixOf(route.Dst); route.Type == unix.RTN_UNICAST && to.Bits() > 0 {
			b.Subnets = append(b.Subnets, to)
		}
	}
	return b
}

// Diverted reports whether an exit node takes the host's unmarked packets, or they are held back for one.
func Diverted() bool {
	chains, _ := new(nftables.Conn).ListChainsOfTableFamily(nftables.TableFamilyINet)
	if slices.ContainsFunc(chains, func(c *nftables.Chain) bool { return c.Name == exitChain }) {
		return true
	}
	routes, _ := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	return slices.ContainsFunc(routes, func(r netlink.Route) bool { return isTunnelTable(r.Table) && prefixOf(r.Dst).Bits() <= 0 })
}
