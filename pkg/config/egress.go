package config

import (
	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
)

func egressFlags() []cli.Flag {
	return under("Exit",
		offFlag("egress", "EGRESS", "let members reach the internet through this host with edgevpn proxy"),
		listFlag("egress-allow", "EDGEVPNEGRESSALLOW", "also let them reach this private or local `RANGE`, such as 192.168.1.0/24"),
		// The entry stays for as long as the node lives, so there is no timer to set.
		InertFlag("egress-announce-time", "EGRESSANNOUNCE"),
	)
}

func readEgress(c *cli.Context, s *edgevpn.Config) (err error) {
	s.Egress.Enabled = c.Bool("egress")
	s.Egress.Allow, err = readList(c, "egress-allow", "an address, or a range such as 192.168.1.0/24", parseRange)
	return err
}
