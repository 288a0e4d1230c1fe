package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/services/address"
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

// follower is a goroutine that stops with the daemon.
type follower struct {
	stop context.CancelFunc
	done chan struct{}
}

func (f follower) Close() error {
	f.stop()
	<-f.done
	return nil
}

// followPolicy keeps the subnet and DNS as the network's policy sets them.
func (d *daemon) followPolicy(held *address.Service) {
	if !d.node.Network().Managed() {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	f := follower{stop, make(chan struct{})}
	d.own(f)
	go func() {
		defer close(f.done)
		changed, stopWatching := d.node.Trust().Watch()
		defer stopWatching()
		for {
			settings := d.node.Trust().Policy().Settings
			if resolver := d.resolver.Load(); resolver != nil {
				resolver.SetUpstreams(settings.Upstreams)
			}
			if err := errors.Join(held.SetSubnet(settings.Subnet), d.names.SetSuffixes(settings.Suffixes)); err != nil {
				d.log.Warn("cannot follow the policy's settings", zap.Error(err))
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
		}
	}()
}

// untilRejected runs work, and ends it with the reason if the node's invite is refused.
func (d *daemon) untilRejected(ctx context.Context, work func(context.Context, *daemon) error) error {
	ctx, cancel := context.WithCancel(ctx)
	rejected := make(chan error)
	go func() {
		defer close(rejected)
		select {
		case err := <-d.node.Trust().Rejected():
			cancel()
			rejected <- err
		case <-ctx.Done():
		}
	}()
	err := work(ctx, d)
	cancel()
	return cmp.Or(<-rejected, err)
}
