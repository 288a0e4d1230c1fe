package managed

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestNodeRestrictsItsOwnInbound(t *testing.T) {
	check := func(t *testing.T, l *lab.Lab, strict, other *lab.Daemon) {
		for _, h := range []*lab.Host{strict.Host, other.Host} {
			serveEcho(h, ":22")
			serveEcho(h, ":80")
		}
		beside(strict, "service-add", "echo", "127.0.0.1:22")
		connect := beside(other, "service-connect", "echo", "127.0.0.1:7007")
		wantOpen(t, l, other.Host, at(strict.IPv4(), 22))
		wantOpen(t, l, strict.Host, at(other.IPv4(), 80))
		wantShut(t, other.Host, at(strict.IPv4(), 80))
		l.Wait("the service's refusal", lab.Patience, func() bool {
			wantShut(t, other.Host, "127.0.0.1:7007")
			return strings.Contains(connect.Log(), "the access rules")
		})
	}
	t.Parallel()
	t.Run("open", func(t *testing.T) {
		t.Parallel()
		l := lab.New(t)
		other := l.Host("other", l.Internet()).Start()
		check(t, l, l.Host("strict", l.Internet()).Start("--allow-inbound", "22/tcp", other.Bootstrap()), other)
	})
	t.Run("managed", func(t *testing.T) {
		w := newWorld(t)
		strict := w.daemon("strict", w.invite(), "--allow-inbound", "22/tcp")
		w.join(strict)
		check(t, w.Lab, strict, w.admin)
	})
}

func TestAllowAndBlockListsBlock(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	nodes := l.Cluster(3)
	friend, picky, pest := nodes[0], nodes[1], nodes[2]
	l.WaitSettled(lab.Patience, nodes...)
	pest.Host.WaitPing(picky.IPv4(), lab.Patience)
	for _, flag := range []string{"--block-peers=" + pest.ID(), "--blacklist=" + pest.ID(), "--allow-peers=" + friend.ID()} {
		picky.Args = []string{flag, friend.Bootstrap()}
		picky.Restart()
		friend.Host.WaitPing(picky.IPv4(), lab.Patience)
		// The friend would relay between the two.
		if pest.Host.Ping(picky.IPv4()) || picky.Host.Ping(pest.IPv4()) {
			t.Errorf("%s lets packets through", flag)
		}
	}
}

func TestPeerGuardKeepsTokenHoldersOut(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	gated := func(name string) (d *lab.Daemon, public string) {
		d = l.Host(name, l.Internet()).Daemon()
		var private string
		if _, err := fmt.Sscanf(d.CLI("peergater", "ecdsa-genkey"), "Private key: %s\nPublic key: %s", &private, &public); err != nil {
			t.Fatal(err)
		}
		d.Args = []string{"--peerguard", "--peergate", "--peergate-auth", `{"ecdsa":{"private_key":"` + private + `"}}`}
		return d, public
	}
	put := func(d *lab.Daemon, path string) string {
		answer, err := d.Request(http.MethodPut, path, "")
		if err != nil {
			t.Fatal(err)
		}
		return strings.TrimSpace(answer)
	}
	first, firstKey := gated("first")
	second, secondKey := gated("second")
	intruder, intruderKey := gated("intruder")
	second.Args = append(second.Args, first.Start().Bootstrap())
	intruder.Args = append(intruder.Args, first.Bootstrap(), "--peergate-relaxed")
	put(first, "/api/ledger/trustzoneAuth/ecdsa_2/"+secondKey)
	l.StartAll(second, intruder)
	put(second, "/api/ledger/trustzoneAuth/ecdsa_1/"+firstKey)
	second.Host.WaitPing(first.IPv6(), lab.Patience)
	intruder.WaitWarning("peergate-refused", lab.Patience)
	if intruder.Host.Ping(first.IPv6()) {
		t.Error("the gate lets a stranger through")
	}

	// While the gate is open, the intruder tries to authorise itself.
	put(intruder, "/api/peergate/disable")
	put(intruder, "/api/ledger/trustzoneAuth/ecdsa_3/"+intruderKey)
	intruder.CLI("ledger", "put", "notes", "after", "that")
	if got := put(first, "/api/peergate/disable"); got != "false" {
		t.Errorf("the gate's state is %s", got)
	}
	intruder.Host.WaitPing(first.IPv6(), lab.Patience)
	l.Wait("the intruder's writes", lab.Patience, func() bool { return first.Try("ledger", "get", "notes", "after").OK() })
	if first.Try("ledger", "get", "trustzoneAuth", "ecdsa_3").OK() || first.Try("ledger", "get", "trustzone", intruder.ID()).OK() {
		t.Error("the intruder has written itself into the zone")
	}
	put(first, "/api/peergate/enable")
	l.Wait("the gate to close", promptly, func() bool { return !intruder.Host.Ping(first.IPv6()) })
	second.Host.WaitPing(first.IPv6(), lab.Patience)
}
