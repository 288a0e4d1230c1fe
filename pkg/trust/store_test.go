package trust

import (
	"errors"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/recovery"
	"github.com/mudler/edgevpn/pkg/trust/roster"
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

func TestNamesAreKeptOnlyForKeysThatTheNodeKnows(t *testing.T) {
	o := newOffice(t)
	member, revoked := o.join("member"), o.join("revoked")
	o.revoke(revoked)
	_, voided := keyPair()
	_, forgotten := keyPair() // as a sign-in is that has made room for its account's later ones
	m := must(New(Config{Network: token.Generate(token.DefaultInterval).ManagedBy(o.roster.Root()), Key: o.key, Logger: zap.NewNop()})).managed
	m.journal.Note(o.roster.With(must(o.admin().Pin(voided, "", nil))), o.roster, o.founder, o.now.UnixMilli())
	m.view.Store(o.directory().view)
	m.names = map[peer.ID]string{member: "member", revoked: "revoked", voided: "voided", forgotten: "forgotten", protocol.DeviceID(member, nil): "phone"}
	if m.recordDepartures(); len(m.names) != 4 || m.names[forgotten] != "" {
		t.Errorf("the names are %v", m.names)
	}
}

func TestNoWitnessDatesAJoinBeforeItsInvite(t *testing.T) {
	o := newOffice(t)
	member := o.join("member")
	anybody, _ := keyPair()
	o.roster = o.roster.With(must(o.admin().Confirm()))
	o.roster = o.roster.With(must(o.roster.Network().Sign(anybody, o.roster.Admissions()[member], time.UnixMilli(0), roster.Body{Witness: true})))
	var actions []Action
	for _, e := range o.directory().Audit(new(roster.Journal), nil) {
		actions = append(actions, e.Action)
	}
	if !slices.Equal(actions[2:], []Action{ActionInvite, ActionJoin}) {
		t.Errorf("the trail is %v", actions)
	}
}
