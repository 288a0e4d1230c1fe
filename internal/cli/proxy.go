package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/services/egress"
	"github.com/mudler/edgevpn/pkg/services/forward"
)

func proxyCommand() *cli.Command {
	return &cli.Command{
		Name:      "proxy",
		Usage:     "serve an HTTP and SOCKS5 proxy that leaves through a member with --egress",
		UsageText: "edgevpn proxy --token-file token --exit office\ncurl --proxy socks5h://127.0.0.1:8080 https://example.com",
		Flags: slices.Concat([]cli.Flag{
			&cli.StringFlag{Name: "listen", EnvVars: []string{"PROXYLISTEN"}, Value: "127.0.0.1:8080", Usage: "the `HOST:PORT` to listen on"},
			&cli.StringSliceFlag{
				Name: "exit", EnvVars: []string{"EDGEVPNPROXYEXIT"},
				Usage: "use only this `MEMBER`; repeat it for fallbacks, in order (default: any exit; in a managed network, any that the policy names)",
			},
			&cli.StringFlag{Name: "password", EnvVars: []string{"EDGEVPNPROXYPASSWORD"}, Usage: "serve only the clients that give this `SECRET`"},
			// Leases decide which exits are alive, so there are no timers to set.
			config.InertFlag("interval", "PROXYINTERVAL"),
			config.InertFlag("dead-interval", "PROXYDEADINTERVAL"),
		}, config.APIFlags("127.0.0.1:8081"), config.NodeFlags()),
		Action: withOperands(0, 0, runProxy),
	}
}

func runProxy(c *cli.Context, _ []string) error {
	var exits []string
	for _, exit := range c.StringSlice("exit") {
		if exit = strings.TrimSpace(exit); exit != "" {
			exits = append(exits, exit)
		}
	}
	endpoints, err := config.ReadAPI(c)
	if err != nil {
		return err
	}
	password := egress.Password(strings.TrimSpace(c.String("password")))
	if err := password.Check("--password"); err != nil {
		return err
	}
	address, err := forward.ParseAddress(c.String("listen"))
	if err != nil {
		return err
	}
	l, err := forward.ListenTCP(address)
	if err != nil {
		return err
	}
	defer l.Close()
	return withDaemon(c, func(ctx context.Context, d *daemon) error {
		return d.servingAPI(ctx, endpoints, func() {
			logListening(d.log, l.Addr(), password == "")
			egress.ProxyWithPassword(ctx, l, password, egress.ThroughExits(d.mesh, exits, d.log), d.log)
		})
	})
}
