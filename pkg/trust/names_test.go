package trust

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// office is a managed network whose founder, an admin, calls itself "boss".
type office struct {
	*testing.T
	key     crypto.PrivKey // the founder's
	founder peer.ID
	roster  *roster.Roster
	names   map[peer.ID]string
	now     time.Time
}

func keyPair() (crypto.PrivKey, peer.ID) {
	key, _, _ := crypto.GenerateEd25519Key(nil)
	return key, must(peer.IDFromPrivateKey(key))
}

func newOffice(t *testing.T) *office {
	rootKey, root := keyPair()
	o := &office{T: t, roster: roster.New(roster.Network{Root: root}, roster.Memory{}), now: time.Now()}
	o.key, o.founder = keyPair()
	first := must(o.roster.Admin(rootKey, o.now))
	o.roster = o.roster.With(must(first.Pin(o.founder, "", nil)), must(first.Appoint(o.founder)))
	o.names = map[peer.ID]string{o.founder: "boss"}
	return o
}

func (o *office) admin() roster.Admin {
	o.now = o.now.Add(time.Second)
	return must(o.roster.Admin(o.key, o.now))
}

// join admits a new key on an invite, under a name of its own choosing.
func (o *office) join(name string) peer.ID {
	inviteKey, invited := keyPair()
	key, id := keyPair()
	network := o.roster.Network()
	invite := must(o.admin().Invite(invited, nil, o.now.Add(time.Hour), 1))
	spend := must(network.Sign(inviteKey, invite, o.now, roster.Body{Spend: &roster.Spend{Peer: id}}))
	join := must(network.Sign(key, spend, o.now, roster.Body{Join: &roster.Join{Name: name}}))
	o.roster, o.names[id] = o.roster.With(invite, must(network.Sign(o.key, join, o.now, roster.Body{Witness: true}))), name
	return id
}

func (o *office) pin(id peer.ID, name string) {
	o.roster = o.roster.With(must(o.admin().Pin(id, name, nil)))
}

func (o *office) revoke(id peer.ID) {
	o.roster = o.roster.With(must(o.admin().Revoke(id, o.names[id])))
}

// directory is the network as a bystander sees it.
func (o *office) directory() *Directory {
	return &Directory{view: newView(o.roster, "bystander", nil, nil), names: o.names}
}

// apply puts a policy in force, and returns the names that the admin had to confirm for that.
func (o *office) apply(text string) (confirmed string) {
	p := must(policy.Parse(text, (&Finder{Directory: o.directory()}).Resolver(func(doubt *UnconfirmedError) { confirmed += doubt.Name })))
	o.roster = o.roster.With(must(o.admin().Apply(o.founder, text, p.Names)))
	return confirmed
}

func (o *office) want(find func(*Directory, string) (Listing, error), word string, id peer.ID) {
	o.Helper()
	if l, err := find(o.directory(), word); err != nil || l.ID != id {
		o.Errorf("%q gives %s, %v; want %s", word, l.ID, err, id)
	}
}

func (o *office) wantDoubt(find func(*Directory, string) (Listing, error), word string, id, former peer.ID) {
	o.Helper()
	l, err := find(o.directory(), word)
	doubt, ok := errors.AsType[*UnconfirmedError](err)
	if !ok || l.ID != "" || doubt.Key.ID != id || doubt.Former != former || !strings.Contains(err.Error(), "members add "+id.String()) {
		o.Errorf("%q gives %q, %v; want a doubt about %s", word, l.ID, err, id)
	}
}

func (o *office) wantAmbiguous(find func(*Directory, string) (Listing, error), word string) {
	o.Helper()
	if l, err := find(o.directory(), word); err == nil || !strings.Contains(err.Error(), "2 members") {
		o.Errorf("%q gives %q, %v", word, l.ID, err)
	}
}

func toGrant(d *Directory, word string) (Listing, error) {
	return (&Finder{Directory: d}).Find(word, ToGrant)
}

func toRemove(d *Directory, word string) (Listing, error) {
	return (&Finder{Directory: d}).Find(word, ToRemove)
}

const dbRule = "rules:\n  - {from: db, to: any}\n"

func TestANameThatAMemberChoseNeedsAnAdminsWord(t *testing.T) {
	o := newOffice(t)
	db := o.join("DB")
	o.wantDoubt(toGrant, "db", db, "")
	o.pin(db, "") // as when its tags are set by its ID
	o.wantDoubt(toGrant, "db", db, "")

	o.pin(db, "db")
	if l := must(toGrant(o.directory(), "db")); l.Invite != ShortID(o.roster.Invites()[0].ID) {
		t.Errorf("the pin has hidden its invite: %v", l)
	}
	impostor := o.join("db")
	for _, word := range []string{"db", " Db.EdgeVPN.internal. ", db.String()} {
		o.want(toGrant, word, db)
	}
	o.names[impostor] = db.String()
	o.want(toGrant, db.String(), db)
	o.pin(impostor, "db")
	o.wantAmbiguous(toGrant, "db")
}

func TestAnAdminsOwnNameNeedsNoOtherWord(t *testing.T) {
	o := newOffice(t)
	o.want(toGrant, "boss", o.founder)
	o.join("boss")
	o.wantAmbiguous(toGrant, "boss")
}

func TestARevokedMembersNameDoesNotMoveByItself(t *testing.T) {
	o := newOffice(t)
	db, heir := o.join("db"), o.join("other")
	if first, second := o.apply(dbRule), o.apply(dbRule); first != "db" || second != "" {
		t.Errorf("the admin was asked about %q, and then about %q", first, second)
	}
	o.names[heir] = "db"
	o.pin(heir, "db") // as an earlier release did when it only set tags
	o.want(toGrant, "db", db)

	o.revoke(db)
	o.wantDoubt(toGrant, "db", heir, db)
	o.wantDoubt(toRemove, "db", heir, db)
	o.pin(heir, "db")
	if asked := o.apply(dbRule); asked != "" || o.directory().policy.Names["db"] != heir {
		t.Errorf("after a new pin the admin was asked about %q, and the names are %v", asked, o.directory().policy.Names)
	}

	// Not even to an admin, and not after the policy has dropped the name.
	o.revoke(heir)
	if asked := o.apply(dbRule); asked != "" || o.directory().policy.Names["db"] != heir {
		t.Errorf("with no heir the admin was asked about %q, and the names are %v", asked, o.directory().policy.Names)
	}
	o.apply("rules: []")
	o.names[o.founder] = "db"
	o.wantDoubt(toGrant, "db", o.founder, heir)
}

func TestAGrantedNameIsConfirmed(t *testing.T) {
	o := newOffice(t)
	server, _ := o.join("server"), o.join("db")
	o.apply("grants: {names: {db: " + server.String() + "}}")
	o.want(toGrant, "db", server)
}

func TestRemovalTakesTheNameThatAKeyJoinedUnder(t *testing.T) {
	o := newOffice(t)
	laptop := o.join("laptop")
	o.want(toRemove, "laptop", laptop)
	o.pin(laptop, "")
	o.names[laptop] = "innocent"
	o.want(toRemove, "laptop", laptop)
	o.wantDoubt(toRemove, "innocent", laptop, "")

	o.pin(laptop, "laptop")
	twin := o.join("laptop")
	o.wantAmbiguous(toRemove, "laptop")
	o.revoke(twin)
	o.want(toRemove, "laptop", laptop)

	o.revoke(o.join("phone"))
	if l, err := toRemove(o.directory(), "phone"); err != nil || l.Membership != Revoked {
		t.Errorf("got %v, %v", l, err)
	} else {
		o.wantDoubt(toRemove, "phone", o.join("phone"), l.ID)
	}
}
