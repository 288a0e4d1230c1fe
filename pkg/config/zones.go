package config

import (
	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
)

func zoneFlags() []cli.Flag {
	return under(categoryDNS,
		listFlag("zone-listen", "EDGEVPNZONELISTEN", "serve the network's zones to anybody on `ADDRESS`, with updates and transfers by TSIG key"),
		&cli.StringSliceFlag{
			Name: "zone-serve", EnvVars: []string{"EDGEVPNZONESERVE"}, DefaultText: "all",
			Usage: "serve there only the zones within `DOMAIN`, and this node's own",
		},
	)
}

func readZones(c *cli.Context, s *edgevpn.Config) (err error) {
	s.Zones.Domains = words(c, "zone-serve")
	s.Zones.Listen, err = readList(c, "zone-listen", "an address such as 192.0.2.1, 127.0.0.1:5300 or :53", parseDNSAddress)
	return err
}
