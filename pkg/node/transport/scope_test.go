package transport

import (
	"context"
	"net"
	"testing"

	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"
	madns "github.com/multiformats/go-multiaddr-dns"
)

// These tests only compute: nothing is sent to the addresses in them.

func TestScopes(t *testing.T) {
	const circuit = "/p2p/12D3KooWA4Xop1JaT3MHxwYMkCepYsv4iPVopMXwCz5iHYdBfeSB/p2p-circuit"
	for want, texts := range map[Scope][]string{
		Public:   {"/ip4/203.0.113.7/tcp/1", "/ip6/2001:db8::1/tcp/1", "/dns/example.org/tcp/443/wss", "/ip4/203.0.113.7/tcp/1" + circuit},
		Private:  {"/ip4/100.64.0.1/tcp/1", "/ip6/fd00::1/tcp/1", "/ip6/::ffff:10.0.0.1/tcp/1", "/ip6/64:ff9b::a00:1/tcp/1", "/ip4/10.0.0.1/tcp/1" + circuit},
		Loopback: {"/ip4/127.0.0.2/tcp/1", "/ip6/::1/tcp/1"},
		NoScope:  {"/ip4/169.254.7.7/tcp/1", "/ip4/0.0.0.0/tcp/1", "/ip4/0.0.0.1/tcp/1", "/ip4/224.0.0.1/udp/1/quic-v1", "/ip6zone/eth0/ip6/fe80::1/tcp/1", "/unix/a", "/ip4/10.0.0.1"},
	} {
		for _, text := range texts {
			if got := ScopeOf(ma.StringCast(text)); got != want {
				t.Errorf("%s has scope %d, not %d", text, got, want)
			}
		}
	}
}

func TestAStrangersNameLeadsIntoTheLANOnlyFromTheLAN(t *testing.T) {
	names, err := madns.NewResolver(madns.WithDefaultResolver(&madns.MockResolver{
		IP: map[string][]net.IPAddr{"example.org": {{IP: net.IPv4(192, 168, 1, 1)}, {IP: net.IPv4(203, 0, 113, 7)}}},
	}))
	if err != nil {
		t.Fatal(err)
	}
	gate := new(gater)
	h := &Host{swarm: new(swarm.Swarm), resolver: swarm.ResolverFromMaDNS{Resolver: names}}
	h.hearsay = hearsayResolver{h.resolver, gate}
	want := func(hearsay bool, count int) {
		t.Helper()
		if routes, err := h.resolve(context.Background(), "", Route{Addr: ma.StringCast("/dns4/example.org/tcp/1"), Hearsay: hearsay}); len(routes) != count {
			t.Errorf("got %v, %v", routes, err)
		}
	}
	want(true, 2)
	gate.exposed.Store(true)
	want(true, 1)
	want(false, 2)
}
