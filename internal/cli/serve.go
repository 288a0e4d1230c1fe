package cli

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/platform/systemd"
	"github.com/mudler/edgevpn/pkg/config"
)

// daemonSettings are the flags of the VPN or of `edgevpn start`, read and checked.
type daemonSettings struct {
	node   config.Node
	plan   plan
	setups []setup
}

// runDaemon keeps a node running until it is stopped, and reloads it on SIGHUP.
func runDaemon(c *cli.Context, line *commandLine) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	c, err := line.reread(c)
	if err != nil {
		return err
	}
	settings, err := line.read(c)
	if err != nil {
		return err
	}
	return runNode(c, settings.node, settings.plan, func(ctx context.Context, d *daemon) error {
		var reloads sync.WaitGroup
		defer reloads.Wait()
		reloads.Go(func() {
			d.reloader.follow(ctx, hangups, func() ([]string, error) { return d.reloader.reload(c, settings, line) })
		})
		return untilStopped(ctx, d)
	})
}

// untilStopped is the work of a command that only keeps its node running.
func untilStopped(ctx context.Context, d *daemon) error {
	if d.tunnel != nil && d.tunnel.Interface() != "" {
		d.log.Info("tunnel up", zap.String("interface", d.tunnel.Interface()), zap.Stringers("addresses", d.tunnel.Addresses()))
	} else if d.stack != nil {
		d.log.Info("tunnel up in userspace", zap.Stringers("addresses", d.tunnel.Addresses()))
	}
	systemd.Supervise(ctx, d.log, d.client.Live)
	d.log.Info("stopping")
	return nil
}
