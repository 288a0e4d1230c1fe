package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/config"
)

// runVPN is the program with no command.
func runVPN(c *cli.Context) error {
	switch {
	case c.Bool("g"):
		return generate(c)
	case c.Args().Present():
		return unknownCommand(c)
	case c.Bool("b") && !hasToken(c): // with one it does nothing, as in 0.35
		return fmt.Errorf("-b goes with -g: run `%s -g -b` to make a token", c.App.Name)
	}
	blockEarly(c)
	return runDaemon(c, config.VPNFlags, config.ReadVPN)
}

func startCommand() *cli.Command {
	return &cli.Command{
		Name: "start", Usage: "join with no interface and no root, as a relay and a meeting point",
		UsageText: "edgevpn start --token-file token --port 4001",
		Flags:     append(config.RelayFlags(), config.EnvFileFlags()...),
		Action: withOperands(0, 0, func(c *cli.Context, _ []string) error {
			return runDaemon(c, config.RelayFlags, config.ReadRelay)
		}),
	}
}

// runDaemon keeps a node running until it is stopped, and reloads it on SIGHUP.
func runDaemon(c *cli.Context, flags func() []cli.Flag, read func(*cli.Context) (edgevpn.Config, error)) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	source := config.NewSource(c, func() []cli.Flag { return config.WithLegacyFlags(flags()) })
	c, others, err := source.Read()
	if err != nil {
		return err
	}
	for name, value := range others { // libraries read these, once, from the environment
		_ = os.Setenv(name, value) // which fails only for what the file's reader refuses
	}
	settings, err := read(c)
	if err := cmp.Or(err, checkKeepBlock(c)); err != nil {
		return err
	}
	reread := func() (edgevpn.Config, error) {
		c, _, err := source.Read()
		if err != nil {
			return edgevpn.Config{}, err
		}
		return read(c)
	}
	unreadable := keepBlock(c, &settings)
	return runNode(c, settings, func(ctx context.Context, d *daemon) error {
		if unreadable != nil {
			d.log.Warn("the record of what to block is unreadable, and starts anew", zap.Error(unreadable))
		}
		defer wake.Go(ctx, func(ctx context.Context) {
			for wake.Wait(ctx, hangups) {
				_ = d.own.Reload(reread) // the daemon logs a failure, and warns of it
			}
		})()
		platform.Supervise(ctx, d.log, d.client.Live)
		d.log.Info("stopping")
		return nil
	})
}
