package node

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/trust/sso"
)

// A workload that is no member signs in again after firstLoginRetry, doubling up to lastLoginRetry.
const firstLoginRetry, lastLoginRetry = 3 * time.Second, time.Minute

// WithWorkload has the node sign in to a managed network with its job's or pod's own tokens, and renew that.
func WithWorkload(w sso.Workload) Option { return set(func(c *Config) { c.Workload = w }) }

// Login asks for a membership with an ID token that is bound to this node, as sso.Binding says.
func (n *Node) Login(token string) error {
	err := n.guard.Login(token)
	if err == nil && len(n.Connected()) == 0 {
		n.reach.SeekAfresh()
	}
	return err
}

func (n *Node) keepSignedIn(ctx context.Context) {
	for retry, failing := firstLoginRetry, false; ctx.Err() == nil; {
		token, err := n.config.Workload.Token(ctx, sso.Binding(n.Network().ID(), n.ID()))
		if err == nil {
			err = n.Login(token)
		}
		if err != nil && !failing && ctx.Err() == nil {
			n.config.Logger.Warn("cannot sign in, and will try again", zap.Error(err))
		}
		failing = err != nil
		wake.Sleep(ctx, retry)
		if lease := time.Duration(n.guard.Terms(n.ID()).Lease) * time.Millisecond; lease == 0 || failing {
			retry = min(2*retry, lastLoginRetry)
		} else {
			wake.Sleep(ctx, lease/3-retry)
			retry = firstLoginRetry
		}
	}
}
