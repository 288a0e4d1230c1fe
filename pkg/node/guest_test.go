package node_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	libp2pprotocol "github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/recovery"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

func TestAGuestIsServedNothingElse(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	w, root := nodetest.NewNetwork(t), t.TempDir()
	var err error
	w.Token, _, err = trust.Create(root, recovery.New())
	check(err)
	dir, err := state.Open(root, w.Token.ID(), state.RoleVPN)
	check(err)
	host := w.StartAlone("host", node.WithState(dir))
	const own = "/example/1"
	host.Handle(own, func(s network.Stream) { _, _ = s.Write([]byte("secret")) })

	directory, err := host.Trust().Directory()
	check(err)
	admin, err := directory.Roster().Admin(dir.Identity(), time.Now())
	check(err)
	invite, statement, err := trust.NewInvite(admin, w.Token, trust.InviteTerms{
		Tags: []string{protocol.GuestTag}, Member: roster.Terms{Relays: []peer.ID{host.ID()}}, Expires: time.Now().Add(time.Hour), Uses: 1, Peers: host.ListenAddrs(),
	})
	check(err)
	if !host.Trust().MayAsk("stranger") {
		t.Error("a network without guests keeps strangers from its DHT")
	}
	check(host.Trust().Submit(statement.Text()))
	if host.Trust().MayAsk("stranger") {
		t.Error("the invite's holder can ask the DHT before it joins")
	}
	guest := w.StartAlone("guest", node.WithNetwork(invite))
	nodetest.WaitMember(t, guest, host.ID())
	nodetest.WaitMember(t, host, guest.ID())

	ctx, cancel := context.WithTimeout(t.Context(), nodetest.Patience)
	defer cancel()
	for _, id := range []libp2pprotocol.ID{protocol.ReplicationProtocol, protocol.TokenProtocol, own} {
		if _, err := host.OpenStream(ctx, guest.ID(), id); !errors.Is(err, link.ErrNotSupported) {
			t.Errorf("the member opens %s to the guest: %v", id, err)
		}
		// A guest that does not mind its own side's rules.
		s, err := guest.Host().Network().ConnsToPeer(host.ID())[0].NewStream(ctx)
		check(err)
		if err = multistream.SelectProtoOrFail(id, s); err == nil {
			_, err = s.Read(make([]byte, 1))
		}
		if reset, ok := errors.AsType[*network.StreamError](err); !ok || reset.ErrorCode != network.StreamGated {
			t.Errorf("the guest is served %s: %v", id, err)
		}
	}

	// It has no neighbour to replicate its last write to.
	w.Stop(guest)
	waitState(t, host, guest.ID(), types.MemberStopped)
}
