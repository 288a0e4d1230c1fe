package platform

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/platform/hostfilter"
)

const firewalldTimeout = 5 * time.Second

// openings keeps the host's own firewall open for what the tunnel's router or exit carries.
type openings struct {
	tunnel string
	log    *zap.Logger
	record *parameters
	opened bool
	// firewalld says that the host has it, or may have.
	firewalld bool
	logged    string // the last failure
}

// wantedOpenings returns just what the plan's roles need.
func wantedOpenings(p *Plan) (all []hostfilter.Opening) {
	for _, network := range p.served() {
		all = append(all, hostfilter.Opening{Hook: hostfilter.Forward, Network: network})
	}
	for _, family := range iprange.Internet() {
		if slices.ContainsFunc(p.served(), family.Overlaps) { // any router on the way may answer with ICMP
			all = append(all, hostfilter.Opening{Hook: hostfilter.Forward, Network: family, ToTunnel: true, Replies: true})
		}
	}
	if p.joinsSites() {
		for _, network := range p.Offered {
			all = append(all, hostfilter.Opening{Hook: hostfilter.Forward, Network: network, ToTunnel: true})
		}
	}
	for _, resolver := range p.Resolvers {
		for _, carrier := range []byte{unix.IPPROTO_UDP, unix.IPPROTO_TCP} {
			own := netip.PrefixFrom(resolver.Addr(), resolver.Addr().BitLen())
			all = append(all, hostfilter.Opening{Hook: hostfilter.Input, Network: own, Protocol: carrier, Port: resolver.Port()})
		}
	}
	return all
}

// apply adds to found what stays closed. The error is about all else.
func (o *openings) apply(p *Plan, found Obstacles) error {
	result := hostfilter.Apply(o.tunnel, wantedOpenings(p), o.opened)
	o.firewalld = result.HasFirewalld
	o.opened = p.forwards() || o.opened && result.Err != nil
	for _, network := range p.served() {
		if network.Addr().Is4() {
			found.add(network, result.Closed4)
		} else {
			found.add(network, result.Closed6)
		}
	}
	if result.AskFirewalld || len(o.record.Zoned) > 0 || o.record.ForwardingZone != "" {
		if err := o.bindZones(p, found); err != nil && result.AskFirewalld {
			result.Err = errors.Join(result.Err, fmt.Errorf("ask firewalld to forward: %w", err))
		}
	}
	return result.Err
}

// report logs a failure once.
func (o *openings) report(err error) {
	text := fmt.Sprint(err)
	if err != nil && text != o.logged {
		o.log.Warn("cannot open the host's firewall, which may refuse what members send through this node", zap.Error(err))
	}
	o.logged = text
}

// bindZones has firewalld forward to the interfaces that the plan needs, and to no others that we have bound.
func (o *openings) bindZones(p *Plan, found Obstacles) error {
	ctx, cancel := context.WithTimeout(context.Background(), firewalldTimeout)
	defer cancel()
	f, err := hostfilter.AskFirewalld(ctx, o.tunnel, p.Overlay)
	if err != nil {
		return err
	}
	needed := o.neededBindings(f, p, found)
	if err := o.forwardInZone(f, len(needed) > 0); err != nil {
		return err
	}
	for _, name := range slices.Clone(o.record.Zoned) {
		if !slices.Contains(needed, name) {
			if err := f.Unbind(name); err != nil {
				return err
			}
			o.record.Zoned = slices.DeleteFunc(o.record.Zoned, func(other string) bool { return other == name })
			_ = o.record.save() // a stale record only unbinds it twice
		}
	}
	for _, name := range slices.DeleteFunc(needed, f.Bound) {
		if !slices.Contains(o.record.Zoned, name) {
			o.record.Zoned = append(o.record.Zoned, name)
		}
		if err := errors.Join(o.record.save(), f.Bind(name)); err != nil {
			return err
		}
	}
	return nil
}

// forwardInZone has the default zone forward between its interfaces for as long as that is needed.
func (o *openings) forwardInZone(f *hostfilter.Firewalld, needed bool) error {
	if zone := o.record.ForwardingZone; zone != "" && (!needed || zone != f.DefaultZone()) {
		if err := f.RestoreForwarding(zone); err != nil {
			return err
		}
		o.record.ForwardingZone = ""
		_ = o.record.save() // a stale record only restores it twice
	}
	if !needed || f.Forwards() {
		return nil
	}
	o.record.ForwardingZone = f.DefaultZone()
	return errors.Join(o.record.save(), f.Forward())
}

// neededBindings also notes the networks to which no binding opens the way.
func (o *openings) neededBindings(f *hostfilter.Firewalld, p *Plan, found Obstacles) (needed []string) {
	for _, network := range p.served() {
		var refusals []error
		for _, name := range p.Egress[network] {
			byBinding, err := f.Passage(name)
			if byBinding && (!f.Bound(name) || !f.Forwards()) && o.wouldJoinNetworks(f, name) {
				err = fmt.Errorf("firewalld forwards nothing to %s, and its zone %s would let in the host's other networks too", name, f.DefaultZone())
			}
			if err != nil {
				refusals = append(refusals, err)
			} else if byBinding {
				needed = append(needed, name)
			}
		}
		if len(refusals) > 0 && len(refusals) == len(p.Egress[network]) {
			found.add(network, fmt.Errorf("%w: give it a policy for that, or run `firewall-cmd --zone=trusted --change-interface=%s` with and without --permanent",
				refusals[0], o.tunnel))
		}
	}
	if byBinding, _ := f.Passage(o.tunnel); byBinding && p.joinsSites() && (f.Forwards() || len(needed) > 0) {
		needed = append(needed, o.tunnel)
	}
	slices.Sort(needed)
	return slices.Compact(needed)
}

// wouldJoinNetworks reports whether binding an interface would let another of the host's networks through to it.
// Where we turned forwarding on, our own table keeps them apart.
func (o *openings) wouldJoinNetworks(f *hostfilter.Firewalld, name string) bool {
	others, _ := otherInterfaces(o.tunnel)
	return slices.ContainsFunc(others, func(i Interface) bool {
		if i.Name == name || i.inside || i.kind == "tuntap" || i.Flags&net.FlagRunning == 0 || !f.InDefaultZone(i.Name) {
			return false
		}
		return slices.ContainsFunc(i.Addresses, func(a Address) bool {
			familySwitch := forwardingSwitch(a.Addr())
			return a.Addr().IsGlobalUnicast() && readParameter(familySwitch) == "1" && !slices.Contains(o.record.Apart[familySwitch], i.Name)
		})
	})
}

// ForwardingState differs after those changes to the host's forwarding of which no Monitor tells.
func ForwardingState() string {
	return fmt.Sprint(readParameter(forwarding4), readParameter(forwarding6), " ", hostfilter.LegacyChecksum())
}
