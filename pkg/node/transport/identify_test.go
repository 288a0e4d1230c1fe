package transport

import (
	"context"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	ma "github.com/multiformats/go-multiaddr"
)

// startHost returns a host that lists what addrs gives, and the loopback address at which it listens.
func startHost(t *testing.T, addrs func() []ma.Multiaddr) (*Host, ma.Multiaddr) {
	t.Helper()
	key, _, err := crypto.GenerateEd25519Key(nil)
	check(t, err)
	h, err := New(Config{Key: key, Addrs: addrs, Forbidden: func(a netip.Addr) bool { return !a.IsLoopback() }})
	check(t, err)
	t.Cleanup(func() { _ = h.Close() })
	check(t, h.Start(h))
	check(t, h.Listen(ma.StringCast("/ip4/127.0.0.1/tcp/0")))
	return h, ma.FilterAddrs(h.swarm.ListenAddresses(), func(addr ma.Multiaddr) bool { return KindOf(addr) == TCP })[0]
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestASlowHostListsNothingPrivateOnceItIsExposed(t *testing.T) {
	private, public := ma.StringCast("/ip4/192.168.1.2/tcp/1"), ma.StringCast("/ip4/203.0.113.7/tcp/1")
	var stall atomic.Bool
	h, at := startHost(t, func() []ma.Multiaddr {
		if stall.Swap(false) {
			time.Sleep(500 * time.Millisecond)
		}
		return []ma.Multiaddr{private, public}
	})
	listed := func() []ma.Multiaddr {
		visitor, _ := startHost(t, func() []ma.Multiaddr { return nil })
		conn, err := visitor.Dial(context.Background(), h.ID(), []Route{{Addr: at}})
		check(t, err)
		<-visitor.IDService().IdentifyWait(conn)
		return visitor.Peerstore().Addrs(h.ID())
	}
	if got := listed(); len(got) != 2 {
		t.Fatalf("at first it lists %v", got)
	}
	stall.Store(true)
	check(t, h.hearsay.gater.expose())
	if got := listed(); len(got) != 1 || !got[0].Equal(public) {
		t.Errorf("then it lists %v", got)
	}
}
