package cli

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
)

func healthCommand() *cli.Command {
	return &cli.Command{
		Name: "health", Usage: "succeed if the daemon runs, is admitted, has its address and can store its ledger",
		UsageText: "sudo edgevpn health --live || sudo systemctl restart edgevpn",
		Flags:     clientFlags(&cli.BoolFlag{Name: "live", Usage: "fail only for what a restart would cure"}),
		Action: viaDaemon(0, 0, func(c *cli.Context, daemon *client.Client, _ []string) error {
			ctx, cancel := context.WithTimeout(c.Context, statusTimeout)
			defer cancel()
			check := daemon.Ready
			if c.Bool("live") {
				check = daemon.Live
			}
			if err := check(ctx); err != nil {
				return err
			}
			_, err := fmt.Fprintln(c.App.Writer, "ok")
			return err
		}),
	}
}
