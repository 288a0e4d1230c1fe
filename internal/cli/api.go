package cli

import (
	"context"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/config"
)

func apiCommand() *cli.Command {
	return &cli.Command{
		Name: "api", Usage: "serve the HTTP API and the dashboard on a TCP address",
		UsageText: `sudo edgevpn api                  # beside a daemon; then open http://127.0.0.1:8080
edgevpn api --token-file token    # with a node of its own`,
		Flags: slices.Concat(config.APICommandFlags(), config.NodeFlags()),
		Action: withOperands(0, 0, func(c *cli.Context, _ []string) error {
			endpoints, err := config.ReadAPICommand(c)
			if err != nil {
				return err
			}
			return withDaemon(c, func(ctx context.Context, d *daemon) error {
				return d.servingAPI(ctx, endpoints, func() { <-ctx.Done() })
			})
		}),
	}
}
