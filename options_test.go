package edgevpn

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/vpn"
)

// These settings take too long to show in a running node.
func TestTimesReachTheNodeAndTheTunnel(t *testing.T) {
	heartbeat := Compat035{Heartbeat: 30 * time.Second}
	for want, c := range map[string]Config{
		"enforce, lease 0s, search 0s, timeout 15s.": {},
		"lease 2m0s,":   {Compat035: heartbeat},
		"lease 45s,":    {Compat035: heartbeat, Ledger: Ledger{Lease: 45 * time.Second}},
		"search 1m30s,": {Network: Network{SearchInterval: 90 * time.Second}},
		"timeout 3s.":   {Tunnel: Tunnel{Timeout: 3 * time.Second}},
	} {
		c = c.WithDefaults()
		n, tunnel := applied[node.Config](t, c.nodeOptions()), applied[vpn.Config](t, c.Tunnel.options())
		if got := fmt.Sprintf("%v, lease %v, search %v, timeout %v.", n.Ownership, n.Lease, n.SearchInterval, tunnel.Timeout); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func applied[C any, Option ~func(*C) error](t *testing.T, options []Option) (c C) {
	t.Helper()
	for _, option := range options {
		if err := option(&c); err != nil {
			t.Fatal(err)
		}
	}
	return c
}
