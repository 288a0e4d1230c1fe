package certs

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/certs/pki"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

func request() protocol.CertificateRequest {
	return protocol.CertificateRequest{PublicKey: must(x509.MarshalPKIXPublicKey(&must(pki.NewKey()).PublicKey)), Time: time.Now()}
}

func TestAMemberIsCertifiedForItsConfirmedNamesAlone(t *testing.T) {
	w := newWorld(t)
	web := w.join("web", false)
	wantNames := func(labels ...string) {
		t.Helper()
		got := must(x509.ParseCertificate(must(w.admin.issue(web.id, request())))).PermittedDNSDomains
		if !slices.EqualFunc(got, labels, func(name, label string) bool { return name == label+"."+web.domain }) {
			t.Fatalf("the intermediate is for %v, want %v", got, labels)
		}
	}
	w.wantError(w.serves(web, "", nil), "edgevpn members add "+web.id.String()+" --name web")
	_, err := web.ask(t.Context(), w.admin.id, request())
	w.wantError(err, "confirmed name")
	_, err = w.admin.ask(t.Context(), web.id, request())
	w.wantError(err, "no admin")

	w.decide(func(a roster.Admin) (*roster.Statement, error) { return a.Pin(web.id, "web", nil) })
	w.ok(w.serves(web, "", nil))
	w.wantError(w.serves(web, "wiki", nil), "edgevpn ca grant wiki")
	w.wantError(w.serves(web, "admin", nil), "no admin has given")
	w.wantError(w.serves(web, "www.example.com", nil), "edgevpn ca acme add")
	w.ok(web.names.Publish("wiki", dns.Records{"A": "10.1.0.2"}))
	wantNames("web")

	w.apply("grants: {names: {wiki: " + web.id.String() + "}}")
	w.ok(w.serves(web, " Wiki.edgevpn.internal. ", nil))
	wantNames("web", "wiki")

	w.apply("rules: []")
	w.decide(func(a roster.Admin) (*roster.Statement, error) {
		return a.PinOn(web.id, "web", roster.Terms{HostName: "www"})
	})
	for _, m := range w.running {
		nodetest.Wait(t, "the new name", func() bool { return m.names.Directory().HostName(web.id) == "www" })
	}
	w.ok(w.serves(web, "www", nil))
	w.wantError(w.serves(web, "web", nil), "no admin has given")
	w.wantError(w.serves(web, "wiki", nil), "no admin has given")
	wantNames("www")

	w.decide(func(a roster.Admin) (*roster.Statement, error) { return a.Revoke(web.id, "www") })
	_, err = w.admin.issue(web.id, request())
	w.wantError(err, "only full members")
	if w.serves(web, "www", nil) == nil {
		t.Error("a revoked member goes on serving")
	}
}

func TestAMemberCannotEndAnAdminsCertificateByTakingItsName(t *testing.T) {
	w := newWorld(t)
	hub := w.join("hub", false) // as a network's founder is
	w.appoint(hub)
	twin := w.admit("hub", false)
	for _, m := range []*member{w.admin, hub} {
		nodetest.Wait(t, m.name+" to hear of the namesake", func() bool { return !must(m.node.Trust().Directory()).StandsFor("hub", hub.id) })
	}
	w.apply("rules: []") // any decision has the names looked at again
	if _, err := hub.HostName(""); err != nil {
		t.Fatal(err)
	}
	w.waitServes(hub, "", nil)

	w.decide(func(a roster.Admin) (*roster.Statement, error) { return a.Pin(twin.id, "hub", nil) })
	w.wantError(w.serves(hub, "hub", nil), "no admin has")
}

func TestCertificatesOutlastAMonthWithoutAdmins(t *testing.T) {
	w := newWorld(t)
	web := w.join("web", true)
	w.ok(w.serves(web, "", nil))
	w.stop(w.admin)
	w.stop(web)
	w.resume(web)
	if info := must(os.Stat(web.node.State().Path(stateFile))); info.Mode().Perm() != 0o600 {
		t.Errorf("the key's file has the mode %v", info.Mode())
	}
	name := must(web.HostName(""))
	impatient := func() context.Context { // a dial to the admin would take its time
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		t.Cleanup(cancel)
		return ctx
	}
	var last []byte
	for days := range 45 {
		web.ahead.Store(int64(time.Duration(days) * (day + time.Minute)))
		w.ok(w.serves(web, "", nil))
		leaf := must(web.Certificate(t.Context(), name)).Leaf.Raw
		if bytes.Equal(leaf, last) || !bytes.Equal(leaf, must(web.Certificate(t.Context(), name)).Leaf.Raw) {
			t.Fatalf("day %d has not one leaf of its own", days)
		}
		if last = leaf; days == 23 || days == 25 {
			nodetest.Wait(t, "a renewal to fail", func() bool { return web.renew(impatient(), web.isCurrent) != nil && web.lastFailure() != nil })
			if warnings := web.Warnings(); (len(warnings) == 1 && warnings[0].Code == "certificate-expiring") != (days == 25) {
				t.Fatalf("on day %d the warnings are %v", days, warnings)
			}
		}
	}
	web.ahead.Store(int64(46 * day))
	_, err := web.Certificate(impatient(), name)
	w.wantError(err, "no valid certificate")

	w.admin.ahead.Store(int64(46 * day))
	w.resume(w.admin)
	w.waitServes(web, "", nil)
	if warnings := web.Warnings(); len(warnings) > 0 {
		t.Errorf("after the renewal: %v", warnings)
	}
}

func TestClocksAndExpiryBoundAnIntermediate(t *testing.T) {
	w := newWorld(t)
	web := w.join("web", true)
	w.admin.ahead.Store(int64(365 * day))
	w.wantError(w.serves(web, "", nil), "set the one that is wrong")
	w.admin.ahead.Store(int64(23 * time.Hour))
	w.ok(w.serves(web, "", nil))

	// A server whose clock falls back still makes leaves that hold by the right time.
	web.ahead.Store(int64(-3650 * day))
	if leaf := must(web.Certificate(t.Context(), must(web.HostName("")))).Leaf; time.Now().After(leaf.NotAfter) || time.Now().Before(leaf.NotBefore) {
		t.Errorf("the leaf holds from %v to %v", leaf.NotBefore, leaf.NotAfter)
	}

	until := time.Now().Add(3 * day).Truncate(time.Second)
	w.decide(func(a roster.Admin) (*roster.Statement, error) {
		return a.PinOn(web.id, "web", roster.Terms{Until: until.UnixMilli()})
	})
	if got := must(x509.ParseCertificate(must(w.admin.issue(web.id, request())))).NotAfter; !got.Equal(until) {
		t.Errorf("the intermediate holds until %v, and the membership until %v", got, until)
	}
}

func TestOnlyAdminsHoldTheKeyAndTheirRemovalRetiresIt(t *testing.T) {
	w := newWorld(t)
	web, second := w.join("web", true), w.join("second", true)
	w.ok(w.serves(web, "", nil))
	first := web.authority()
	if _, err := second.openKey(first); !errors.Is(err, errNoKey) {
		t.Fatalf("a plain member opens the key: %v", err)
	}
	w.wantError(web.Rotate(), "no admin")

	w.appoint(second)
	nodetest.Wait(t, "the second admin to get the key", func() bool { a := second.authority(); return a != nil && a.heldBy(second.id) })
	w.stop(w.admin)
	w.apply("grants: {names: {wiki: " + web.id.String() + "}}")
	w.waitServes(web, "wiki", first)

	w.decideOn(second.node, func(a roster.Admin) (*roster.Statement, error) { return a.Dismiss(w.admin.id) })
	nodetest.Wait(t, "a new root", func() bool { a := web.authority(); return a != nil && a.ID() != first.ID() })
	next := web.authority()
	if next.heldBy(w.admin.id) {
		t.Error("the former admin has the new key")
	}
	w.waitServes(web, "wiki", next)

	// Appointing it again does not bring back the root that it could have passed on.
	w.appoint(w.admin)
	if web.authority().ID() != next.ID() {
		t.Error("the first root is back")
	}

	w.ok(second.Rotate())
	if third := second.authority(); third.ID() == next.ID() {
		t.Error("the root was not replaced")
	} else {
		w.waitServes(web, "", third)
	}
}

func TestARootThatIsLaterOrWiderDoesNotCount(t *testing.T) {
	w := newWorld(t)
	key := must(pki.NewKey())
	announce := func(domain string) {
		root := must(pki.NewRoot(domain, key))
		w.ok(w.admin.entrust(roster.Authority{Root: root.Standard.Raw, Strict: root.Strict.Raw}, key, w.admin.node.Trust().ZoneRights().Admins(), nil))
	}
	announce("example.com")
	w.ok(w.admin.NeedRoot(t.Context()))
	first := w.admin.authority()
	if got := first.root.Standard.PermittedDNSDomains; !slices.Equal(got, []string{w.admin.domain}) {
		t.Fatalf("the root in force is for %v", got)
	}
	// As an admin's node does that starts alone from an old backup.
	nodetest.Wait(t, "the next millisecond", func() bool { return time.Now().UnixMilli() > first.Made.UnixMilli() })
	announce(w.admin.domain)
	if w.admin.authority().ID() != first.ID() {
		t.Error("a later root has displaced the one that hosts have installed")
	}
}

func TestADamagedIntermediateIsReplaced(t *testing.T) {
	w := newWorld(t)
	w.ok(w.serves(w.admin, "", nil))
	path := w.admin.node.State().Path(stateFile)
	w.stop(w.admin)
	w.ok(os.WriteFile(path, nil, 0o600))
	w.resume(w.admin)
	w.ok(w.serves(w.admin, "", nil))
}

func TestAnOpenNetworkHasNoAuthority(t *testing.T) {
	t.Parallel()
	n := nodetest.NewNetwork(t).Start("web")
	names := must(dns.Join(n, noTunnel{}))
	defer names.Close()
	s := must(Start(n, names, nil))
	defer s.Close()
	_, errName := s.HostName("")
	_, errCertificate := s.Certificate(t.Context(), "web.edgevpn.internal")
	for _, err := range []error{errName, errCertificate, s.NeedRoot(t.Context()), s.Rotate()} {
		if !errors.Is(err, ErrNoAuthority) {
			t.Errorf("got %v", err)
		}
	}
}

func TestMembersHaveIntermediatesBeforeAnybodyAsks(t *testing.T) {
	w := newWorld(t)
	web, now := w.join("web", true), time.Now()
	if wait := must(w.admin.tend(now, now)); wait <= 0 || w.admin.authority() != nil {
		t.Fatal("an admin's node that has just started makes a root")
	}
	must(w.admin.tend(now.Add(-firstRootAfter), now))
	nodetest.Wait(t, "web's intermediate", func() bool { return web.intermediate().covers("web." + web.domain) })
}
