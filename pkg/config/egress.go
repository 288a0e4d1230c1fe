package config

import (
	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
)

func egressFlags() []cli.Flag {
	const category = "Exit"
	return []cli.Flag{
		&cli.BoolFlag{
			Name: "egress", Category: category, EnvVars: []string{"EGRESS"},
			Usage: "let members reach the internet through this host with edgevpn proxy",
		},
		&cli.StringSliceFlag{
			Name: "egress-allow", Category: category, EnvVars: []string{"EDGEVPNEGRESSALLOW"},
			Usage: "also let them reach this private or local `RANGE`, such as 192.168.1.0/24",
		},
		// The entry stays for as long as the node lives, so there is no timer to set.
		InertFlag("egress-announce-time", "EGRESSANNOUNCE"),
	}
}

func readEgress(c *cli.Context, s *edgevpn.Config) (err error) {
	s.Egress.Enabled = c.Bool("egress")
	s.Egress.Allow, err = readList(c, "egress-allow", "an address, or a range such as 192.168.1.0/24", parseRange)
	return err
}
