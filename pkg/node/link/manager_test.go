package link

import (
	"errors"
	"io"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/mudler/edgevpn/pkg/node/transport"
)

func TestAStreamMovesToTCPWhenUDPDies(t *testing.T) {
	t.Parallel()
	a, b := start(t, setup{}), start(t, setup{})
	a.join(t, b, b.quic)
	a.know(b, b.quic, b.tcp)
	a.udp.down.Store(true)
	if err := a.echo(within(t), b.id, 100); err != nil {
		t.Fatal(err)
	}
	if l, _ := a.Link(b.id); l.Kind != transport.TCP {
		t.Errorf("the link is %+v", l)
	}
}

func TestABetterLinkReplacesAWorseOneButCutsNoStream(t *testing.T) {
	t.Parallel()
	a, b := start(t, setup{}), start(t, setup{})
	a.join(t, b, b.tcp)
	old := must(a.OpenStream(within(t), b.id, echoProtocol))
	if err := a.Dial(within(t), b.id, []transport.Route{{Addr: b.quic}}); err != nil {
		t.Fatal(err)
	}
	for range 2 * spareTicks {
		a.inspect(false)
		// Both links answer between ticks, or ticks this quick would find them dead.
		_, _ = old.Write([]byte{1})
		if _, err := old.Read(make([]byte, 1)); err != nil {
			t.Fatalf("the old stream: %v", err)
		}
		if err := a.echo(within(t), b.id, 1); err != nil {
			t.Fatal(err)
		}
	}
	if !a.Superseded(old.Conn()) {
		t.Fatal("the old link is still the best")
	}
	_ = old.Reset()
	eventually(t, "the old link to close", old.Conn().IsClosed)
}

func TestOnlyLinksThatNobodyNeedsAreClosed(t *testing.T) {
	t.Parallel()
	hub, kept, idle := start(t, setup{}), start(t, setup{}), start(t, setup{})
	kept.join(t, hub, hub.quic)
	idle.join(t, hub, hub.quic)
	defer kept.Keep(hub.id)()
	eventually(t, "both links", func() bool { return len(hub.Links()) == 2 })
	for _, m := range []*member{hub, kept, idle} {
		m.mu.Lock()
		for _, r := range m.peers {
			r.unused = idleTicks - 2
		}
		m.mu.Unlock()
	}
	eventually(t, "the idle link to close", func() bool { return len(idle.Links()) == 0 && len(hub.Links()) == 1 })
	if err := hub.echo(within(t), kept.id, 1); err != nil { // the hub has no address for it
		t.Fatal(err)
	}
}

func TestARestartIsNoClone(t *testing.T) {
	t.Parallel()
	hub, first := start(t, setup{}), start(t, setup{})
	first.join(t, hub, hub.quic)
	eventually(t, "the link", func() bool { return len(hub.Links()) == 1 })
	first.udp.down.Store(true) // as after a crash, it says no goodbye
	second := start(t, setup{key: first.key})
	second.join(t, hub, hub.quic)
	if err := hub.echo(within(t), second.id, 100); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the dead link to go", func() bool { return len(hub.host.Network().ConnsToPeer(first.id)) == 1 })
	if len(hub.DuplicatedPeers())+len(second.Duplicates()) > 0 {
		t.Errorf("cloned %v, duplicates %v", hub.DuplicatedPeers(), second.Duplicates())
	}
}

func TestACloneIsBenchedUntilTheFirstLeaves(t *testing.T) {
	t.Parallel()
	hub, first := start(t, setup{}), start(t, setup{})
	first.join(t, hub, hub.quic)
	eventually(t, "the link", func() bool { return len(hub.Links()) == 1 })
	second := start(t, setup{key: first.key})
	second.know(hub, hub.quic)
	_ = second.Connect(within(t), hub.id) // it may be on standby already
	eventually(t, "all three to know", func() bool {
		return len(first.Duplicates()) == 1 && len(second.Duplicates()) == 1 && len(hub.DuplicatedPeers()) == 1
	})
	if err := second.echo(within(t), hub.id, 1); !errors.Is(err, ErrDuplicate) {
		t.Errorf("the clone: %v", err)
	}
	if err := first.echo(within(t), hub.id, 1); err != nil {
		t.Errorf("the first: %v", err)
	}
	_ = first.Close()
	eventually(t, "the report to be withdrawn", func() bool { return len(second.Duplicates()) == 0 })
	if err := second.echo(within(t), hub.id, 1); err != nil || hub.Counters()["links_admitted"] != 2 {
		t.Errorf("after the first left: %v, %v", err, hub.Counters())
	}
}

func startRelay(t *testing.T, bitsPerSecond int64) (relay, caller, callee *member) {
	t.Helper()
	relay, caller, callee = start(t, setup{}), start(t, setup{}), start(t, setup{})
	service := must(relay.ServeRelay(bitsPerSecond))
	t.Cleanup(func() { _ = service.Close() })
	callee.know(relay, relay.quic)
	must(client.Reserve(within(t), callee.RelayClient(), peer.AddrInfo{ID: relay.id}))
	caller.know(relay, relay.tcp)
	caller.know(callee, transport.Via(relay.id))
	return relay, caller, callee
}

func TestRelayHasNoCapsAndServesOnlyMembers(t *testing.T) {
	t.Parallel()
	relay, caller, callee := startRelay(t, 0)
	const size = 1 << 20 // libp2p's default cap is an eighth of this
	if err := caller.echo(within(t), callee.id, size); err != nil {
		t.Fatal(err)
	}
	if l, _ := caller.Link(callee.id); l.Kind != transport.Circuit || l.Limited || relay.Counters()["circuit_relayed_bytes"] < 2*size {
		t.Errorf("link %+v, counters %v", l, relay.Counters())
	}

	stranger := start(t, setup{Config: Config{Secret: [32]byte{1}}})
	s := openRaw(t, stranger, relay, "/libp2p/circuit/relay/0.2.0/hop")
	_, _ = s.Write([]byte{2, 8, 0}) // RESERVE
	if got, err := io.ReadAll(s); len(got) > 0 || err == nil {
		t.Errorf("a stranger's reservation got %x, %v", got, err)
	}
}

func TestARelayThatIsOutOfReachHoldsUpNoOther(t *testing.T) {
	usual := client.DialRelayTimeout
	t.Cleanup(func() { client.DialRelayTimeout = usual })
	client.DialRelayTimeout = time.Hour // so that being held up is failing
	relay, caller, callee := startRelay(t, 0)
	gone, silent := start(t, setup{}), must(manet.Listen(ma.StringCast("/ip4/127.0.0.1/tcp/0")))
	defer silent.Close()
	caller.know(gone, silent.Multiaddr())
	caller.join(t, callee, transport.Via(gone.id), transport.Via(relay.id))
}

func TestRelayKeepsToItsRate(t *testing.T) {
	t.Parallel()
	_, caller, callee := startRelay(t, 2_000_000)
	began := time.Now()
	if err := caller.echo(within(t), callee.id, 100_000); err != nil {
		t.Fatal(err)
	}
	// 200 kB cross the relay, at 250 kB a second after a burst of 25 kB.
	if took := time.Since(began); took < 700*time.Millisecond {
		t.Errorf("it took only %v", took)
	}
}
