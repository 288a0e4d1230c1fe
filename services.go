package edgevpn

import (
	"io"
	"slices"

	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/services/egress"
	"github.com/mudler/edgevpn/pkg/services/overlay"
	"github.com/mudler/edgevpn/pkg/services/userspace"
	"github.com/mudler/edgevpn/pkg/services/zones"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// reloadables returns the services that Reconfigure changes, in the order in which they start.
func (d *Daemon) reloadables() []reloadable {
	return []reloadable{
		{settings: func(c Config) any { return c.DNS }, start: d.startResolver},
		{settings: func(c Config) any { return c.DNS }, start: d.startDevicesResolver},
		{settings: func(c Config) any { return c.Zones }, start: d.startZoneServer},
		{settings: func(c Config) any { return c.Egress }, start: d.startEgress},
		// Late, so that a start or reload that another service fails never lifts an exit's block.
		// The gateway must not resolve a name before it knows of the exit.
		{settings: func(c Config) any { return c.Routes }, start: d.configureRoutes},
		{settings: func(c Config) any { return c.Gateway }, start: d.startGateway},
	}
}

// resolver is the DNS resolver, with its upstreams following the policy.
type resolver struct {
	*dns.Resolver
	daemon   *Daemon
	settings dns.Config
	unfollow func()
}

func (d *Daemon) startResolver(c Config) (io.Closer, error) {
	settings, err := c.DNS.Resolver()
	if err != nil || c.DNS.Off || d.overlay == nil {
		return nil, err
	}
	settings.Link, settings.Authorities = d.tunnel.Interface(), d.acceptedZones(settings)
	r, err := dns.Serve(d.names, settings, d.log)
	if err != nil {
		return nil, err
	}
	return resolver{r, d, settings, overlay.FollowPolicy(d.node, func(s policy.Settings) { r.SetUpstreams(s.Upstreams) })}, nil
}

// acceptedZones are those within the allowed domains, or within the policy's suffixes.
func (d *Daemon) acceptedZones(settings dns.Config) []dns.Authority {
	return []dns.Authority{d.zones.View(func(name string) zones.Acceptance {
		return max(zones.Within(settings.Allow, name), zones.Within(d.names.Directory().Suffixes, name))
	})}
}

// startDevicesResolver answers the WireGuard devices. They ask nobody else, so it forwards whatever the settings
// say of the host's resolver. It has no cache, which would show one device what another has asked.
func (d *Daemon) startDevicesResolver(c Config) (io.Closer, error) {
	settings, err := c.DNS.Resolver()
	if err != nil || d.devices == nil {
		return nil, err
	}
	settings.Forward, settings.CacheSize, settings.Authorities = true, 0, d.acceptedZones(settings)
	r := dns.NewResolver(d.names, settings, d.log)
	d.devices.SetResolver(r)
	return stopper(overlay.FollowPolicy(d.node, func(s policy.Settings) { r.SetUpstreams(s.Upstreams) })), nil
}

// stopper is a function as an io.Closer.
type stopper func()

func (stop stopper) Close() error {
	stop()
	return nil
}

func (r resolver) Warnings() []health.Warning {
	return slices.Concat(r.Resolver.Warnings(), r.daemon.unresolvedNames035(r.settings))
}

func (r resolver) Close() error {
	r.unfollow()
	return r.Resolver.Close()
}

func (d *Daemon) startZoneServer(c Config) (io.Closer, error) {
	settings, err := normalizeZones(c.Zones)
	if err != nil || len(settings.Listen) == 0 {
		return nil, err
	}
	return d.zones.Listen(settings)
}

func (d *Daemon) startEgress(c Config) (io.Closer, error) {
	if !c.Egress.Enabled {
		return nil, nil
	}
	settings := egress.Config{Allow: c.Egress.Allow}
	if d.tunnel != nil {
		settings.Interface = d.tunnel.Interface()
	}
	return egress.Start(d.node, d.mesh, settings)
}

// configureRoutes changes the running routes. Restarting them would let packets slip past the exit.
func (d *Daemon) configureRoutes(c Config) (io.Closer, error) {
	if d.overlay == nil {
		return nil, nil
	}
	return nil, d.overlay.Routes.Configure(c.Routes)
}

func (d *Daemon) startGateway(c Config) (io.Closer, error) {
	if d.config.Mode != Userspace {
		return nil, nil
	}
	return userspace.Serve(d.overlay, c.Gateway, d.log)
}

// forwards returns the ports that the gateway passes on now.
func (r *reloader) forwards() []userspace.Forward {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current.Gateway.Forwards
}

// split is the running resolver's Split. Without one it says nothing.
func (r *reloader) split() (through string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.services {
		if running, ok := s.running.(resolver); ok {
			return running.Split()
		}
	}
	return "", nil
}
