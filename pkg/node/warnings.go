package node

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node/reach"
)

const (
	warningCheck = 2 * time.Second
	// warningPause is how long a kind of warning stays out of the log once it has been there.
	warningPause = time.Hour
)

// Warnings returns what is wrong with the node and its ledger now.
func (n *Node) Warnings() []health.Warning {
	warnings := slices.Concat(n.guard.Warnings(), n.reach.Warnings(), n.wire().Warnings())
	// The ledger notices a wrong clock too, by other means.
	skewed := slices.ContainsFunc(warnings, func(w health.Warning) bool { return w.Code == reach.WarnClockSkew })
	return append(warnings, slices.DeleteFunc(n.ledger.Warnings(), func(w health.Warning) bool {
		return skewed && w.Code == reach.WarnClockSkew
	})...)
}

// logWarnings logs each fault of membership or connectivity when it appears. Being alone is
// none, since some node has to be the first.
func (n *Node) logWarnings(ctx context.Context) {
	ticker := time.NewTicker(warningCheck)
	defer ticker.Stop()
	var before []health.Warning
	logged := map[string]time.Time{}
	for wake.Wait(ctx, ticker.C) {
		now := append(n.guard.Warnings(), n.reach.Warnings()...)
		for _, w := range now {
			lasting := slices.ContainsFunc(before, func(old health.Warning) bool { return old.Code == w.Code })
			if !lasting && w.Code != reach.WarnNoPeers && time.Since(logged[w.Code]) > warningPause {
				logged[w.Code] = time.Now()
				n.config.Logger.Warn("this node needs attention", zap.String("code", w.Code), zap.String("problem", w.Message))
			}
		}
		before = now
	}
}
