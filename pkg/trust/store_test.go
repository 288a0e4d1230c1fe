package trust

import (
	"errors"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/trust/recovery"
)

type noLinks struct{}

func (noLinks) Links() []link.Info { return nil }
func (noLinks) Readmit()           {}

func TestARosterThatCouldNotBeStoredIsStoredLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		root := t.TempDir()
		network, _, err := Create(root, recovery.New())
		dir := must(state.Open(root, must(network, err).ID(), state.RoleVPN))
		g := must(New(Config{Network: network, Key: dir.Identity(), State: dir, Logger: zap.NewNop()}))
		c := blockchain.Config{Key: dir.Identity(), Network: network.ID(), Policies: blockchain.Registry{}}
		g.Govern(&c)
		ledger := must(blockchain.Open(c))
		defer func() { must(0, errors.Join(g.Close(), ledger.Close(), dir.Close())) }()
		warns := func() bool {
			return slices.ContainsFunc(g.Warnings(), func(w health.Warning) bool { return w.Code == "roster-unsaved" })
		}

		must(0, os.Mkdir(dir.Path(rosterFile), 0o700)) // which no file can replace
		g.Start(ledger, noLinks{})
		if time.Sleep(upkeepInterval / 2); !warns() {
			t.Fatal("there is no warning")
		}
		must(0, os.Remove(dir.Path(rosterFile)))
		time.Sleep(upkeepInterval)
		if stored, _, err := state.Load[Snapshot](dir, rosterFile, storeVersion); len(stored.Statements) == 0 || warns() {
			t.Errorf("%d statements are stored (%v), and the warnings are %v", len(stored.Statements), err, g.Warnings())
		}
	})
}
