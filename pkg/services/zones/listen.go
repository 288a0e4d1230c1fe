package zones

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/services/zones/server"
)

// Config says where a node serves zones to anybody who asks, and which.
type Config struct {
	Listen []netip.AddrPort
	// Domains keeps it to the zones at and below these, and its own. Without any it serves all.
	Domains []string
}

// Listeners is a node's authoritative servers.
type Listeners struct {
	view    View
	servers []*server.Server
}

// Listen starts a server on each address.
func (s *Service) Listen(c Config) (*Listeners, error) {
	l := &Listeners{view: s.View(Everything)}
	if len(c.Domains) > 0 {
		l.view = s.View(func(name string) Acceptance { return Within(c.Domains, name) })
	}
	for _, address := range c.Listen {
		started, err := server.Listen(address, l.view)
		if err != nil {
			fix := "give --zone-listen another address"
			if errors.Is(err, syscall.EACCES) {
				fix = "run as root, or give --zone-listen a port above 1023"
			}
			return nil, errors.Join(fmt.Errorf("cannot serve zones (%w): %s", err, fix), l.Close())
		}
		l.servers = append(l.servers, started)
		s.log.Info("serving zones", zap.Stringer("address", started.Address()))
	}
	return l, nil
}

// Warnings names the signed zones that go out from here without signatures.
func (l *Listeners) Warnings() []health.Warning {
	var names []string
	for _, e := range l.view.service.snapshots() {
		if served := l.view.find(e.key); e.DNSKEY != nil && e.signer == nil && served != nil && served.key == e.key {
			names = append(names, e.name)
		}
	}
	return warn("zone-unsigned", names, "this node serves %s without signatures, which validators reject: have the owner run `edgevpn zone server add`, or leave it out with --zone-serve")
}

// Counters counts what the servers have done.
func (l *Listeners) Counters() map[string]uint64 {
	counters := map[string]uint64{}
	for _, s := range l.servers {
		s.AddCounters(counters)
	}
	return counters
}

// Close stops the servers.
func (l *Listeners) Close() (err error) {
	for _, s := range slices.Backward(l.servers) {
		err = errors.Join(err, s.Close())
	}
	return err
}
