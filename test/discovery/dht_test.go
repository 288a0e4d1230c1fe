package discovery_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/discovery"
)

func network(t *testing.T, l *lab.Lab) token.Network {
	t.Helper()
	n, err := token.Parse([]byte(l.Token()))
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func TestTwoHomesMeetThroughAnOutsiderAndGoDirect(t *testing.T) {
	for name, kind := range map[string]lab.NATKind{"ordinary": lab.Ordinary, "unfiltered": lab.Unfiltered} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			o := startOutsider(l)
			hostA, _ := home(l, "a", kind)
			hostB, _ := home(l, "b", kind)
			a := hostA.Start(o.bootstrap())
			o.WaitLog(fmt.Sprint("provides ", a.ID(), " ", discovery.Rendezvous(network(t, l), time.Now())), lab.Patience)
			b := hostB.Start(o.bootstrap())
			pingAll(lab.Patience, a, b)
			a.WaitPath(b, "direct", lab.Patience)
			if got := netcheck(t, a); len(got.Relays) != 1 || got.Relays[0].ID != o.id || got.Relays[0].Member || got.UDP != "works" {
				t.Errorf("netcheck: %+v", got)
			}

			// The ledger, too, no longer needs the relay.
			o.Kill()
			a.CLI("ledger", "put", "notes", "after", "1")
			l.WaitSettled(lab.Patience, a, b)
			wantCalmLog(t, a, b)
		})
	}
}

// As in a cloud's private network. The DHT is told no address on the LAN, and the router does not turn packets back.
func TestNeighboursWithoutMulticastMeetOutsideAndGoOverTheirLAN(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	o := startOutsider(l)
	lan := l.NAT(l.Internet(), lab.Symmetric, lab.NoMulticast).LAN
	a, b := l.Host("a", lan).Start(o.bootstrap()), l.Host("b", lan).Start(o.bootstrap())
	pingAll(lab.Patience, a, b)
	for from, to := range map[*lab.Daemon]*lab.Daemon{a: b, b: a} {
		from.WaitFor("a path over the LAN", lab.Patience, func(s lab.Status) bool {
			p := s.Peer(to.ID())
			return p.Path == "direct" && strings.HasPrefix(p.Endpoint, to.Host.IPv4().String()+":")
		})
	}

	o.Kill()
	a.CLI("ledger", "put", "notes", "after", "1")
	l.WaitSettled(lab.Patience, a, b)
}

// The only record in the DHT is that of a member whom no punch can reach, and the outsider relays for nobody.
func TestAReleasedNewcomerComesInByARelayThatHasTheDHTOff(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	o := startOutsider(l, "-relay=false")
	hub := l.Host("hub", l.Internet()).Start("start", "--dht=false")
	hostA, _ := home(l, "a", lab.Symmetric)
	a := hostA.Start("start", o.bootstrap()+","+hub.Listen()[0])
	hostB, _ := home(l, "b", lab.Symmetric)
	b := hostB.Daemon("start", o.bootstrap())
	b.Binary = l.Released()
	l.WaitSettled(lab.Patience, hub, a, b.Start())
}

func TestReachableMemberServesTheDHT(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	o := startOutsider(l, "-relay=false")
	server := l.Host("server", l.Internet()).Start("start", o.bootstrap(), "--port=4001")
	host, _ := home(l, "a", lab.Ordinary)
	a := host.Start("start", o.bootstrap())
	l.WaitSettled(lab.Patience, a, server)

	// A stock client that knows only the member finds the network's records there.
	o.Kill()
	client := l.Host("client", l.Internet())
	find := fmt.Sprint("-find=", discovery.LastingRendezvous(network(t, l)))
	via := fmt.Sprintf("-via=/ip4/%s/tcp/4001/p2p/%s", server.Host.IPv4(), server.ID())
	if got := client.Run("outsider", via, find); !strings.Contains(got, server.ID()) {
		t.Errorf("the lookup found %q", got)
	}
}

func TestMembersThatAreTheWholeDHTAreFoundWithoutARound(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	server := l.Cluster(2, "start", "--port=4001")[1]
	client, via := l.Host("client", l.Internet()), fmt.Sprintf("-via=/ip4/%s/tcp/4001/p2p/%s", server.Host.IPv4(), server.ID())
	l.Wait("the member in this window", lab.Patience, func() bool {
		return strings.Contains(client.Try("outsider", via, fmt.Sprint("-find=", discovery.Rendezvous(network(t, l), time.Now()))).Stdout, server.ID())
	})
	if rounds := server.Status().Counters["dht_rounds"]; rounds != 0 {
		t.Errorf("it made %d rounds", rounds)
	}
}

func TestTheDHTGoesQuietOnceMembersAreFound(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	o := startOutsider(l)
	r := l.Host("r", l.Internet()).Start("start", o.bootstrap())
	host, _ := home(l, "a", lab.Ordinary)
	packets := host.Count("output", "ip daddr "+o.host.IPv4().String())
	a := host.Start("start", o.bootstrap())
	l.WaitSettled(lab.Patience, a, r)

	// A lone node would ask several times in this span.
	const span = 6 * time.Second
	count, changed := packets(), time.Now()
	l.Wait("silence", 2*lab.Patience, func() bool {
		if now := packets(); now != count {
			count, changed = now, time.Now()
		}
		return time.Since(changed) > span
	})
	if rounds := a.Status().Counters["dht_rounds"]; rounds == 0 || rounds > 8 {
		t.Errorf("%d rounds", rounds)
	}
}
