package main

import (
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/trust"
)

func networkCommand() *cli.Command {
	return &cli.Command{
		Name: "network", Usage: "make a managed network, whose admins invite, revoke and restrict members",
		UsageText: `sudo edgevpn network create > token
sudo edgevpn install --token-file token
sudo edgevpn invite`,
		Subcommands: []*cli.Command{{
			Name: "create", Usage: "make an admin key and a managed network, and print its token",
			Flags: config.StateFlags(), Action: createNetwork,
		}, {
			Name: "token", Usage: "print the managed network's token, which alone admits nobody",
			Flags: clientFlags(),
			Action: atDesk(0, 0, func(d *desk, _ []string) error {
				network, err := trust.ReadToken(d.slot)
				if err == nil {
					d.say("%s", network.Base64())
				}
				return err
			}),
		}},
	}
}

func createNetwork(c *cli.Context) error {
	if _, err := operands(c, 0, 0); err != nil {
		return err
	}
	root, err := config.ReadStateDir(c)
	if err != nil {
		return err
	}
	network, keyPath, err := trust.Create(root)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(c.App.Writer, network.Base64())
	notes := newTable(c.App.ErrWriter)
	notes.row("Start edgevpn here with this token, then let others in with `edgevpn invite`.")
	notes.row("Move " + keyPath + " somewhere safe, off this machine: it rules the network, and only `edgevpn admin` needs it.")
	return errors.Join(err, notes.flush())
}
