package platform

import (
	"net/netip"
	"slices"
)

// Policy is what the routing rules of other programs mean for ours. Other VPNs
// keep their routes in tables of their own, as we do. ReadPolicy returns it.
type Policy struct {
	// Routes are those of the tables that all traffic looks in, besides the main one.
	Routes []Route
	// Marks are those of the packets that carry another VPN, which takes all
	// else and so our own packets too. Through our tunnel they would go in circles.
	Marks []Mark
	// Selective holds the routes of the tables that any traffic at all looks in, besides the main one.
	Selective []Route

	v4, v6 precedence
}

// Mark is a value in some bits of a firewall mark.
type Mark struct{ Value, Mask uint32 }

// precedence is where the others' rules of one family stand.
type precedence struct {
	// local is the priority of the rule for the host's own addresses, which stays before ours.
	local int
	// first is that of the first rule which could take our traffic, or 0.
	first int
	// ahead holds the routes that are found before any route of the main table.
	ahead []Route
}

// hides reports whether a wider route wins against the main table's route to a subnet.
func (at precedence) hides(subnet netip.Prefix) bool {
	return slices.ContainsFunc(at.ahead, func(r Route) bool { return r.IsDefault() || r.To.Bits() < subnet.Bits() && r.To.Overlaps(subnet) })
}
