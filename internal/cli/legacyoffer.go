package cli

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
)

// rewatch is the pause before a daemon that has gone away is asked again.
const rewatch = time.Second

var errCrowded = errors.New("the daemon has several offers of one kind")

// withOffer is withDaemon for a command that offers a service or a file. Under
// EdgeVPN 0.35 each was a node, and so it is here where that matters: if it has
// a cached key of its own, which owns the name, or if there are 0.35 peers,
// which cannot choose among a node's offers.
func withOffer(c *cli.Context, kind services.Kind, work func(context.Context, *daemon) error) error {
	if !hasToken(c) {
		return withDaemon(c, work)
	} else if folder := config.KeyCache(c); folder != "" && state.CachedKeyIdle(folder) {
		return ownNode(c, work)
	}
	err := withDaemon(c, func(ctx context.Context, d *daemon) error {
		if d.own != nil {
			return work(ctx, d)
		}
		ctx, leave := context.WithCancelCause(ctx)
		var watcher sync.WaitGroup
		defer watcher.Wait()
		defer leave(nil)
		watcher.Go(func() {
			for d.awaitCrowding(ctx, kind) != nil {
				if !wake.Sleep(ctx, rewatch) {
					return
				}
			}
			d.log.Info("peers on EdgeVPN 0.35 cannot choose among the daemon's offers, so this one gets a node of its own")
			leave(errCrowded)
		})
		if err := work(ctx, d); !errors.Is(context.Cause(ctx), errCrowded) {
			return err
		}
		return errCrowded
	})
	if errors.Is(err, errCrowded) {
		return ownNode(c, work)
	}
	return err
}

// awaitCrowding returns nil once the daemon has 0.35 peers and several offers of a kind.
func (d *daemon) awaitCrowding(ctx context.Context, kind services.Kind) error {
	changes, err := d.client.Watch(ctx, string(kind), protocol.HealthcheckBucket) // only 0.35's heartbeats are entries
	if err != nil {
		return err
	}
	defer changes.Close()
	for err == nil {
		status, _ := d.client.Status(ctx) // if the daemon has gone, the watch says so
		if status.Rollout != nil && len(status.Rollout.Peers) > 0 {
			offers, _ := d.mesh.List(ctx, kind)
			if len(slices.DeleteFunc(offers, func(e services.Entry) bool { return !e.Own })) > 1 {
				return nil
			}
		}
		_, err = changes.Next()
	}
	return err
}
