package routes

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust"
)

// surveyLocked gathers all that a choice depends on.
func (s *Service) surveyLocked() (in *situation, err error) {
	guard := s.node.Trust()
	in = &situation{
		Config: *s.config, self: s.node.ID(), grants: guard, overlay: s.tunnel.Overlay(),
		offers: map[peer.ID]protocol.Routes{}, mappings: map[peer.ID]Mappings{}, current: s.current,
		managed: s.node.Network().Managed(), history: s.exit,
	}
	in.answers, in.runs = s.prober.answers()
	in.now = time.Now()
	for _, record := range s.ledger.Live(protocol.RoutesBucket) {
		var offer protocol.Routes
		// Without enforced ownership, the ledger holds what its checks would refuse.
		if id, err := peer.Decode(record.Key); err == nil && id != in.self && record.Value.Unmarshal(&offer) == nil && offer.Check() == nil {
			in.offers[id], in.mappings[id] = offer, mappingsIn(record.Value, offer)
		}
	}
	if in.spared = s.tunnel.Spared(); !s.followsHostLocked(s.config) {
		if s.host != nil { // another VPN may hide the overlay's routes
			in.others, _ = platform.Interfaces{}.ReadPolicy() // this fails only while they change, after which we read again
		}
		return in, nil
	}
	find := func(name string) peer.ID {
		id, err := s.findLocked(name, in.offers)
		if err != nil && !errors.Is(err, trust.ErrNoSuchName) && !errors.Is(err, trust.ErrUnsettled) {
			in.doubts = append(in.doubts, err)
		}
		return id
	}
	entries, _ := s.parseExits(in.Exit) // Configure has checked it
	s.exitNames = namesIn(entries)
	in.exits = s.resolveExits(entries, in.offers, find)
	s.storeExitLocked()
	for _, name := range in.AcceptFrom {
		in.trusted = append(in.trusted, find(name))
	}
	if s.host == nil {
		return in, nil
	}
	in.shielded = guard.Restricts()
	return in, s.readHostLocked(in)
}

// readHostLocked adds the host's addresses, and the networks that it has routes to beside the tunnel.
func (s *Service) readHostLocked(in *situation) (err error) {
	tunnel := s.tunnel.Interface()
	interfaces, listErr := platform.ReadInterfaces()
	routes, routeErr := interfaces.Routes()
	in.others, err = interfaces.ReadPolicy()
	if err = errors.Join(err, listErr, routeErr); err == nil && len(interfaces.Named(tunnel)) == 0 {
		err = fmt.Errorf("%s is gone", tunnel)
	}
	routes = slices.DeleteFunc(append(routes, in.others.Routes...), func(r platform.Route) bool { return r.Interface == tunnel })
	for _, route := range routes {
		lan := platform.LAN{Prefix: route.To, Interface: route.Interface, OnLink: route.OnLink, Learned: route.Learned}
		if !route.IsDefault() {
			in.lans = append(in.lans, lan)
		}
		if route.GatewayOnLink {
			lan.Prefix, lan.OnLink = netip.PrefixFrom(route.Gateway, route.Gateway.BitLen()), true
			in.lans = append(in.lans, lan)
		}
	}
	in.addresses = interfaces.Prefixes()
	behind := protocol.Routes{Subnets: in.Real.allBehind(in.Offer.Subnets), Exit: in.Offer.Exit}
	in.egress, in.unrouted = s.links.survey(behind, interfaces.Without(tunnel), routes, in.others.Selective)
	return err
}

// watchForwarding calls changed after each change to the host's firewall. Those that only
// a router minds, and of which the kernel gives no notice, it looks for while offering is true.
func watchForwarding(changed func(), offering func() bool) (stop func()) {
	stopFirewall, err := platform.WatchFirewall(changed)
	if err != nil {
		stopFirewall = func() {} // without nftables there is nothing to watch, and what needs them says so
	}
	stopLooking := wake.Go(context.Background(), func(ctx context.Context) {
		for last := ""; wake.Sleep(ctx, time.Second); {
			if !offering() {
				continue
			}
			if now := platform.ForwardingState(); now != last {
				last = now
				changed()
			}
		}
	})
	return func() { stopFirewall(); stopLooking() }
}
