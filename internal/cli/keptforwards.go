package cli

import (
	"cmp"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/node/state"
)

func serviceListCommand() *cli.Command {
	return &cli.Command{
		Name: "service-list", Usage: "list the forwarded ports that the daemon keeps",
		UsageText: "sudo edgevpn service-list",
		Flags:     clientFlags(jsonFlag()), Action: viaDaemon(0, 0, listForwards),
	}
}

func serviceRemoveCommand() *cli.Command {
	return &cli.Command{
		Name: "service-remove", ArgsUsage: "NAME [HOST:PORT]", Usage: "end a forwarded port that the daemon keeps",
		UsageText: `sudo edgevpn service-remove ssh
sudo edgevpn service-remove ssh 2222    # if several have the name`,
		Flags: clientFlags(),
		Action: viaDaemon(1, 2, func(c *cli.Context, daemon *client.Client, args []string) error {
			return daemon.RemoveForward(c.Context, args[0], c.Args().Get(1))
		}),
	}
}

// keepForward hands one end of a forwarded port to the daemon.
func keepForward(c *cli.Context, f types.Forward) error {
	d, err := findDaemon(c, state.RoleVPN, state.RoleNode)
	if err != nil {
		return fmt.Errorf("--keep needs a daemon, and %w", err)
	}
	kept, err := d.client.AddForward(c.Context, f)
	if err != nil {
		return err
	}
	what := "offers %s as service %s"
	if f.Kind == types.ForwardConnect {
		what = "passes %s on to service %s"
	}
	t := newTable(c.App.Writer)
	t.row(fmt.Sprintf("The daemon "+what+", until `edgevpn service-remove %[2]s`.", kept.Address, kept.Name))
	if f.Kind == types.ForwardConnect && !isLoopback(kept.Address) {
		t.row("It is " + openToAll + ".")
	}
	if kept.Problem != "" {
		t.row("For now, " + kept.Problem + ".")
	}
	return t.flush()
}

func listForwards(c *cli.Context, daemon *client.Client, _ []string) error {
	all, err := daemon.Forwards(c.Context)
	if err != nil {
		return err
	}
	return show(c, all, func(t *table, all []types.ForwardStatus) {
		t.row("NAME", "KIND", "ADDRESS", "PROTOCOL", "STATE")
		for _, f := range all {
			carrier := "tcp"
			if f.UDP {
				carrier = "udp"
			}
			t.row(f.Name, string(f.Kind), f.Address, carrier, cmp.Or(f.Problem, "running"))
		}
	})
}
