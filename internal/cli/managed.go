package cli

import (
	"cmp"
	"context"
	"errors"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/services/address"
)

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
