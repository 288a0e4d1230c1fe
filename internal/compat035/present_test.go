package compat035_test

import (
	"testing"

	"github.com/mudler/edgevpn/internal/compat035"
	"github.com/mudler/edgevpn/internal/standin"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
)

func TestANodeWithNoEntrySendsHeartbeatsWhenToldTo(t *testing.T) {
	m := newMixed(t)
	n := m.native("relay", blockchain.Enforce, "", node.WithWire(compat035.New(compat035.Settings{Present: true})))
	old := m.old(standin.Config{Mode: "enforce"}, "10.1.0.2", n)
	m.wait("its heartbeat", func() bool { return old.Live(n.ID()) })
}
