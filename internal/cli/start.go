package cli

import (
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/vpn"
)

// startCommand gets its action from run, since a reload needs the whole command line.
func startCommand() *cli.Command {
	return &cli.Command{
		Name: "start", Usage: "join with no interface and no root, as a relay and a meeting point",
		UsageText: "edgevpn start --token-file token --port 4001",
		Flags: slices.Concat(nodeFlags(), config.NameFlags(), config.EgressFlags(), config.ZoneFlags(),
			config.APIFlags(defaultAPIAddress), config.EnvFileFlags()),
	}
}

func runStart(c *cli.Context, args []string) error {
	if _, err := operands(c, 0, 0); err != nil {
		return err
	}
	return runDaemon(c, &commandLine{args: args, read: readStart})
}

func readStart(c *cli.Context) (s daemonSettings, err error) {
	setups, err := readSetups(c, []replaceable{{config.EgressFlags(), readExit}, {config.ZoneFlags(), readZoneServer}})
	if err != nil {
		return s, err
	}
	s.setups, s.plan = setups, plan{
		role: state.RoleNode, options: []node.Option{config.ReadName(c)}, tunnel: []vpn.Option{vpn.WithoutInterface()},
		services: func(d *daemon) error { return d.startReloader(setups) },
	}
	if s.plan.api, err = config.ReadAPI(c); err != nil {
		return s, err
	}
	s.node, err = config.ReadNode(c)
	return s, err
}
