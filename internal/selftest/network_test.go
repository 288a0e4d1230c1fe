package selftest

import (
	"net/netip"
	"testing"
)

func TestTheSubnetIsNoneThatTheHostUses(t *testing.T) {
	used := []netip.Prefix{netip.MustParsePrefix("198.18.0.0/15"), netip.MustParsePrefix("203.0.113.0/24"), netip.MustParsePrefix("192.0.2.0/25")}
	rest := netip.MustParsePrefix("192.0.2.128/25")
	if subnet, err := freeSubnet(used); err != nil || !rest.Contains(subnet.Addr()) {
		t.Errorf("picked %s (%v)", subnet, err)
	}
	if subnet, err := freeSubnet(append(used, rest)); err == nil {
		t.Errorf("picked %s although none is free", subnet)
	}
}
