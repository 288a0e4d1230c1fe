package vpn

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
)

func TestPeersOpenOnlySoManySessions(t *testing.T) {
	t.Parallel()
	const limit = 4
	nodes := nodetest.Nodes(t, limit+3)
	hub := startMember(t, nodes[0], 1, func(c *Config) error { c.maxSessions = limit; return nil })
	var others []*member
	for i, n := range nodes[1:] {
		others = append(others, startMember(t, n, i+2))
		waitRoutes(t, hub, others[i])
		if i < limit {
			others[i].waitDirect(t, hub)
		}
	}
	late, last := others[limit], others[limit+1]
	ctx, cancel := context.WithCancel(t.Context())
	pinged := make(chan error)
	go func() { _, err := late.Ping(ctx, hub.node.ID()); pinged <- err }()
	hub.waitCounter(t, dropSessionLimit, 1)
	cancel()
	if err := <-pinged; !errors.Is(err, context.Canceled) || hub.sessions.Load() != limit {
		t.Fatalf("a ping past the limit ended with %v, and there are %d sessions", err, hub.sessions.Load())
	}
	if !slices.ContainsFunc(hub.Warnings(), func(w health.Warning) bool { return w.Code == "session-limit" }) {
		t.Errorf("the warnings are %v", hub.Warnings())
	}

	others[0].reaches(t, hub)
	hub.reaches(t, late)
	if _, err := hub.Ping(t.Context(), last.node.ID()); err == nil {
		t.Errorf("the host opened session number %d", hub.sessions.Load())
	}

	others[0].stop()
	hub.Evict(func(id peer.ID) bool { return id != others[0].node.ID() })
	nodetest.Wait(t, "a session to end", func() bool { return hub.sessions.Load() == limit })
	hub.reaches(t, last)
}
