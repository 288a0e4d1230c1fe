package routes

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/platform/host"
	"github.com/mudler/edgevpn/internal/platform/netwatch"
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
	if in.addresses, err = hostAddresses(); err != nil {
		return nil, err
	}
	in.lans, err = s.host.LANs()
	return in, err
}

func hostAddresses() (addrs []netip.Prefix, err error) {
	assigned, err := net.InterfaceAddrs()
	for _, a := range assigned {
		if p, err := netip.ParsePrefix(a.String()); err == nil {
			addrs = append(addrs, p)
		}
	}
	return addrs, err
}

// watchHost calls changed after each change to the host's links, addresses, routes or firewall.
func watchHost(changed func()) (stop func(), err error) {
	stopFirewall, err := host.WatchFirewall(changed)
	if err != nil {
		stopFirewall = func() {} // without nftables there is nothing to watch, and what needs them says so
	}
	watcher, err := netwatch.New()
	if err != nil {
		stopFirewall()
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var done sync.WaitGroup
	done.Go(func() { watcher.Run(ctx, func(bool) { changed() }) })
	return func() { cancel(); stopFirewall(); done.Wait() }, nil
}
