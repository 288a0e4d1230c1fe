package cli

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/node/state"
)

// runVPN is the program with no command.
func runVPN(c *cli.Context) error {
	switch {
	case c.Bool("g"):
		return generate(c)
	case c.Args().Present():
		return unknownCommand(c)
	case c.Bool("b") && !hasToken(c): // with one it does nothing, as in 0.35
		return fmt.Errorf("-b goes with -g: run `%s -g -b` to make a token", c.App.Name)
	}
	blockEarly(c)
	return runDaemon(c, state.RoleVPN, config.VPNFlags, config.ReadVPN)
}

func startCommand() *cli.Command {
	return &cli.Command{
		Name: "start", Usage: "join with no interface and no root, as a relay and a meeting point",
		UsageText: "edgevpn start --token-file token --port 4001",
		Flags:     append(config.RelayFlags(), config.EnvFileFlags()...),
		Action: withOperands(0, 0, func(c *cli.Context, _ []string) error {
			return runDaemon(c, state.RoleNode, config.RelayFlags, config.ReadRelay)
		}),
	}
}
