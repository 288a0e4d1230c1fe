package routes

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust"
)

// surveyLocked gathers all that a choice depends on.
func (s *Service) surveyLocked() (in *situation, err error) {
	guard := s.node.Trust()
	in = &situation{
		Config: *s.config, self: s.node.ID(), grants: guard, overlay: s.tunnel.Overlay(),
		offers: map[peer.ID]protocol.Routes{}, current: s.current, answers: s.prober.answers(),
	}
	for _, record := range s.ledger.Live(protocol.RoutesBucket) {
		var offer protocol.Routes
		// Without enforced ownership, the ledger holds what its checks would refuse.
		if id, err := peer.Decode(record.Key); err == nil && id != in.self && record.Value.Unmarshal(&offer) == nil && offer.Check() == nil {
			in.offers[id] = offer
		}
	}
	if !s.followsHostLocked(s.config) {
		return in, nil
	}
	find := func(name string) peer.ID {
		id, err := s.findLocked(name, in.offers)
		if err != nil && !errors.Is(err, trust.ErrNoSuchName) && !errors.Is(err, node.ErrUnsettled) {
			in.doubts = append(in.doubts, err)
		}
		return id
	}
	if in.Exit != "" {
		in.exit = find(in.Exit)
		s.storeExitLocked(in.Exit)
	}
	for _, name := range in.AcceptFrom {
		in.trusted = append(in.trusted, find(name))
	}
	if s.host == nil {
		return in, nil
	}
	in.shielded = guard.Restricts()
	in.addresses, in.lans, err = readHost(s.tunnel.Interface())
	return in, err
}

// readHost returns the host's addresses, and the networks that it has routes to beside the tunnel.
func readHost(tunnel string) (addresses []netip.Prefix, lans []platform.LAN, err error) {
	interfaces, listErr := platform.ReadInterfaces()
	routes, routeErr := interfaces.Routes()
	if err = errors.Join(listErr, routeErr); err == nil && len(interfaces.Named(tunnel)) == 0 {
		err = fmt.Errorf("%s is gone", tunnel)
	}
	for _, route := range routes {
		if route.Interface == tunnel {
			continue
		}
		lan := platform.LAN{Prefix: route.To, Interface: route.Interface, OnLink: route.OnLink, Learned: route.Learned}
		if !route.IsDefault() {
			lans = append(lans, lan)
		}
		if route.GatewayOnLink {
			lan.Prefix, lan.OnLink = netip.PrefixFrom(route.Gateway, route.Gateway.BitLen()), true
			lans = append(lans, lan)
		}
	}
	return interfaces.Prefixes(), lans, err
}

// watchHost calls changed after each change to the host's links, addresses, routes or firewall.
func watchHost(changed func()) (stop func(), err error) {
	stopFirewall, err := platform.WatchFirewall(changed)
	if err != nil {
		stopFirewall = func() {} // without nftables there is nothing to watch, and what needs them says so
	}
	monitor, err := platform.OpenMonitor()
	if err != nil {
		stopFirewall()
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var done sync.WaitGroup
	done.Go(func() { monitor.Run(ctx, func(bool) { changed() }) })
	return func() { cancel(); stopFirewall(); done.Wait() }, nil
}
