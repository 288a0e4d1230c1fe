package roster

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/trust/sso"
)

const issuer = "https://id.example.com"

func (k key) keySet() []sso.Key {
	public := ed25519.PublicKey(must(k.GetPublic().Raw()))
	return must(sso.ParseKeys(must(json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: public}}}))))
}

// newOfficeWithIssuer also returns the key that the issuer signs with, which the node has fetched.
func newOfficeWithIssuer() (*office, key) {
	o, signing := newOffice(), newKey()
	o.at(minute(1))
	o.learn(must(o.boss().Apply(o.admin.id, fmt.Sprintf("login: {issuer: %q, client: c, admit: {domains: example.com}}", issuer), nil)))
	o.Roster = o.WithFetch(issuer, signing.keySet())
	return o, signing
}

// login is ana's sign-in on a machine, with a token that signing has just issued.
func (o *office) login(signing, host key) *Statement {
	claims := fmt.Appendf(nil, `{"iss":%q,"aud":"c","iat":%d,"nonce":%q,"sub":"ana","email":%q,"email_verified":true}`,
		issuer, o.clock.Unix(), sso.Binding(o.network.ID, host.id), ana)
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: ed25519.PrivateKey(must(signing.Raw()))}, nil))
	return must(o.network.Login(host, must(must(signer.Sign(claims)).CompactSerialize()), "laptop"))
}

// plant has the admin vouch for a key that is not the issuer's, under a date that no fetch will overtake.
func (o *office) plant(k key, logins ...ID) {
	o.learn(must(must(o.Admin(o.admin, minute(1e6))).sign(Body{Vouch: &Vouch{Issuer: issuer, Keys: k.keySet(), Logins: logins}})))
}

func TestARemovedAdminsWordOnAnIssuerAdmitsNobody(t *testing.T) {
	o, _ := newOfficeWithIssuer()
	planted, byKey, byList := newKey(), newKey(), newKey()
	listed := o.login(newKey(), byList)
	o.plant(planted, listed.id)
	o.learn(must(o.as(o.root).Dismiss(o.admin.id)))
	if o.learn(o.login(planted, byKey), listed); o.has(byKey) || o.has(byList) {
		t.Errorf("admitted under its key: %t, and from its list: %t", o.has(byKey), o.has(byList))
	}
}

func TestAnAdminVouchesOnlyForSignInsThatItHasChecked(t *testing.T) {
	o, retired := newOfficeWithIssuer()
	planted, honest, forged, current := newKey(), newKey(), newKey(), newKey().keySet()
	o.learn(must(o.as(o.root).Appoint(o.member.id)))
	o.plant(planted)
	o.learn(o.login(retired, honest), o.login(planted, forged))
	for range 3 { // the last is after the retired key's end
		o.at(o.clock.Add(20 * time.Hour))
		o.Roster = o.WithFetch(issuer, current)
		if s := must(must(o.Admin(o.member, o.clock)).Vouch(issuer)); s != nil {
			o.learn(s)
		}
	}
	if !o.has(forged) {
		t.Fatal("an admin's word on the issuer's keys does not count")
	}
	o.learn(must(o.as(o.root).Undo(must(o.Assess(o.journal, Theft{Admin: o.admin.id, Self: o.member.id}))))...)
	if !o.has(honest) || o.has(forged) {
		t.Errorf("after the theft is undone, the honest sign-in counts: %t, and the forged one: %t", o.has(honest), o.has(forged))
	}
}

func TestASuccessorKeepsItsPlaceWhenItSignsIn(t *testing.T) {
	o, signing := newOfficeWithIssuer()
	old := newKey()
	o.learn(o.login(signing, old))
	before, _ := o.Member(old.id)
	terms := before.Succeeding()
	terms.HostName, terms.Address = "laptop", "10.1.0.7"
	rebuilt := o.enter(o.inviteOn(terms, 1))
	o.at(minute(90))
	o.learn(o.login(signing, rebuilt))
	m, _ := o.Member(rebuilt.id)
	if m.Until <= before.Until || m.HostName != "laptop" || m.Address != "10.1.0.7" || !slices.Equal(m.Replaces, []peer.ID{old.id}) || o.has(old) {
		t.Errorf("its terms are %+v, and its predecessor is a member: %t", m.Terms, o.has(old))
	}
}

func TestOneAccountCannotFillTheJournal(t *testing.T) {
	o, signing := newOfficeWithIssuer()
	for i := range 2*maxDevices + 8 {
		o.at(minute(2 + i))
		o.learn(o.login(signing, newKey()))
	}
	if former, seen := len(o.journal.Former()), len(o.journal.Sightings); former != maxDevices || seen > len(o.Statements())+maxDevices+1 {
		t.Errorf("the journal has %d former statements, and %d sightings", former, seen)
	}
}

func TestAnInviteFromBeforeARevocationLiftsNoBar(t *testing.T) {
	o, signing := newOfficeWithIssuer()
	ahead := must(must(o.Admin(o.root, minute(3))).InviteOn(newKey().id, Terms{User: ana}, minute(60), 1))
	o.learn(ahead)
	o.learn(must(o.boss().Withdraw(ahead.id)))
	o.learn(must(o.boss().RevokeUser(ana, func(peer.ID) string { return "" }))...)
	o.at(minute(5))
	laptop := newKey()
	if o.learn(o.login(signing, laptop)); o.has(laptop) {
		t.Error("she can sign in, because another admin's clock was ahead")
	}
}

func TestAnAbsenceGivesARetiredKeyNoFurtherDay(t *testing.T) {
	o, retired := newOfficeWithIssuer()
	forged := newKey()
	o.at(o.clock.Add(5 * 24 * time.Hour))
	o.Roster = o.WithFetch(issuer, newKey().keySet())
	o.learn(o.login(retired, forged))
	if vouched := must(o.boss().Vouch(issuer)).Vouch.Logins; o.has(forged) || vouched != nil {
		t.Errorf("a key that may have been retired five days ago admits: %t, and an admin's node vouches for %d", o.has(forged), len(vouched))
	}
}
