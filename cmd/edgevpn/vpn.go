package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/systemd"
	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/state"
)

const defaultAPIAddress = "127.0.0.1:8080"

func vpnFlags() []cli.Flag {
	return slices.Concat(nodeFlags(), config.NameFlags(), config.TunnelFlags(), serviceFlags(), config.APIFlags(defaultAPIAddress))
}

// vpnSettings are vpnFlags, read and checked.
type vpnSettings struct {
	node   config.Node
	plan   plan
	setups []setup
}

func readVPN(c *cli.Context) (s vpnSettings, err error) {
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
	if s.setups, err = readSetups(c); err != nil {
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
func runVPN(c *cli.Context, line *commandLine) error {
	switch {
	case c.Bool("g"):
		return generate(c)
	case c.Args().Present():
		return unknownCommand(c)
	case c.Bool("b") && !hasToken(c): // with one it does nothing, as in 0.35
		return fmt.Errorf("-b goes with -g: run `%s -g -b` to make a token", c.App.Name)
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	c, err := line.reread(c)
	if err != nil {
		return err
	}
	settings, err := readVPN(c)
	if err != nil {
		return err
	}
	return runNodeWith(c, settings.node, settings.plan, func(ctx context.Context, d *daemon) error {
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
