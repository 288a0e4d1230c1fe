package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/state"
)

const defaultAPIAddress = "127.0.0.1:8080"

func vpnFlags() []cli.Flag {
	return slices.Concat(generateFlags(), nodeFlags(), config.NameFlags(), config.TunnelFlags(),
		serviceFlags(), config.APIFlags(defaultAPIAddress))
}

// runVPN is the program with no command.
func runVPN(c *cli.Context) error {
	switch {
	case c.Bool("g"):
		return generate(c)
	case c.Args().Present():
		return unknownCommand(c)
	case c.Bool("b"):
		return fmt.Errorf("-b goes with -g: run `%s -g -b` to make a token", c.App.Name)
	}
	tunnel, err := config.ReadTunnel(c)
	if err != nil {
		return err
	}
	p := plan{
		role: state.RoleVPN, tunnel: tunnel.Options(),
		options: []node.Option{config.ReadName(c), node.WithOffload(tunnel.Offload)},
	}
	if p.services, err = readServices(c); err != nil {
		return err
	}
	if p.api, err = config.ReadAPI(c); err != nil {
		return err
	}
	return runNode(c, p, untilStopped)
}

// untilStopped is the work of a command that only keeps its node running.
func untilStopped(ctx context.Context, d *daemon) error {
	if d.tunnel != nil && d.tunnel.Interface() != "" {
		d.log.Info("tunnel up", zap.String("interface", d.tunnel.Interface()), zap.Stringers("addresses", d.tunnel.Addresses()))
	}
	<-ctx.Done()
	d.log.Info("stopping")
	return nil
}
