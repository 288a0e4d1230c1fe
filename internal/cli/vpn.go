package cli

import (
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/state"
)

const defaultAPIAddress = "127.0.0.1:8080"

func vpnFlags() []cli.Flag {
	return slices.Concat(nodeFlags(), config.NameFlags(), config.TunnelFlags(), serviceFlags(), config.APIFlags(defaultAPIAddress))
}

func readVPN(c *cli.Context) (s daemonSettings, err error) {
	tunnel, err := config.ReadTunnel(c)
	if err != nil {
		return s, err
	}
	router, err := config.ReadRouter(c)
	if err != nil {
		return s, err
	}
	s.plan = plan{
		role: state.RoleVPN, tunnel: append(tunnel.Options(), router),
		options: []node.Option{config.ReadName(c), node.WithOffload(tunnel.Offload), node.WithMark(!c.Bool("userspace"))},
	}
	if c.Bool("userspace") {
		s.plan.stackMTU = tunnel.MTU
	}
	if s.setups, err = readSetups(c, replaceables()); err != nil {
		return s, err
	}
	if s.plan.services, err = readServices(c, s.setups); err != nil {
		return s, err
	}
	if s.plan.api, err = config.ReadAPI(c); err != nil {
		return s, err
	}
	s.node, err = config.ReadNode(c)
	return s, err
}

// runVPN is the program with no command.
func runVPN(c *cli.Context, args []string) error {
	switch {
	case c.Bool("g"):
		return generate(c)
	case c.Args().Present():
		return unknownCommand(c)
	case c.Bool("b") && !hasToken(c): // with one it does nothing, as in 0.35
		return fmt.Errorf("-b goes with -g: run `%s -g -b` to make a token", c.App.Name)
	}
	blockEarly(c)
	return runDaemon(c, &commandLine{args: args, read: readVPN})
}
