package cli

import (
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/recovery"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

func networkCommand() *cli.Command {
	return &cli.Command{
		Name: "network", Usage: "make a managed network, whose admins invite, revoke and restrict members",
		UsageText: `sudo edgevpn network create > token
sudo edgevpn up --token-file token
sudo edgevpn invite`,
		Subcommands: []*cli.Command{{
			Name: "create", Usage: "make a managed network, and print its token and, to standard error, its recovery secret",
			Flags: config.StateFlags(), Action: withOperands(0, 0, createNetwork),
		}, {
			Name: "token", Usage: "print the managed network's token, which alone admits nobody",
			Flags: clientFlags(),
			Action: asAdmin(0, 0, func(d *adminClient, _ []string) error {
				network, err := d.token()
				if err == nil {
					d.say("%s", network.Base64())
				}
				return err
			}),
		}, {
			Name: "rotate", Usage: "move every member to a new token, and withdraw the open invites",
			Flags: adminFlags(), Action: asAdmin(0, 0, rotateToken),
		}, {
			Name: "convert", Usage: "make this open network a managed one, and print its admin key and, to standard error, its recovery secret",
			Flags: clientFlags(
				&cli.BoolFlag{Name: "yes", Usage: "admit the listed members without asking"},
				&cli.StringSliceFlag{Name: "drop", Usage: "leave `MEMBER` out"},
			),
			Action: withOperands(0, 0, convertNetwork),
		}, {
			Name: "confirm", ArgsUsage: "KEY", Usage: "have this node obey the admin key that `network convert` printed",
			Flags: clientFlags(), Action: withOperands(1, 1, confirmAdmin),
		}, {
			Name: "recovery", Usage: "print a recovery secret, once, for a network that was made without one",
			Flags: adminFlags(), Action: asAdmin(0, 0, gainRecovery),
		}},
	}
}

func createNetwork(c *cli.Context, _ []string) error {
	root, err := config.ReadStateDir(c)
	if err != nil {
		return err
	}
	secret := recovery.New()
	network, keyPath, err := trust.Create(root, secret)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(c.App.Writer, network.Base64())
	notes := newTable(c.App.ErrWriter)
	notes.row("Start edgevpn here with this token, then let others in with `edgevpn invite`.")
	adviseOnKeys(notes, keyPath, secret)
	return errors.Join(err, notes.flush())
}

func adviseOnKeys(notes *table, keyPath string, secret recovery.Secret) {
	notes.row("Move " + keyPath + " somewhere safe, off this machine: it rules the network, and only `edgevpn admin` needs it.")
	notes.row("Recovery secret: " + secret.Text())
	notes.row(recoveryAdvice)
}

const recoveryAdvice = "The recovery secret is shown only now. Keep it on paper or in a password manager, and on no member: " +
	"with it, `edgevpn admin recover` replaces a stolen or lost first admin key."

func gainRecovery(d *adminClient, _ []string) error {
	secret := recovery.New()
	admin, err := d.firstAdmin(errors.New("this needs the network's first admin key"))
	if d.Roster().Recovery() != "" {
		return roster.ErrHasRecovery
	} else if err != nil {
		return err
	}
	s, err := admin.Bind(secret.Key().GetPublic())
	if err != nil {
		return err
	}
	// There is no second chance, so nothing is bound that could not be shown.
	if _, err := fmt.Fprintln(d.cli.App.Writer, secret.Text()); err != nil {
		return err
	}
	if err := d.daemon.Submit(d.cli.Context, s.Text()); err != nil {
		return fmt.Errorf("%w; keep that secret until this command has printed another", err)
	}
	_, err = fmt.Fprintln(d.cli.App.ErrWriter, recoveryAdvice)
	return err
}
