package managed

import (
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

// forgot reports whether d has no trace of another as a peer, an address's owner or a name's.
func (w *world) forgot(d, other *lab.Daemon) bool {
	return d.Status().Peer(other.ID()).ID == "" &&
		!strings.Contains(w.get(d, "/api/ledger/machines")+w.get(d, "/api/ledger/names"), other.ID())
}

func TestRevokeCutsOpenFlows(t *testing.T) {
	onEachPath(t, func(t *testing.T, w *world) {
		invite := w.invite("--uses", "5")
		server, laptop := w.daemon("server", w.invite()), w.daemon("laptop", invite)
		w.join(server, laptop)
		w.waitPath(laptop, server)
		serveEcho(server.Host, ":7")
		beside(server, "service-add", "echo", "127.0.0.1:7")
		beside(laptop, "service-connect", "echo", "127.0.0.1:7007")
		flow, stream := wantOpen(t, w.Lab, laptop.Host, at(server.IPv4(), 7)), wantOpen(t, w.Lab, laptop.Host, "127.0.0.1:7007")
		address := laptop.IPv4()
		wantText(t, w.get(server, "/api/ledger/names"), "laptop")

		w.admin.CLI("revoke", "laptop")
		took := w.Wait("the laptop to be forgotten", promptly, func() bool { return w.forgot(server, laptop) && w.forgot(w.admin, laptop) })
		t.Logf("forgotten everywhere %v after the command", took.Round(time.Millisecond))
		laptop.CLI("ledger", "put", "notes", "late", "word")
		w.admin.CLI("ledger", "put", "notes", "secret", "word")
		if echoes(flow, silence) || echoes(stream, silence) || laptop.Host.Ping(w.admin.IPv6()) {
			t.Error("the revoked node still gets through")
		}
		if server.Try("ledger", "get", "notes", "late").OK() || laptop.Try("ledger", "get", "notes", "secret").OK() {
			t.Error("the revoked node still replicates")
		}
		laptop.WaitWarning("revoked", lab.Patience)
		laptop.Stop()

		wantRefused(t, w.daemon("disguise", invite), "the invite was withdrawn")
		heir := w.daemon("heir", w.invite(), "--name", "laptop", "--address", address.String()+"/24").Start()
		heir.Host.WaitPing(server.IPv4(), lab.Patience)
		w.Wait("the name to pass on", lab.Patience, func() bool {
			name, _ := server.Request("GET", "/api/ledger/names/laptop", "")
			return strings.Contains(name, heir.ID())
		})
	})
}

func TestOffLineNodeLearnsOfARevocation(t *testing.T) {
	w := newWorld(t)
	invite := w.invite("--uses", "3")
	witness, sleeper, thief := w.daemon("witness", invite), w.daemon("sleeper", invite), w.daemon("thief", invite)
	w.join(witness, sleeper, thief)
	sleeper.Stop()
	heal := w.Internet().Partition(sleeper.Host, thief.Host)
	w.admin.CLI("revoke", thief.ID())
	w.waitMembership(witness, thief, "revoked")
	w.admin.Stop()
	witness.Restart()

	// The revoked node gets to it first, with a ledger in which it is a member.
	sleeper.Start()
	thief.Host.WaitPing(sleeper.IPv4(), lab.Patience)
	heal()
	w.waitMembership(sleeper, thief, "revoked")
	w.Wait("the thief to be forgotten", promptly, func() bool { return w.forgot(sleeper, thief) })
	sleeper.Host.WaitPing(witness.IPv4(), lab.Patience)

	witness.Stop()
	sleeper.Kill()
	sleeper.Start()
	thief.Restart()
	if thief.Host.Ping(sleeper.IPv6()) || !w.forgot(sleeper, thief) || w.lookUp(sleeper, thief).Standing != "revoked" {
		t.Error("the revocation has not survived a crash")
	}
}

func TestRevokedRelayIsDropped(t *testing.T) {
	w := newWorld(t)
	w.admin.Args = []string{"--relay=false"}
	w.admin.Restart()
	relay := w.daemon("relay", w.invite())
	w.join(relay)
	w.path = "relay"
	invite := w.invite("--uses", "2")
	a, b := w.daemon("a", invite), w.daemon("b", invite)
	w.join(a, b)
	w.waitPath(a, b)

	pinger := a.Host.StartPing(b.IPv4(), pingInterval)
	defer pinger.Stop()
	w.admin.CLI("revoke", "relay")
	w.Wait("the relay to be forgotten", promptly, func() bool { return w.forgot(a, relay) && w.forgot(b, relay) })
	if a.Host.Ping(b.IPv4()) {
		t.Error("packets still pass through the revoked relay")
	}
}
