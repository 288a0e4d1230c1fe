package dns

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/dns/forward"
)

// startSplit has the host's programs find the directory's names until ctx ends.
func (r *Resolver) startSplit(ctx context.Context) error {
	server, err := r.listenForHost(platform.This)
	if err != nil && platform.This == platform.Windows { // a DNS server may hold port 53, and the tunnel works without names
		r.noteSplit(platform.DNSOutcome{Resolved: err, Hosts: platform.ErrNoHostsFile})
		return nil
	} else if err != nil {
		return err
	}
	domains := func() []string {
		if len(r.config.SplitOnly) > 0 {
			return r.config.SplitOnly
		}
		d := r.source.Directory()
		all := append(d.zones(), r.config.Allow...)
		if d.hasShortNames() && platform.This == platform.Linux {
			all = append(all, protocol.ConfirmedDomain)
		}
		return all
	}

	changed, told := r.source.Changed(), domains()
	host := platform.OpenDNS(platform.DNSConfig{Interface: r.config.Link, Server: server, Domains: told, Hosts: r.hostEntries, Report: r.noteSplit})
	r.done.Go(func() {
		defer host.Close()
		for {
			var zonesMayChange <-chan time.Time
			if d := r.source.Directory(); len(r.config.Allow) > 0 || slices.ContainsFunc(d.Suffixes, func(s string) bool { return !d.isReserved(s) }) {
				zonesMayChange = time.After(ttl * time.Second)
			}
			select {
			case <-ctx.Done():
				return
			case <-changed:
			case <-zonesMayChange:
			}
			changed = r.source.Changed()
			host.RefreshHosts()
			if now := domains(); !slices.Equal(now, told) {
				told = now
				host.SetDomains(now)
			}
		}
	})
	return nil
}

// listenForHost returns an address of the resolver's that the system can ask, and opens one if there is none.
func (r *Resolver) listenForHost(system platform.System) (server netip.AddrPort, err error) {
	if server = r.reachableAt(); system.CanAsk(server) {
		return server, nil
	}
	for _, address := range system.DNSAddresses(DefaultListen()) {
		if server, err = r.listen(address); err == nil {
			break
		}
	}
	return server, err
}

// splitWay is what Split returns.
type splitWay struct {
	through string
	err     error
}

// Split says through what the host's programs find the names, or why they do not. Until that is known, it says neither.
func (r *Resolver) Split() (through string, err error) {
	if way := r.splitWay.Load(); way != nil {
		return way.through, way.err
	}
	return "", nil
}

func explainSplit(system platform.System, cause error, at netip.AddrPort) string {
	if system != platform.Linux {
		return fmt.Sprintf("%s does not take the network's names (%v), so they resolve only at %s", system.SplitDNS(), cause, at)
	}
	return fmt.Sprintf("neither systemd-resolved nor /etc/hosts takes the network's names (%v), so they resolve only at %s; "+
		"run as root, with an /etc/hosts that can be written", cause, at)
}

// reachableAt returns the address at which this host's programs find the resolver.
func (r *Resolver) reachableAt() netip.AddrPort {
	if address := r.Address(); !address.Addr().IsUnspecified() {
		return address
	}
	return netip.AddrPortFrom(DefaultListen().Addr(), r.Address().Port())
}

// noteSplit takes in a new outcome of setting up the host.
func (r *Resolver) noteSplit(o platform.DNSOutcome) {
	accepted := o.Resolved == nil || errors.Is(o.Resolved, platform.ErrResolvedBypassed)
	r.split.Store(accepted)
	r.splitError.Store(nil)
	help := usage(r.reachableAt())
	if o.Resolved == nil {
		r.splitWay.Store(&splitWay{through: platform.This.SplitDNS()})
		r.log.Info("names resolve through "+platform.This.SplitDNS(), zap.String("domain", protocol.Domain), zap.Stringer("resolver", r.reachableAt()))
		return
	} else if o.Hosts == nil {
		r.splitWay.Store(&splitWay{through: "/etc/hosts"})
		r.log.Info("names resolve through /etc/hosts", zap.String("because", o.Resolved.Error()), zap.String("to_use_wildcards", help))
		return
	}
	err, level := fmt.Errorf("%w; %w", o.Resolved, o.Hosts), zap.InfoLevel
	if platform.This != platform.Linux { // where the hosts file is never used
		err, help = o.Resolved, fmt.Sprintf("ask the server at %s", r.reachableAt())
	}
	r.splitWay.Store(&splitWay{err: err})
	if !accepted && !errors.Is(o.Resolved, platform.ErrNoResolved) || !errors.Is(o.Hosts, platform.ErrNoHostsFile) {
		r.splitError.Store(&err)
		level = zap.WarnLevel
	}
	r.log.Log(level, "the host's programs do not find members by name", zap.String("because", err.Error()), zap.String("to_use_names", help))
}

// usage says how to use a resolver that the host does not know of.
func usage(at netip.AddrPort) string {
	if at.Port() == forward.Port {
		return fmt.Sprintf("put `nameserver %s` above the others in /etc/resolv.conf", at.Addr())
	}
	return fmt.Sprintf("ask `dig @%s -p %d NAME.%s`, or start with `--dns 127.0.0.1:53` and put `nameserver 127.0.0.1` above the others in /etc/resolv.conf",
		at.Addr(), at.Port(), protocol.Domain)
}
