package managed

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/internal/lab"
	"github.com/mudler/edgevpn/pkg/config/token"
)

const partnerPolicy = `
rules:
  - {from: tag:partner, to: tag:web, ports: [80, 53]}
  - {from: tag:web, to: tag:partner, ports: 81}
  - {from: any, to: any}
  - {from: tag:payroll, to: tag:vault, ports: 5432}
settings: {lease: 10s}
`

// allItKnows returns what a node has stored, logged and shows.
func (w *world) allItKnows(d *lab.Daemon) string {
	var all strings.Builder
	all.WriteString(d.Log())
	for _, path := range []string{"status", "ledger", "peerstore", "directory", "entrances", "refusals"} {
		all.WriteString(w.get(d, "/api/"+path))
	}
	err := filepath.WalkDir(d.StateDir, func(path string, e fs.DirEntry, err error) error {
		if err == nil && e.Type().IsRegular() {
			text, _ := os.ReadFile(path) // a temporary one may be gone
			all.Write(text)
			for word := range strings.SplitSeq(string(text), `"`) {
				decoded, _ := base64.StdEncoding.DecodeString(word)
				all.Write(decoded)
			}
		}
		return nil
	})
	if err != nil {
		w.t.Fatal(err)
	}
	return all.String()
}

func TestAGuestLearnsOnlyWhatItNeeds(t *testing.T) {
	onEachPath(t, func(t *testing.T, w *world) {
		web := w.daemon("web", w.invite("--tag", "web"), "--dns", "0.0.0.0:53")
		vault := w.Host("strongroom", w.Internet()).Daemon()
		vault.Token = w.invite("--tag", "vault")
		w.join(web, vault)
		guest := w.daemon("partner", w.invite("--guest", "--tag", "partner", "--via", w.admin.ID()))
		guest.Start()
		for _, h := range []*lab.Host{web.Host, vault.Host, w.admin.Host, guest.Host} {
			serveEcho(h, ":80")
			serveEcho(h, ":81")
		}

		// With no policy, members reach each other and the guest reaches nothing.
		guest.WaitWarning("guest-isolated", lab.Patience)
		w.Wait("the guest's address on a member", lab.Patience, func() bool { return strings.Contains(w.get(vault, "/api/ledger/machines"), guest.ID()) })
		wantOpen(t, w.Lab, web.Host, at(vault.IPv4(), 80))
		wantShut(t, guest.Host, at(w.admin.IPv6(), 80))

		w.apply(w.admin, partnerPolicy)
		flow := wantOpen(t, w.Lab, guest.Host, at(web.IPv4(), 80))
		wantOpen(t, w.Lab, web.Host, at(guest.IPv4(), 81))
		w.admin.CLI("members", "add", guest.ID(), "--tag", "partner", "--tag", "other")
		var tries sync.WaitGroup
		for from, to := range map[*lab.Host]string{guest.Host: at(web.IPv4(), 81), web.Host: at(guest.IPv4(), 80), vault.Host: at(guest.IPv4(), 81), w.admin.Host: at(guest.IPv6(), 81)} {
			tries.Go(func() { wantShut(t, from, to) })
		}
		tries.Wait()
		wantFailure(t, guest.Try("ledger", "put", "notes", "a", "b"), "a guest writes nothing")
		wantFailure(t, guest.Try("dns", "add", "bank", "192.0.2.1"), "a guest writes nothing")
		wantFailure(t, guest.Try("members"), "is a guest")
		wantFailure(t, guest.Try("audit"), "is a guest")
		wantFailure(t, guest.Try("policy", "show"), "is a guest")
		wantFailure(t, w.admin.Try("admin", "add", guest.ID()), "guest")
		if answer := askDNS(guest.Host, at(web.IPv4(), 53), "strongroom.edgevpn.internal."); answer != "REFUSED" {
			t.Errorf("a member's resolver answers the guest with %s", answer)
		}
		if _, err := guest.Request(http.MethodGet, "/api/roster", ""); err == nil {
			t.Error("the guest has a roster")
		}

		network, err := token.Parse([]byte(w.admin.Token))
		if err != nil {
			t.Fatal(err)
		}
		invite, _ := base64.StdEncoding.DecodeString(guest.Token)
		known := w.allItKnows(guest) + string(invite)
		wantText(t, known, web.ID(), web.IPv4().String())
		room, _, _ := strings.Cut(network.RoomName, ".")
		for _, secret := range []string{
			vault.ID(), "strongroom", `"` + vault.IPv4().String() + `"`, fmt.Sprintf("/%s/", vault.Host.IPv4()), `"` + w.admin.IPv4().String() + `"`, "vault", "payroll", "5432,",
			network.OTP.Crypto.Key, network.OTP.DHT.Key, room, network.Rendezvous, network.MDNS,
		} {
			if i := strings.Index(known, secret); i >= 0 {
				t.Errorf("the guest knows %s: %q", secret, known[max(i-200, 0):min(i+200, len(known))])
			}
		}
		// A member that has no link with the guest knows it to be live, and is not troubled by it.
		vault.WaitFor("the guest to be live", promptly, func(s lab.Status) bool { return s.Peer(guest.ID()).Live })
		w.WaitSettled(lab.Patience, w.admin, web, vault)
		if warnings := guest.Status().Warnings; len(warnings) > 0 {
			t.Errorf("the guest warns: %v", warnings)
		}

		w.admin.CLI("revoke", guest.ID())
		guest.WaitWarning("revoked", lab.Patience)
		w.waitMembership(web, guest, "revoked")
		if echoes(flow, silence) {
			t.Error("the revoked guest's flow goes on")
		}
	})
}

func TestAGuestOutlastsItsRelay(t *testing.T) {
	w := newWorld(t)
	web, spare := w.daemon("web", w.invite("--tag", "web")), w.daemon("spare", w.invite())
	w.join(web, spare)
	w.apply(w.admin, partnerPolicy)
	serveEcho(web.Host, ":80")

	// Its first choices of address and name are those of a member that it does not know of.
	w.path = "relay"
	guest := w.daemon("partner", w.invite("--guest", "--tag", "partner", "--via", w.admin.ID()), "--name", "spare", "--subnet", spare.IPv4().String()+"/24")
	guest.Start()
	w.Wait("the guest to take another name", lab.Patience, func() bool { return strings.Contains(w.get(web, "/api/ledger/names"), `"spare-`) })
	w.Wait("the guest to take another address", lab.Patience, func() bool { return strings.Contains(w.get(web, "/api/ledger/machines"), guest.ID()) })
	wantOpen(t, w.Lab, guest.Host, at(web.IPv4(), 80))

	if known := w.allItKnows(guest); strings.Contains(known, spare.ID()) {
		t.Errorf("the guest knows whose those are:\n%s", guest.Log())
	}

	// While the guest is away, the token and the rules change, and then its one relay goes for good.
	guest.Stop()
	serveEcho(spare.Host, ":80")
	w.admin.CLI("network", "rotate")
	w.apply(w.admin, strings.Replace(partnerPolicy, "to: tag:web,", "to: [tag:web, "+spare.ID()+"],", 1), web, spare)
	w.WaitSettled(lab.Patience, w.admin, web, spare)
	w.admin.Stop()
	guest.Start()
	wantOpen(t, w.Lab, guest.Host, at(spare.IPv4(), 80))
}

// askDNS returns the code of a server's answer, or why there was none.
func askDNS(from *lab.Host, server, name string) string {
	c := from.Dial("udp", server)
	defer c.Close()
	answer, _, err := new(dns.Client).ExchangeWithConn(new(dns.Msg).SetQuestion(name, dns.TypeA), &dns.Conn{Conn: c})
	if err != nil {
		return err.Error()
	}
	return dns.RcodeToString[answer.Rcode]
}
