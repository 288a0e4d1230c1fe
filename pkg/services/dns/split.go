package dns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/dns/forward"
)

// startSplit keeps systemd-resolved sending the directory's domains to us until
// ctx ends.
func (r *Resolver) startSplit(ctx context.Context) error {
	tunnel, err := net.InterfaceByName(r.config.Link)
	if err != nil {
		return fmt.Errorf("find %s for split DNS: %w", r.config.Link, err)
	}
	// systemd-resolved sends through the link to any server but one on loopback.
	server := r.reachableAt()
	if !server.Addr().IsLoopback() {
		if server, err = r.listen(DefaultListen()); err != nil {
			return err
		}
	}
	domains := func() []string { return append(r.source.Directory().zones(), r.config.Allow...) }

	changed, told := r.source.Changed(), domains()
	said := errors.New("nothing yet")
	link := platform.OpenDNS(tunnel.Index, server, told, func(err error) {
		if errors.Is(err, platform.ErrNoSplitDNS) {
			err = platform.ErrNoSplitDNS
		}
		if fmt.Sprint(err) != fmt.Sprint(said) {
			said = err
			r.noteSplit(err)
		}
	})
	r.done.Go(func() {
		defer link.Close()
		for {
			select {
			case <-ctx.Done():
				return
			case <-changed:
			}
			changed = r.source.Changed()
			if now := domains(); !slices.Equal(now, told) {
				told = now
				link.SetDomains(now)
			}
		}
	})
	return nil
}

// reachableAt returns the address at which this host's programs find the resolver.
func (r *Resolver) reachableAt() netip.AddrPort {
	if address := r.Address(); !address.Addr().IsUnspecified() {
		return address
	}
	return netip.AddrPortFrom(DefaultListen().Addr(), r.Address().Port())
}

// noteSplit takes in a new outcome of setting up systemd-resolved.
func (r *Resolver) noteSplit(err error) {
	r.split.Store(err == nil)
	r.splitError.Store(nil)
	switch {
	case err == nil:
		r.log.Info("names resolve through systemd-resolved", zap.String("domain", protocol.Domain), zap.Stringer("resolver", r.reachableAt()))
	case errors.Is(err, platform.ErrNoSplitDNS):
		r.log.Info("systemd-resolved is not running", zap.String("to_use_names", usage(r.reachableAt())))
	default:
		r.splitError.Store(&err)
		r.log.Warn("systemd-resolved refused the network's domains", zap.Error(err), zap.String("to_use_names", usage(r.reachableAt())))
	}
}

// usage says how to use a resolver that the host does not know of.
func usage(at netip.AddrPort) string {
	if at.Port() == forward.Port {
		return fmt.Sprintf("put `nameserver %s` above the others in /etc/resolv.conf", at.Addr())
	}
	return fmt.Sprintf("ask `dig @%s -p %d NAME.%s`, or start with `--dns 127.0.0.1:53` and put `nameserver 127.0.0.1` above the others in /etc/resolv.conf",
		at.Addr(), at.Port(), protocol.Domain)
}
