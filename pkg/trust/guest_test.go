package trust

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

func TestAGuestStaysAGuest(t *testing.T) {
	o := newOffice(t)
	network := o.roster.Network()
	join := func(tags ...string) (*roster.Statement, peer.ID, func(*roster.Statement) *roster.Statement) {
		secret, invited := keyPair()
		key, id := keyPair()
		invite := must(o.admin().Invite(invited, tags, o.now.Add(time.Hour), 1))
		return must(network.Join(invite, secret, key, "")), id, func(join *roster.Statement) *roster.Statement {
			return must(network.Sign(key, join, o.now, roster.Body{Witness: true}))
		}
	}
	guestJoin, guest, witnessAsGuest := join(protocol.GuestTag)
	o.roster = o.roster.With(must(o.roster.Witness(o.key, guestJoin, o.now)))
	if o.roster.Needs() != protocol.FormatTeams {
		t.Error("the first release would take the guest for a member")
	}

	newcomerJoin, newcomer, _ := join()
	if _, admitted := o.roster.With(witnessAsGuest(newcomerJoin)).Member(newcomer); admitted {
		t.Error("a guest has admitted a newcomer")
	}

	pin := must(o.admin().Pin(guest, "partner", []string{"staff"}))
	if m, _ := o.roster.With(pin).Member(guest); !m.IsGuest() || pin.Needs != protocol.FormatTeams {
		t.Errorf("new tags have made a member of the guest: %s", pin.Text())
	}

	heldJoin, held, _ := join(protocol.GuestTag)
	o.roster = o.roster.HeardUntil(o.now.Add(2 * time.Hour).UnixMilli()).With(must(network.Sign(o.key, heldJoin, o.now, roster.Body{Witness: true})))
	if _, known := o.roster.Known(held); known || !o.directory().Terms(held).IsGuest() {
		t.Fatal("a late use of a guest's invite is not held")
	}
	if pin := must(o.admin().Pin(held, "partner", []string{"partner"})); !pin.Pin.IsGuest() {
		t.Errorf("new tags have made a member of a held guest: %s", pin.Text())
	}
}

func TestAGuestsInviteHoldsNoToken(t *testing.T) {
	o := newOffice(t)
	_, recovery := keyPair()
	whole := token.Generate(token.DefaultInterval).WithRecovery(recovery)
	whole.Admin = o.roster.Root().String()
	invite, _, err := NewInvite(o.admin(), whole, InviteTerms{Tags: []string{protocol.GuestTag}, Expires: o.now.Add(time.Hour), Uses: 1})
	read := must(token.Parse([]byte(must(invite, err).Base64())))
	if !read.Guest || read.ID() != whole.ID() || read.Root() != whole.Root() || read.Recovery() != recovery {
		t.Errorf("the invite is not for this network:\n%s", read.YAML())
	}
	for _, secret := range []string{whole.OTP.Crypto.Key, whole.OTP.DHT.Key, whole.RoomName[:20], whole.Rendezvous, whole.MDNS} {
		if strings.Contains(read.YAML(), secret) {
			t.Errorf("the invite holds a secret of the token:\n%s", read.YAML())
		}
	}
}

func TestAGuestsRelays(t *testing.T) {
	o := newOffice(t)
	web, near, far, hidden := o.join("web"), o.join("near"), o.join("far"), o.join("hidden")
	_, guest := keyPair()
	o.roster = o.roster.With(must(o.admin().PinOn(guest, "", roster.Terms{Tags: []string{protocol.GuestTag}, Relays: []peer.ID{o.founder}})))
	o.roster = o.roster.With(must(o.admin().Apply(o.founder, "rules: [{from: "+guest.String()+", to: "+web.String()+"}]", nil)))
	v, public := o.directory().view, presence{live: true, relay: true}
	for name, c := range map[string]struct {
		presences map[peer.ID]presence
		relays    []peer.ID
	}{
		"a member that is reached directly": {map[peer.ID]presence{o.founder: public, near: public, web: {live: true, relay: true, via: []peer.ID{near}}}, nil},
		"one that has not chosen yet":       {map[peer.ID]presence{o.founder: public, near: public, far: public, web: {live: true, via: []peer.ID{near, far}}}, nil},
		"one behind another relay":          {map[peer.ID]presence{o.founder: public, far: public, web: {live: true, via: []peer.ID{far}}}, []peer.ID{far}},
		"the relay is gone":                 {map[peer.ID]presence{near: public, hidden: {live: true}}, []peer.ID{near}},
		"and a known member will do":        {map[peer.ID]presence{near: public, far: public, web: public}, nil},
	} {
		known := v.acquaint(guest, c.presences, true)
		for _, id := range append(c.relays, o.founder) {
			if talks, has := known[id]; !has || talks {
				t.Errorf("%s: %s is no relay", name, o.names[id])
			}
		}
		if !known[web] || len(known) != 2+len(c.relays) {
			t.Errorf("%s: the guest knows %v", name, known)
		}
	}
}

func TestOnlyANamedRelayVouchesForASignIn(t *testing.T) {
	o := newOffice(t)
	whole := token.Generate(token.DefaultInterval).ManagedBy(o.roster.Root())
	whole.KeptID = o.roster.Network().ID.String()
	invite, _, err := NewInvite(o.admin(), whole, InviteTerms{
		Tags: []string{"partner", protocol.GuestTag}, Member: roster.Terms{Relays: []peer.ID{o.founder}}, Expires: o.now.Add(time.Hour), Uses: 1,
	})
	key, self := keyPair()
	g := must(New(Config{Network: must(invite, err), Key: key, Logger: zap.NewNop()})).guest
	otherKey, other := keyPair()
	o.pin(other, "")
	o.roster = o.roster.With(must(o.roster.Witness(o.key, g.join, o.now)), must(o.admin().Apply(o.founder, `
login: [{issuer: "https://sso.example", client: c, admit: [{domains: example.com, tags: staff}]}]
rules: [{from: [tag:staff, tag:root], to: tag:partner}]`, nil)))
	if _, err := o.directory().Policy(); err != nil {
		t.Fatal(err)
	}
	o.roster = o.roster.With(must(o.directory().GuestRules(o.admin())))
	rules, endorsement := o.directory().rulesFor(self, nil)

	for _, c := range []struct {
		source  crypto.PrivKey
		tag     string
		until   time.Duration
		accepts bool
	}{{o.key, "staff", time.Hour, true}, {o.key, "root", time.Hour, false}, {o.key, "staff", -time.Hour, false}, {otherKey, "staff", time.Hour, false}} {
		_, laptop := keyPair()
		source := must(peer.IDFromPrivateKey(c.source))
		signed := protocol.SignedExtract{Text: must(json.Marshal(protocol.Extract{
			Members:    []protocol.ExtractMember{{ID: laptop, Login: &protocol.ExtractLogin{Tags: []string{c.tag}, Until: o.now.Add(c.until).UnixMilli()}}},
			Statements: encodeAll([]*roster.Statement{g.join, o.roster.Admissions()[source], endorsement}, roster.MaxSize), Rules: rules,
		}))}
		signed.Sig = must(c.source.Sign(signed.SignedBytes(g.network.ID, self)))
		if err := g.take(source, signed); err != nil || g.Access().Accepts(laptop, policy.Target{Protocol: policy.TCP, Port: 22}) != c.accepts {
			t.Errorf("%v; want %t for %s until %v, from the relay: %t", err, c.accepts, c.tag, c.until, source == o.founder)
		}
	}
}

func TestAGuestTakesAJoinOnlyOnAMembersWord(t *testing.T) {
	o := newOffice(t)
	whole := token.Generate(token.DefaultInterval).ManagedBy(o.roster.Root())
	whole.KeptID = o.roster.Network().ID.String()
	invite, _, err := NewInvite(o.admin(), whole, InviteTerms{Tags: []string{protocol.GuestTag}, Expires: o.now.Add(time.Hour), Uses: 1})
	key, self := keyPair()
	g := must(New(Config{Network: must(invite, err), Key: key, Logger: zap.NewNop()})).guest

	secret, invited := keyPair()
	holderKey, holder := keyPair()
	spent := must(o.admin().Invite(invited, []string{"staff"}, o.now.Add(-time.Hour), 1))
	statements := []*roster.Statement{g.join, o.roster.Admissions()[o.founder], must(g.network.Join(spent, secret, holderKey, ""))}
	for _, source := range []crypto.PrivKey{holderKey, o.key} {
		signed := protocol.SignedExtract{Text: must(json.Marshal(protocol.Extract{
			Members: []protocol.ExtractMember{{ID: holder}}, Statements: encodeAll(statements, roster.MaxSize),
		}))}
		signed.Sig = must(source.Sign(signed.SignedBytes(g.network.ID, self)))
		id := must(peer.IDFromPrivateKey(source))
		if err := g.take(id, signed); (err == nil) != (id == o.founder) || (g.admit(holder) == nil) != (id == o.founder) {
			t.Errorf("on a member's word: %t, the extract gives %v, and the invite's holder %v", id == o.founder, err, g.admit(holder))
		}
	}
}

func TestAVanishedRunnerDoesNotStayWithAGuest(t *testing.T) {
	o := newOffice(t)
	whole := token.Generate(token.DefaultInterval).ManagedBy(o.roster.Root())
	whole.KeptID = o.roster.Network().ID.String()
	invite, _, err := NewInvite(o.admin(), whole, InviteTerms{Tags: []string{protocol.GuestTag}, Expires: o.now.Add(time.Hour), Uses: 1})
	key, self := keyPair()
	g := must(New(Config{Network: must(invite, err), Key: key, Logger: zap.NewNop()})).guest

	secret, invited := keyPair()
	runnerKey, runner := keyPair()
	otherKey, other := keyPair()
	o.pin(other, "")
	ephemeral := must(o.admin().InviteOn(invited, roster.Terms{Lease: roster.DefaultLease.Milliseconds()}, o.now.Add(time.Hour), 1))
	statements := []*roster.Statement{g.join, o.roster.Admissions()[o.founder], o.roster.Admissions()[other], must(g.network.Join(ephemeral, secret, runnerKey, ""))}
	for i, step := range []struct {
		source        crypto.PrivKey
		lists, admits bool
	}{
		{o.key, true, true}, {runnerKey, true, true},
		{otherKey, false, true}, // which has yet to hear of it
		{o.key, false, false}, {runnerKey, true, false}, {otherKey, true, true},
	} {
		x := protocol.Extract{Statements: encodeAll(statements, roster.MaxSize)}
		if step.lists {
			x.Members = []protocol.ExtractMember{{ID: runner}}
		}
		signed := protocol.SignedExtract{Text: must(json.Marshal(x))}
		signed.Sig = must(step.source.Sign(signed.SignedBytes(g.network.ID, self)))
		_ = g.take(must(peer.IDFromPrivateKey(step.source)), signed) // which fails for a runner that is out
		if err := g.admit(runner); (err == nil) != step.admits {
			t.Errorf("after extract %d the runner gives %v", i, err)
		}
	}
}
