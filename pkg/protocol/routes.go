package protocol

import (
	"errors"
	"fmt"
	"net/netip"
)

// MaxRoutes is how many subnets one member may offer.
const MaxRoutes = 128

// Routes says what a member forwards packets to. It is published under the
// member's peer ID, so any number of members can offer one subnet.
type Routes struct {
	Subnets []netip.Prefix `json:",omitempty"`
	Exit    bool           `json:",omitempty"` // the internet
}

// Check reports what keeps r from being offered.
func (r Routes) Check() error {
	if len(r.Subnets) > MaxRoutes {
		return fmt.Errorf("a member can offer at most %d subnets, not %d: join some into wider ones", MaxRoutes, len(r.Subnets))
	}
	for _, subnet := range r.Subnets {
		if err := CheckRoute(subnet); err != nil {
			return fmt.Errorf("route %s: %w", subnet, err)
		}
	}
	return nil
}

// CheckRoute reports why a subnet cannot be offered. The widest ones are
// refused, since those would make an exit that nobody chose.
func CheckRoute(subnet netip.Prefix) error {
	addr, widest := subnet.Addr(), 16
	if addr.Is4() || addr.IsPrivate() {
		widest = 8
	}
	switch {
	case !subnet.IsValid() || addr.Is4In6():
		return errors.New("it is not a network such as 192.168.1.0/24")
	case subnet != subnet.Masked():
		return fmt.Errorf("it has host bits set: the network is %s", subnet.Masked())
	case subnet.Bits() < widest:
		return fmt.Errorf("it is wider than /%d: to offer the internet, use --advertise-exit", widest)
	case !addr.IsGlobalUnicast():
		return errors.New("loopback, link-local and multicast addresses cannot be routed")
	}
	return nil
}
