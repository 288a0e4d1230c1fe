package address

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"slices"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/internal/choice"
)

const (
	machines      = protocol.MachinesBucket
	formerDefault = "10.1.0.1/24"
)

// firstChoice returns the address to claim before anything is known of the
// members, or the zero Prefix.
func (s *Service) firstChoice() netip.Prefix {
	subnet, last := s.config.Subnet, cmp.Or(s.remembered, s.config.Inherited)
	switch {
	case s.config.Fixed.IsValid():
		return s.config.Fixed
	case !subnet.IsValid():
		if last.Addr().Is4() && CheckAddress(last) == nil {
			return last
		}
	case isHost(subnet.Masked(), last.Addr()):
		return netip.PrefixFrom(last.Addr(), subnet.Bits())
	}
	return netip.Prefix{}
}

// settle reconciles, and does so again if the trial of a resolver calls for it.
func (s *Service) settle(ctx context.Context) error {
	if err := s.reconcile(s.readMembers()); err != nil || s.needs == nil {
		return err
	}
	own := s.needs.try(ctx, s.claimed.Masked())
	if len(own) == 0 {
		return nil
	}
	s.log.Info("a resolver in an accepted subnet answers without the tunnel, and is asked there unless --dns-in-tunnel names it", zap.Stringers("resolvers", own))
	return s.reconcile(s.readMembers())
}

// usedBy returns the test of whether an address is a member's, or was of late.
func (s *Service) usedBy(all members) func(netip.Addr) bool {
	return func(a netip.Addr) bool { return all[a].owner != "" || a == s.claimed.Addr() }
}

func (s *Service) readHost() error {
	if s.networks == nil {
		lans, err := s.config.LANs(s.device.Interface())
		if err != nil {
			return err
		}
		if s.networks = append(LANs{}, lans...); s.needs != nil {
			s.needs.setGateways(s.networks)
			s.needs.read()
		}
	}
	if s.lans = s.networks; s.needs != nil {
		s.lans = slices.Concat(s.networks, s.needs.lans())
	}
	return nil
}

func (s *Service) setAddress(address netip.Prefix) error {
	err := s.device.SetAddress(address)
	s.unsure = err != nil
	return err
}

// reconcile brings the claim, the device and the warnings in line with the
// ledger and the host's networks.
func (s *Service) reconcile(all members) error {
	if err := s.readHost(); err != nil {
		return err
	}
	want, full := s.claimed, netip.Prefix{}
	if !s.config.Fixed.IsValid() {
		want, full = s.choose(all)
	}
	// A LAN comes first: it must not wait for a write, or depend on one.
	if _, clash := s.lans.clash(s.Address()); clash {
		if err := s.setAddress(netip.Prefix{}); err != nil {
			return err
		}
		s.publish(netip.Prefix{}, s.Warnings())
	}
	err := s.hold(want)
	if s.needs != nil {
		s.needs.spare(s.lans, s.claimed.Masked(), s.usedBy(all))
	}
	if err != nil {
		return err
	}

	var address netip.Prefix
	if s.stands() && !s.withheld {
		address = s.claimed
	}
	if address != s.Address() || s.unsure {
		if err := s.setAddress(address); err != nil {
			return err
		}
	}
	s.publish(address, s.diagnose(all, full))
	return s.remember()
}

// stands reports whether the node may use the address that it claims.
func (s *Service) stands() bool {
	if s.claim == nil {
		return false
	}
	state := s.claim.State()
	return state != blockchain.ClaimRefused && state != blockchain.ClaimReleased
}

// choose returns the automatic address to claim now. If there is none because
// a subnet is full, it returns that subnet too.
func (s *Service) choose(all members) (want, full netip.Prefix) {
	self := s.node.ID()
	common, found := all.commonSubnet(self)
	if s.listening && (!found || !s.synced()) {
		return want, full
	}
	s.listening = false

	if former, due := s.former(all); due {
		return former, full
	}
	lost := s.claim == nil || s.judge.Lost(s.claim, self)
	if a := s.replacement(all); a.IsValid() && !lost {
		return a, full
	}
	imposed := *s.imposed.Load()
	subnet := cmp.Or(imposed, s.config.Subnet.Masked(), common, s.claimed.Masked())
	if a := s.granted(subnet); a.IsValid() {
		return netip.PrefixFrom(a, subnet.Bits()), full
	}
	if !lost && !s.claim.Young() && (!imposed.IsValid() || imposed == s.claimed.Masked()) {
		return s.claimed, full
	}
	subnet = cmp.Or(imposed, s.config.Subnet.Masked())
	switch {
	case subnet.IsValid():
	case found:
		subnet = common
	default:
		subnet = s.ownSubnet()
	}

	onLAN := s.onLANWithin(subnet)
	if a := s.claimed.Addr(); !lost && isHost(subnet, a) && !onLAN(a) {
		return netip.PrefixFrom(a, subnet.Bits()), full
	}
	if a := s.config.Subnet.Addr(); s.claim == nil && isHost(subnet, a) && !all[a].holds && !onLAN(a) {
		return netip.PrefixFrom(a, subnet.Bits()), full
	}
	a, ok := s.pick(all, subnet)
	if !ok {
		return want, subnet
	}
	s.onTrial = a
	return netip.PrefixFrom(a, subnet.Bits()), full
}

// former returns the default address of EdgeVPN 0.35, and whether to move there:
// if that release ran there with our identity, peers know us by it.
func (s *Service) former(all members) (address netip.Prefix, due bool) {
	address = netip.MustParsePrefix(formerDefault)
	return address, all[address.Addr()].owner == s.node.ID() && address.Addr() != s.claimed.Addr() &&
		!s.config.Fixed.IsValid() && !s.config.Subnet.IsValid() && (s.claim == nil || s.claim.Young()) && node.PartsOf(s.node).Wire.Peers() != nil
}

func (s *Service) synced() bool {
	select {
	case <-s.ledger.Synced():
		return true
	default:
		return false
	}
}

// ownSubnet returns the subnet for a node that has nobody to follow.
func (s *Service) ownSubnet() netip.Prefix {
	if s.claimed.IsValid() && !s.lans.cover(s.claimed.Masked()) {
		return s.claimed.Masked()
	}
	defaults := defaultSubnets()
	free := slices.IndexFunc(defaults, func(p netip.Prefix) bool { return len(s.lans.overlapping(p)) == 0 })
	return defaults[max(free, 0)]
}

// hold makes want the one address that the node claims.
func (s *Service) hold(want netip.Prefix) error {
	_, withheld := s.lans.clash(want)
	hostname := s.node.Name()
	if s.claim != nil {
		if want == s.claimed && (withheld == s.withheld && hostname == s.hostname || s.claim.State() == blockchain.ClaimReleased) {
			return nil
		}
		if want.Addr() != s.claimed.Addr() {
			if err := s.claim.Release(); err != nil {
				return fmt.Errorf("give up %s: %w", s.claimed.Addr(), err)
			}
			s.claim, s.claimed, s.judge = nil, netip.Prefix{}, choice.Judge{}
		}
	}
	if !want.IsValid() {
		return nil
	}
	key := want.Addr().String()
	value, err := blockchain.Marshal(protocol.Machine{
		PeerID: s.node.ID().String(), Hostname: hostname, OS: runtime.GOOS, Arch: runtime.GOARCH,
		Address: key, Version: s.config.Version, Subnet: want.Masked().String(), Withheld: withheld,
	})
	if err != nil {
		return err
	}
	claim, err := s.ledger.Hold(machines, key, value)
	if err != nil {
		return fmt.Errorf("claim %s: %w", key, err)
	}
	s.claim, s.claimed, s.withheld, s.hostname = claim, want, withheld, hostname
	return nil
}

// releaseAllBut gives up the addresses that this identity held, or lost, in earlier runs.
func (s *Service) releaseAllBut(keep netip.Prefix) error {
	keys := s.ledger.Refused(machines)
	for a, m := range s.readMembers() {
		if m.owner == s.node.ID() {
			keys = append(keys, a.String())
		}
	}
	var errs []error
	for _, key := range keys {
		if key != keep.Addr().String() {
			errs = append(errs, choice.Release(s.ledger, machines, key))
		}
	}
	return errors.Join(errs...)
}

func (s *Service) remember() error {
	if !s.stands() || s.claimed == s.remembered {
		return nil
	}
	if err := state.Save(s.node.State(), stateFile, stateVersion, s.claimed); err != nil {
		return fmt.Errorf("remember the address: %w: %w", blockchain.ErrStorage, err)
	}
	s.remembered = s.claimed
	return nil
}

// publish shows a new state to other goroutines, and logs what is new in it.
func (s *Service) publish(address netip.Prefix, warnings []health.Warning) {
	old := s.view.Swap(&view{address, s.claimed.Masked(), s.lans, warnings})
	for _, w := range warnings {
		if slices.ContainsFunc(old.warnings, func(o health.Warning) bool { return o.Code == w.Code }) {
			continue
		}
		level := zap.WarnLevel
		if w.Code == codeFull {
			level = zap.ErrorLevel
		}
		s.log.Log(level, "address problem", zap.String("code", w.Code), zap.String("detail", w.Message))
	}
	if address != old.address || s.claimed.Masked() != old.subnet || !slices.Equal(s.lans, old.lans) {
		wake.Up(s.changed)
	}
	switch {
	case address == old.address:
	case address.IsValid():
		s.log.Info("address set", zap.Stringer("address", address))
	default:
		s.log.Warn("address removed", zap.Stringer("address", old.address))
	}
}
