package cli

import (
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/services/address"
	"github.com/mudler/edgevpn/pkg/services/userspace"
)

// serviceFlags are the flags of what runs on top of the VPN's tunnel.
func serviceFlags() []cli.Flag {
	return slices.Concat(
		config.AddressFlags(),
		config.DNSFlags(),
		config.ZoneFlags(),
		config.EgressFlags(),
		config.RoutesFlags(),
		config.RouterFlags(),
		config.UserspaceFlags(),
		config.GatewayFlags(),
	)
}

// replaceables are those services that SIGHUP restarts with new settings.
func replaceables() []replaceable {
	return []replaceable{
		{config.DNSFlags(), readResolver},
		{config.ZoneFlags(), readZoneServer},
		{config.EgressFlags(), readExit},
		// Late, so that a start or reload that another service fails never lifts an exit's block.
		// The gateway must not resolve a name before it knows of the exit.
		{config.RoutesFlags(), readRoutes},
		{config.GatewayFlags(), readGateway},
	}
}

// readServices reads the rest of serviceFlags, and returns what starts all the services.
func readServices(c *cli.Context, setups []setup) (start func(*daemon) error, err error) {
	addressing, err := config.ReadAddress(c)
	if err != nil {
		return nil, err
	}
	addressing.Version = buildVersion()
	if c.Bool("userspace") {
		addressing.LANs = userspace.NoLANs
	}

	return func(d *daemon) error {
		held, err := address.Start(d.node, d.tunnel, addressing)
		if err != nil {
			return err
		}
		d.own(held)
		if err := d.startNames(held); err != nil {
			return err
		}
		d.followPolicy(held)
		if err := d.startRoutes(); err != nil {
			return err
		}
		return d.startReloader(setups)
	}, nil
}
