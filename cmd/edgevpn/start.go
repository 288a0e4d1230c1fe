package main

import (
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/vpn"
)

func startCommand() *cli.Command {
	return &cli.Command{
		Name: "start", Usage: "join with no interface and no root, as a relay and a meeting point",
		UsageText: "edgevpn start --token-file token --port 4001",
		Flags:     slices.Concat(nodeFlags(), config.NameFlags(), config.EgressFlags(), config.ZoneFlags(), config.APIFlags(defaultAPIAddress)),
		Action: func(c *cli.Context) (err error) {
			if _, err := operands(c, 0, 0); err != nil {
				return err
			}
			p := plan{role: state.RoleNode, options: []node.Option{config.ReadName(c)}, tunnel: []vpn.Option{vpn.WithoutInterface()}}
			if p.api, err = config.ReadAPI(c); err != nil {
				return err
			}
			exit, err := readExit(c)
			if err != nil {
				return err
			}
			zoneServer, err := readZoneServer(c)
			if err != nil {
				return err
			}
			p.services = func(d *daemon) error {
				return d.startReloader([]setup{{flagTexts(c, config.EgressFlags()), exit}, {flagTexts(c, config.ZoneFlags()), zoneServer}})
			}
			return runNode(c, p, untilStopped)
		},
	}
}
