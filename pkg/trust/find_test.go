package trust

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// ledgerNames is what members hold and publish.
type ledgerNames struct {
	claims    map[peer.ID]*types.Claims
	hosts     map[string]peer.ID
	published map[string][2]peer.ID // the publisher, and the member that it leads to
}

func newLedgerNames() *ledgerNames {
	return &ledgerNames{map[peer.ID]*types.Claims{}, map[string]peer.ID{}, map[string][2]peer.ID{}}
}

func (n *ledgerNames) hold(id peer.ID, name, label, address string) {
	n.hosts[label] = id
	n.claims[id] = &types.Claims{ID: types.PeerID(id), Names: []string{name}, Labels: []string{label}, Addresses: []netip.Addr{netip.MustParseAddr(address)}}
}

func (n *ledgerNames) publish(by peer.ID, name string, leadsTo peer.ID) {
	n.published[name], n.claims[by].Labels = [2]peer.ID{by, leadsTo}, append(n.claims[by].Labels, name)
}

func (n *ledgerNames) BareName(name string) string { return name }
func (n *ledgerNames) FindHost(name string) (peer.ID, bool) {
	return n.hosts[name], n.hosts[name] != ""
}

func (n *ledgerNames) FindPublished(name string) (peer.ID, []netip.Addr) {
	if target := n.claims[n.published[name][1]]; target != nil {
		return n.published[name][0], target.Addresses
	}
	return n.published[name][0], nil
}

func (n *ledgerNames) finder(d *Directory) *Finder {
	f := &Finder{Directory: d, DNS: n}
	for _, c := range n.claims {
		f.Claims = append(f.Claims, *c)
	}
	return f
}

// outcome is the member that Find returns, or the kind of its error.
func outcome(f *Finder, word string, to Purpose) peer.ID {
	l, err := f.Find(word, to)
	if _, ok := errors.AsType[*UnconfirmedError](err); ok {
		return asks
	} else if _, ok := errors.AsType[AmbiguousError](err); ok {
		return several
	} else if errors.Is(err, ErrNoSuchName) {
		return nobody
	} else if err != nil {
		return refused
	}
	return l.ID
}

const asks, several, nobody, refused peer.ID = "asks", "several", "nobody", "refused"

// wantOutcomes takes them in the order ToGrant, ToRemove, ToInspect.
func wantOutcomes(t *testing.T, f *Finder, words map[string][3]peer.ID) {
	t.Helper()
	for word, want := range words {
		for to := ToGrant; to <= ToInspect; to++ {
			if outcome(f, word, to) != want[to] {
				l, err := f.Find(word, to)
				t.Errorf("%q for purpose %d gives %s, %v; want %.8q %s", word, to, l.ID, err, string(want[to]), want[to])
			}
		}
	}
}

func always(id peer.ID) [3]peer.ID { return [3]peer.ID{id, id, id} }

func TestEveryFormOfAMemberIsFound(t *testing.T) {
	o, held := newOffice(t), newLedgerNames()
	db, first, second, laptop := o.join("db"), o.join("runner"), o.join("runner"), o.join("My Laptop")
	o.pin(db, "db")
	suffixed, id := "runner"+protocol.LabelSuffix(second), db.String()
	held.hold(db, "db", "db", "10.1.0.2")
	held.hold(first, "runner", "runner", "10.1.0.3")
	held.hold(second, "runner", suffixed, "fd00::4")
	held.hold(laptop, "My Laptop", "my-laptop", "10.1.0.5")
	held.publish(db, "docs", db)
	held.publish(db, "printer", "")

	both := map[string][3]peer.ID{
		id: always(db), id[:18]: always(db), strings.ToLower(id[:18]): always(db), id[:18] + "…": always(db), "…" + id[len(id)-6:]: always(db),
		"db": always(db), "db." + protocol.ConfirmedDomain: always(db),
		" DB.edgevpn.internal. ": always(db), //nolint:gocritic // pasted with its spaces
		"10.1.0.2":               always(db), "::ffff:10.1.0.2": always(db), "[fd00::4]": always(second),
		"12D3KooW": always(several), "12D3KooW0": always(nobody), "10.1.0.9": always(nobody), "": always(nobody), "…": always(nobody), "d": always(nobody),
	}
	managed, open := held.finder(o.directory()), held.finder(nil)
	wantOutcomes(t, managed, both)
	wantOutcomes(t, open, both)
	wantOutcomes(t, managed, map[string][3]peer.ID{
		"runner": {several, several, first}, suffixed: {asks, second, second}, suffixed + ".edgevpn.internal": {asks, second, second},
		"my laptop": {asks, laptop, laptop}, "my-laptop": {asks, laptop, laptop},
		"docs": {asks, asks, db}, "printer": {asks, asks, nobody},
	})
	wantOutcomes(t, open, map[string][3]peer.ID{
		"runner": {first, several, first}, suffixed: always(second), "my laptop": {refused, laptop, laptop}, "my-laptop": always(laptop),
		"docs": {db, asks, db},
	})

	_, err := managed.Find("runner", ToRemove)
	for _, want := range []string{first.String(), "10.1.0.3", second.String()} {
		if !strings.Contains(err.Error(), want) {
			t.Errorf("%v lacks %s", err, want)
		}
	}
	o.revoke(second)
	if l, err := held.finder(o.directory()).Find(suffixed, ToRemove); err != nil || l.ID != second || l.Membership != Revoked {
		t.Errorf("the same label again gives %v, %v", l, err)
	}
}

func TestAMemberCannotSteerACommandToAnother(t *testing.T) {
	o := newOffice(t)
	victim, rogue := o.join("runner"), o.join("rogue")
	id, suffixed := victim.String(), "runner"+protocol.LabelSuffix(victim)
	base36 := must(peer.ToCid(victim).StringOfBase('k'))
	for name, want := range map[string][3]peer.ID{
		"runner":                  {several, several, rogue},
		"runner.edgevpn.internal": {several, several, rogue},
		suffixed:                  {asks, several, rogue},
		"10.1.0.2":                {victim, several, victim},
		id[:18]:                   {victim, several, victim},
		"…" + id[len(id)-6:]:      {victim, several, victim},
		base36:                    {victim, several, victim},
		id:                        always(victim),
		"12D3KooW0":               {nobody, asks, nobody},
		"10.1.0.9":                {nobody, asks, nobody},
	} {
		held := newLedgerNames()
		held.hold(victim, "runner", "elsewhere", "10.1.0.2")
		held.hold(rogue, name, protocol.PlainLabel(name), "10.1.0.3")
		o.names[rogue] = name
		f := held.finder(o.directory())
		wantOutcomes(t, f, map[string][3]peer.ID{name: want})
		// Nor does anything that a list shows for it remove another.
		for _, shown := range []string{must(f.Find(rogue.String(), ToInspect)).Name, protocol.PlainLabel(name)} {
			if outcome(f, shown, ToRemove) == victim {
				t.Errorf("under the name %q it is shown as %q, which removes the other", name, shown)
			}
		}
	}

	o.names[rogue] = "rogue"
	o.pin(victim, "db")
	held := newLedgerNames()
	held.hold(victim, "runner", "elsewhere", "10.1.0.2")
	held.hold(rogue, "rogue", "rogue", "10.1.0.3")
	held.publish(rogue, "bait", victim)
	held.publish(rogue, "runner", rogue)
	held.publish(rogue, "db", rogue)
	held.publish(rogue, "boss", rogue)
	wantOutcomes(t, held.finder(o.directory()), map[string][3]peer.ID{
		"bait": {several, several, victim}, "runner": {several, several, rogue}, "db": {victim, several, victim}, "boss": {several, several, o.founder},
	})
	wantOutcomes(t, held.finder(nil), map[string][3]peer.ID{"bait": {several, several, victim}})
}

func TestARenamedMemberStillAnswersToWhatStatusShows(t *testing.T) {
	o, held := newOffice(t), newLedgerNames()
	renamed := o.join("laptop")
	o.roster = o.roster.With(must(o.admin().PinOn(renamed, "www", roster.Terms{HostName: "www"})))
	held.hold(renamed, "laptop", "www", "10.1.0.2")
	wantOutcomes(t, held.finder(o.directory()), map[string][3]peer.ID{"www": always(renamed), "laptop": {asks, asks, renamed}})

	other := o.join("laptop")
	o.pin(other, "laptop")
	held.hold(other, "laptop", "laptop", "10.1.0.3")
	wantOutcomes(t, held.finder(o.directory()), map[string][3]peer.ID{"laptop": {other, several, other}})
}

func TestOnlyAnAdminsWordMakesAShortName(t *testing.T) {
	o := newOffice(t)
	db, own, granted, gone := o.join("db"), o.join("nas"), o.join("server"), o.join("old")
	o.join("db")
	o.pin(db, "db")
	o.pin(gone, "old")
	o.revoke(gone)
	o.join("old")
	o.apply("grants: {names: {wiki: " + granted.String() + "}}")
	d := &Directory{view: newView(o.roster, own, nil, nil), names: o.names} // as the member that calls itself nas sees it
	for name, want := range map[string]peer.ID{"db": db, "wiki": granted, "boss": o.founder, "nas": "", "server": "", "old": "", "nobody": ""} {
		if l, _ := d.confirmed(name); l.ID != want {
			t.Errorf("%s stands for %q, want %q", name, l.ID, want)
		}
	}
}
