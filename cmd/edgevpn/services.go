package main

import (
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/services/address"
)

// serviceFlags are the flags of what runs on top of the VPN's tunnel.
func serviceFlags() []cli.Flag {
	return slices.Concat(
		config.AddressFlags(),
		config.DNSFlags(),
		config.EgressFlags(),
	)
}

// readServices reads serviceFlags, and returns what starts those services.
func readServices(c *cli.Context) (start func(*daemon) error, err error) {
	addressing, err := config.ReadAddress(c)
	if err != nil {
		return nil, err
	}
	addressing.Version = buildVersion()
	resolving, err := config.ReadDNS(c)
	if err != nil {
		return nil, err
	}
	exit, err := config.ReadEgress(c)
	if err != nil {
		return nil, err
	}

	return func(d *daemon) error {
		held, err := address.Start(d.node, d.tunnel, addressing)
		if err != nil {
			return err
		}
		d.own(held)
		if err := d.startNames(held, resolving); err != nil {
			return err
		}
		d.followPolicy(held)
		return d.startEgress(exit)
	}, nil
}
