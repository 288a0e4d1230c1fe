package routes

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// Mappings holds the real subnet behind each one that is offered under another prefix.
type Mappings map[netip.Prefix]netip.Prefix

// announcement is a member's entry in the routes bucket. Real is only for others to show, so the
// ledger, on whose checks all releases must agree, knows nothing of it.
type announcement struct {
	protocol.Routes
	Real Mappings `json:",omitempty"`
}

// mappingsIn returns those that a member's entry gives for its offer, if they are sound.
func mappingsIn(value entry.Data, offer protocol.Routes) Mappings {
	var a announcement
	if value.Unmarshal(&a) != nil {
		return nil
	}
	kept := a.Real.of(offer.Subnets)
	maps.DeleteFunc(kept, func(offered, lan netip.Prefix) bool { return checkMapping(lan, offered) != nil })
	return kept
}

// behind returns the subnet that an offered one leads to.
func (m Mappings) behind(offered netip.Prefix) netip.Prefix {
	if lan, mapped := m[offered]; mapped {
		return lan
	}
	return offered
}

// allBehind is behind for each.
func (m Mappings) allBehind(offered []netip.Prefix) (lans []netip.Prefix) {
	for _, subnet := range offered {
		lans = append(lans, m.behind(subnet))
	}
	return lans
}

// of returns those for these offered subnets, or nil.
func (m Mappings) of(offered []netip.Prefix) (kept Mappings) {
	for _, subnet := range offered {
		if lan, mapped := m[subnet]; mapped {
			if kept == nil {
				kept = Mappings{}
			}
			kept[subnet] = lan
		}
	}
	return kept
}

// Text returns offered subnets as --advertise-routes takes them.
func (m Mappings) Text(offered ...netip.Prefix) string {
	var words []string
	for _, subnet := range offered {
		if lan, mapped := m[subnet]; mapped {
			words = append(words, lan.String()+"="+subnet.String())
		} else {
			words = append(words, subnet.String())
		}
	}
	return strings.Join(words, ",")
}

// check reports what keeps these subnets from being offered with the mappings.
func (m Mappings) check(offered []netip.Prefix) error {
	if len(m.of(offered)) != len(m) {
		return errors.New("a subnet is mapped but not offered: add it to the offer")
	}
	for _, subnet := range offered {
		lan, mapped := m[subnet]
		if !mapped {
			continue
		}
		if err := checkMapping(lan, subnet); err != nil {
			return fmt.Errorf("--advertise-routes %s: %w", m.Text(subnet), err)
		}
		for _, other := range offered {
			if other != subnet && slices.ContainsFunc([]netip.Prefix{other, m.behind(other)}, func(p netip.Prefix) bool { return p.Overlaps(lan) || p.Overlaps(subnet) }) {
				return fmt.Errorf("--advertise-routes: %s overlaps %s, and an address can be offered in only one way: keep one of them, or choose another prefix",
					m.Text(subnet), m.Text(other))
			}
		}
	}
	return nil
}

func checkMapping(lan, offered netip.Prefix) error {
	switch err := protocol.CheckRoute(lan); {
	case err != nil:
		return err
	case lan.Addr().Is4() != offered.Addr().Is4():
		return errors.New("one side is IPv4 and the other IPv6: give two prefixes of one family")
	case lan.Bits() != offered.Bits():
		return fmt.Errorf("the two sides differ in size: offer it under another /%d", lan.Bits())
	case lan == offered:
		return errors.New("the two sides are the same: give another prefix after the =, or the subnet alone")
	}
	return nil
}

// moved returns a prefix with its first bits replaced by those of onto.
func moved(p, onto netip.Prefix) netip.Prefix {
	raw, first := p.Addr().AsSlice(), onto.Addr().AsSlice()
	for bit := range onto.Bits() {
		mask := byte(0x80) >> (bit % 8)
		raw[bit/8] = raw[bit/8]&^mask | first[bit/8]&mask
	}
	addr, _ := netip.AddrFromSlice(raw)
	return netip.PrefixFrom(addr, p.Bits()).Masked()
}

// overlayIn returns the overlay's subnet that a mapping would translate from or to, if there is one.
func (in *situation) overlayIn(offered netip.Prefix) (netip.Prefix, bool) {
	if lan, mapped := in.Real[offered]; mapped {
		for _, own := range in.overlay {
			if own.Overlaps(lan) || own.Overlaps(offered) {
				return own.Masked(), true
			}
		}
	}
	return netip.Prefix{}, false
}

// guardMapped closes, under its offered addresses, all that the real ones would not reach if they were offered.
func (out *choice) guardMapped(in *situation) {
	closed := iprange.LinkScope()
	for _, lan := range in.lans {
		if platform.IsTunnel(lan.Interface) {
			closed = append(closed, lan.Prefix)
		}
	}
	for offered, lan := range in.Real.of(out.offer.Subnets) {
		for _, hole := range closed {
			if iprange.Within(hole, lan) {
				out.subnets.Served[moved(hole, offered)] = false
			}
		}
	}
}
