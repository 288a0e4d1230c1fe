package config

import (
	"net/netip"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/services/zones"
)

// ZoneFlags are the flags of the authoritative server.
func ZoneFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringSliceFlag{
			Name: "zone-listen", Category: categoryDNS, EnvVars: []string{"EDGEVPNZONELISTEN"},
			Usage: "serve the network's zones to anybody on `ADDRESS`, with updates and transfers by TSIG key",
		},
		&cli.StringSliceFlag{
			Name: "zone-serve", Category: categoryDNS, EnvVars: []string{"EDGEVPNZONESERVE"}, DefaultText: "all",
			Usage: "serve there only the zones within `DOMAIN`, and this node's own",
		},
	}
}

// ReadZones reads ZoneFlags.
func ReadZones(c *cli.Context) (config zones.Config, err error) {
	config.Listen, err = readDNSList(c, "zone-listen", "an address such as 192.0.2.1, 127.0.0.1:5353 or :53", func(text string) (netip.AddrPort, bool) {
		address, err := parseDNSAddress(text)
		return address, err == nil
	})
	if err != nil {
		return config, err
	}
	config.Domains, err = readDNSList(c, "zone-serve", "a domain such as corp.example", func(text string) (string, bool) {
		domain, err := zones.ParseName(text)
		return domain, err == nil
	})
	return config, err
}
