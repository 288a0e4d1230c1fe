package edgevpn

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/pkg/config/token"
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

func TestOnlyAStartReadsTheLedgerThat035Left(t *testing.T) {
	c := Config{Token: token.Generate(token.DefaultInterval), Mode: Client, StateDir: t.TempDir(), Compat035: Compat035{LedgerState: t.TempDir()}}
	c.Network = Network{NoDHT: true, NoMDNS: true, NoPortMapping: true}
	if err := os.WriteFile(filepath.Join(c.Compat035.LedgerState, "index"), []byte("garbled"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := c.Validate(); err != nil {
		t.Errorf("a reload would fail: %v", err)
	}
	_, startErr := Start(t.Context(), c)
	for _, err := range []error{startErr, c.Compat035.CheckLedgerState()} {
		if err == nil || !strings.Contains(err.Error(), "cannot read --ledger-state") {
			t.Errorf("got %v, want an error that names the flag", err)
		}
	}
}
