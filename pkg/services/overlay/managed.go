package overlay

import (
	"context"
	"net"
	"sync"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// FollowPolicy calls apply with the settings of a managed network's policy: before
// it returns, and then whenever they may have changed. In an open network it never does.
func FollowPolicy(n *node.Node, apply func(policy.Settings)) (stop func()) {
	if !n.Network().Managed() {
		return func() {}
	}
	changed, unwatch := n.Trust().Watch()
	apply(n.Trust().Policy().Settings)
	return wake.Go(context.Background(), func(ctx context.Context) {
		defer unwatch()
		for wake.Wait(ctx, changed) {
			apply(n.Trust().Policy().Settings)
		}
	})
}

// UntilRefused returns a context that ends when the node's invite is refused,
// with the reason as its cause, or else at stop, with net.ErrClosed. The node
// gives its reason only once, so it can have only one such context.
func UntilRefused(n *node.Node) (life context.Context, stop func()) {
	life, end := context.WithCancelCause(context.Background())
	var watcher sync.WaitGroup
	watcher.Go(func() {
		select {
		case reason := <-n.Trust().Rejected():
			end(reason)
		case <-life.Done():
		}
	})
	return life, func() { end(net.ErrClosed); watcher.Wait() }
}
