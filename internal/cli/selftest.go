package cli

import (
	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/internal/selftest"
)

func selftestCommand() *cli.Command {
	return &cli.Command{
		Name: "selftest", Usage: "try the tunnel on this machine alone, and print a report",
		Description: "Two nodes of a new network meet on loopback, one with a real interface. It checks addresses, traffic, names and the clean-up, " +
			"and fails if any check does. It needs no token and no network, and a daemon may run meanwhile.",
		UsageText: "sudo edgevpn selftest",
		Action: withOperands(0, 0, func(c *cli.Context, _ []string) error {
			if !selftest.Run(c.Context, c.App.Writer) {
				return errSilent
			}
			return nil
		}),
	}
}
