package host

import (
	"errors"
	"hash/crc32"
	"math"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/platform/nft"
)

// BlockTable holds a service's Block on the host. It is apart from the tunnel's
// table, so no daemon's end takes it along, whichever release that is.
type BlockTable struct {
	table *nft.Table
	older *sockets
	// metric tells this service's unreachable routes, and puts them behind every other.
	metric int
}

// NewBlockTable returns the table of the service with that name.
func NewBlockTable(service string) *BlockTable {
	return &BlockTable{
		table:  nft.NewTable(nftables.TableFamilyINet, service+".block"),
		metric: math.MaxInt32 - int(crc32.ChecksumIEEE([]byte(service))&0xffffff),
	}
}

// Apply makes the host block just what b names. The zero Block leaves it as it was found.
func (t *BlockTable) Apply(b Block) error {
	err := t.table.Apply(t.ruleset(b))
	switch {
	case err == nil:
		return t.setUnreachable(nil)
	case b.Diverts():
		return explainFirewall(err)
	case t.table.Rules(leakChain) > 0:
		return err
	default: // a node without routes must work without nftables
		return t.setUnreachable(b.Overlay)
	}
}

func (t *BlockTable) ruleset(b Block) *nft.Ruleset {
	if !b.Diverts() {
		t.older = nil
		if len(b.Overlay) == 0 {
			return nil
		}
	}
	r := &ruleset{Plan: &Plan{Overlay: b.Overlay, Accept: b.Diverts()}, tunnel: b.Interface}
	if b.Diverts() { // so that the host still answers those who connect to it
		if t.older == nil {
			t.older = readSockets()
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
func (t *BlockTable) setUnreachable(networks []netip.Prefix) error {
	present, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Type: unix.RTN_UNREACHABLE}, netlink.RT_FILTER_TYPE)
	networks = slices.Clone(networks)
	for _, have := range present {
		if have.Priority != t.metric {
			continue
		}
		if i := slices.Index(networks, destination(have)); i >= 0 {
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

// Observe returns the overlay and the subnets that lead into a tunnel now.
func Observe(tunnel string) Block {
	b := Block{Interface: tunnel}
	link, err := netlink.LinkByName(tunnel)
	if err != nil {
		return b
	}
	addrs, _ := netlink.AddrList(link, netlink.FAMILY_ALL)
	for _, a := range addrs {
		if own, err := netip.ParsePrefix(a.IPNet.String()); err == nil && own.Addr().IsGlobalUnicast() {
			b.Overlay = append(b.Overlay, own.Masked())
		}
	}
	routes, _ := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: routing{tunnel}.table()}, netlink.RT_FILTER_TABLE)
	for _, route := range routes {
		if to := destination(route); route.Type == unix.RTN_UNICAST && to.Bits() > 0 {
			b.Subnets = append(b.Subnets, to)
		}
	}
	return b
}

// InUse reports whether some process has that tunnel open.
func InUse(tunnel string) bool {
	i, err := net.InterfaceByName(tunnel)
	return err == nil && i.Flags&net.FlagRunning != 0
}
