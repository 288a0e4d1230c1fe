package dns

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/services/dns/forward"
	"github.com/mudler/edgevpn/pkg/services/dns/server"
)

// DefaultPort is not 53, which would keep a DNS server that starts later on
// this host from listening on all addresses.
const DefaultPort = 15353

// DefaultListen is where the resolver listens unless the user names an address.
func DefaultListen() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), DefaultPort)
}

// Config says where a Resolver listens, for whom, and whom it asks.
type Config struct {
	// Listen is the address for UDP and TCP. If it is DefaultListen and that is
	// taken, as by the daemon of another network, any free port will do.
	Listen netip.AddrPort
	// Clients may ask, beside this host and the members.
	Clients []netip.Prefix
	// Allow lists domains beyond the network's in which published names resolve.
	Allow []string
	// Authorities are asked first about any name outside protocol.Domain.
	Authorities []Authority

	// Forward passes all other questions on: to Upstreams, or without any to
	// the host's own resolvers.
	Forward   bool
	Upstreams []netip.AddrPort
	CacheSize int
	// ResolvConf names the host's resolvers. The default is /etc/resolv.conf.
	ResolvConf string

	// Split has systemd-resolved send the network's domains to this resolver, on behalf of
	// the interface named Link, or else keeps the names in the hosts file. It needs both.
	Split bool
	Link  string
	// SplitOnly, if set, takes the place of those domains, which another resolver on the host may then have.
	SplitOnly []string
}

// Resolver is a DNS server for this host and the members.
type Resolver struct {
	source  Source
	config  Config
	log     *zap.Logger
	allowed map[string]bool // config.Allow, with final dots

	forwarder            *forward.Forwarder
	hostConf, uplinkConf forward.ResolvConf
	networkUpstreams     atomic.Pointer[[]netip.AddrPort]
	local                server.Host

	servers    []*server.Server
	listening  atomic.Pointer[[]netip.AddrPort]
	split      atomic.Bool // systemd-resolved sends us our domains
	splitWay   atomic.Pointer[splitWay]
	splitError atomic.Pointer[error] // why neither it nor the hosts file serves

	questions, forwarded, failures atomic.Uint64

	stop context.CancelFunc
	done sync.WaitGroup
}

// NewResolver returns a resolver for the names in source that listens nowhere, and only answers.
func NewResolver(source Source, c Config, log *zap.Logger) *Resolver {
	r := &Resolver{
		source: source, config: c, log: log, allowed: map[string]bool{}, stop: func() {},
		forwarder:  forward.New(c.CacheSize),
		hostConf:   forward.ResolvConf{Path: cmp.Or(c.ResolvConf, "/etc/resolv.conf")},
		uplinkConf: forward.ResolvConf{Path: "/run/systemd/resolve/resolv.conf"},
	}
	r.listening.Store(new([]netip.AddrPort))
	for _, domain := range c.Allow {
		r.allowed[domain+"."] = true
	}
	return r
}

// Serve starts a resolver for the names in source.
func Serve(source Source, c Config, log *zap.Logger) (*Resolver, error) {
	r := NewResolver(source, c, log)
	ctx, stop := context.WithCancel(context.Background())
	r.stop = stop
	if _, err := r.listen(c.Listen); err != nil {
		stop()
		return nil, err
	}
	if !c.Split || c.Link == "" {
		log.Info("the DNS resolver is listening", zap.Stringer("address", r.Address()))
	} else if err := r.startSplit(ctx); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Resolver) listen(address netip.AddrPort) (netip.AddrPort, error) {
	s, err := server.Listen(address, r)
	if address == DefaultListen() && platform.Errno(err) == syscall.EADDRINUSE {
		s, err = server.Listen(netip.AddrPortFrom(address.Addr(), 0), r)
	}
	if err != nil {
		fix := "name another address"
		if platform.Errno(err) == syscall.EACCES {
			fix = "run as root, or name a port above 1023"
		}
		return address, fmt.Errorf("cannot serve DNS (%w): %s", err, fix)
	}
	r.servers = append(r.servers, s)
	r.listening.Store(new(append(slices.Clone(*r.listening.Load()), s.Address())))
	return s.Address(), nil
}

// Address returns where the resolver listens.
func (r *Resolver) Address() netip.AddrPort { return r.servers[0].Address() }

// SetUpstreams gives the servers that the network prefers to the host's own.
// Config.Upstreams still come first.
func (r *Resolver) SetUpstreams(servers []netip.AddrPort) { r.networkUpstreams.Store(&servers) }

// Warnings lists what keeps names from resolving on this host.
func (r *Resolver) Warnings() (warnings []health.Warning) {
	if err := r.splitError.Load(); err != nil {
		warnings = append(warnings, health.Warning{Code: "dns-split-failed", Message: explainSplit(platform.This, *err, r.Address())})
	}
	if r.config.Forward && len(r.upstream(".").Servers) == 0 && len(r.hostConf.Servers()) > 0 {
		warnings = append(warnings, health.Warning{Code: "dns-no-upstream", Message: r.hostConf.Path +
			" names only this resolver, so no other name resolves; add a second nameserver line, which also serves while the daemon is down"})
	}
	return warnings
}

// Counters counts the questions by what became of them.
func (r *Resolver) Counters() map[string]uint64 {
	return map[string]uint64{
		"dns_questions": r.questions.Load(), "dns_forwarded": r.forwarded.Load(),
		"dns_cache_hits": r.forwarder.CacheHits(), "dns_failures": r.failures.Load(),
	}
}

// Close takes back what the host was told, and stops listening.
func (r *Resolver) Close() (err error) {
	r.stop()
	r.done.Wait()
	for _, s := range r.servers {
		err = errors.Join(err, s.Close())
	}
	return err
}
