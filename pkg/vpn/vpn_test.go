package vpn

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/services/address"
	"github.com/mudler/edgevpn/pkg/vpn/packet/packettest"
)

func TestMain(m *testing.M) { nodetest.Main(m) }

// pipe is a device whose host is the test.
type pipe struct {
	toTunnel, toHost chan []byte
	closed           chan struct{}
}

func newPipe() *pipe {
	return &pipe{make(chan []byte, 64), make(chan []byte, 1024), make(chan struct{})}
}

func (p *pipe) Read(b []byte) (int, error) {
	select {
	case data := <-p.toTunnel:
		return copy(b, data), nil
	case <-p.closed:
		return 0, net.ErrClosed
	}
}

func (p *pipe) Write(b []byte) (int, error) {
	p.toHost <- slices.Clone(b)
	return len(b), nil
}

func (p *pipe) Close() error {
	close(p.closed)
	return nil
}

func (p *pipe) expect(t *testing.T, want []byte) {
	t.Helper()
	select {
	case got := <-p.toHost:
		if !bytes.Equal(got, want) {
			t.Fatalf("the host got\n% x, want\n% x", got, want)
		}
	case <-time.After(nodetest.Patience):
		t.Fatalf("the host never got % x", want)
	}
}

// member is a node with a tunnel, at 10.1.0.n.
type member struct {
	*VPN
	pipe *pipe
	addr netip.Addr
	stop func()
}

func startMember(t *testing.T, n *node.Node, host int, opts ...Option) *member {
	t.Helper()
	fixed := netip.MustParsePrefix(fmt.Sprintf("10.1.0.%d/24", host))
	m := &member{pipe: newPipe(), addr: fixed.Addr()}
	m.VPN = must(Open(append(opts, WithInterface(m.pipe))...))
	if err := m.Start(n); err != nil {
		t.Fatal(err)
	}
	held := must(address.Start(n, m.VPN, address.Config{Fixed: fixed}))
	m.stop = sync.OnceFunc(func() {
		if err := held.Close(); err != nil {
			t.Error(err)
		}
		m.Close()
	})
	t.Cleanup(m.stop)
	return m
}

func startMembers(t *testing.T, count int, opts ...Option) (members []*member) {
	t.Helper()
	for i, n := range nodetest.Nodes(t, count) {
		members = append(members, startMember(t, n, i+1, opts...))
	}
	waitRoutes(t, members...)
	return members
}

func waitRoutes(t *testing.T, members ...*member) {
	t.Helper()
	for _, m := range members {
		for _, other := range members {
			nodetest.Wait(t, "a route", func() bool { return m.routes.Load().lookup(other.addr) != nil || m.routes.Load().isOwn(other.addr) })
		}
	}
}

func (m *member) send(from, to netip.Addr, text string) []byte {
	data := packettest.Flow{From: from, To: to}.UDP(0, []byte(text))
	m.pipe.toTunnel <- data
	return data
}

func (m *member) reaches(t *testing.T, other *member) {
	t.Helper()
	other.pipe.expect(t, m.send(m.addr, other.addr, "hello"))
}

func (m *member) waitCounter(t *testing.T, which counter, least uint64) {
	t.Helper()
	nodetest.Wait(t, strings.Fields(counterNames)[which], func() bool { return m.counters[which].Load() >= least })
}

func (m *member) waitDirect(t *testing.T, other *member) {
	t.Helper()
	nodetest.Wait(t, "a direct path", func() bool {
		return must(m.Ping(t.Context(), other.node.ID())).Path == PathDirect
	})
}

func TestFirstPacketOpensASessionAndArrives(t *testing.T) {
	t.Parallel()
	m := startMembers(t, 2)
	a, b := m[0], m[1]
	if got := a.Peers(); len(got) != 1 || got[0].Path != PathIdle {
		t.Errorf("before any packet the peers are %+v", got)
	}
	a.reaches(t, b)
	a.pipe.expect(t, b.send(b.Addresses()[1], a.Addresses()[1], "over IPv6"))

	a.waitDirect(t, b)
	nodetest.Wait(t, "the traffic to show", func() bool {
		got := a.Peers()[0]
		return int(got.Endpoint.Port()) == b.socket.Port() && got.TxBytes == 33 && got.RxBytes == 57 && got.MTU == DefaultMTU
	})
	if received, sent := a.Traffic(); received != (Volume{1, 57}) || sent != (Volume{1, 33}) {
		t.Errorf("the totals are %+v received and %+v sent", received, sent)
	}
}

func TestBothEndsOpenAtOnce(t *testing.T) {
	t.Parallel()
	m := startMembers(t, 2)
	toB, toA := m[0].send(m[0].addr, m[1].addr, "to b"), m[1].send(m[1].addr, m[0].addr, "to a")
	m[1].pipe.expect(t, toB)
	m[0].pipe.expect(t, toA)
}

func TestPacketsOutOfPlaceAreDroppedAndCounted(t *testing.T) {
	t.Parallel()
	m := startMembers(t, 3)
	a, b, c := m[0], m[1], m[2]
	a.waitDirect(t, b)
	outside := netip.MustParseAddr("192.0.2.1")
	for _, source := range []netip.Addr{c.addr, b.addr, outside, netip.MustParseAddr("10.1.0.99")} {
		a.send(source, b.addr, "forged")
	}
	a.send(c.Addresses()[1], b.Addresses()[1], "forged")
	b.waitCounter(t, dropSource, 5)

	a.send(a.addr, outside, "no member has it")
	a.waitCounter(t, dropNoRoute, 1)

	pushy := *a.routes.Load()
	pushy.router = pushy.lookup(b.addr)
	nodetest.Wait(t, "a packet for b's LAN to be refused", func() bool {
		a.routes.Store(&pushy)
		a.send(a.addr, outside, "b is no router")
		return b.counters[dropDestination].Load() > 0
	})
	a.reaches(t, b)
}

func TestRouterCarriesOtherNetworksOnly(t *testing.T) {
	t.Parallel()
	m := startMembers(t, 3, WithRouterAddress("10.1.0.2"))
	a, router, c := m[0], m[1], m[2]
	outside := netip.MustParseAddr("192.0.2.1")
	router.pipe.expect(t, a.send(a.addr, outside, "out"))
	router.send(c.addr, a.addr, "forged")
	router.send(netip.MustParseAddr("10.1.0.99"), a.addr, "forged")
	a.pipe.expect(t, router.send(outside, a.addr, "back"))
	a.waitCounter(t, dropSource, 2)
}

func TestNoPacketIsLostToAChangeOfKeys(t *testing.T) {
	t.Parallel()
	m := startMembers(t, 2, WithRekeyInterval(MinRekeyInterval))
	a, b := m[0], m[1]
	a.waitDirect(t, b)
	b.waitDirect(t, a)
	first := a.remotes.find(b.node.ID()).outlet.Load().key
	nodetest.Wait(t, "several changes of keys", func() bool {
		for range 10 {
			a.reaches(t, b)
			b.reaches(t, a)
		}
		return a.counters[rekeys].Load()+b.counters[rekeys].Load() >= 5
	})
	if a.keys.find(first.Index) != nil {
		t.Error("the first key still opens datagrams")
	}
	if got := a.Peers()[0].Handshake; got != types.HandshakeHybrid {
		t.Errorf("the latest handshake was %q", got)
	}
}

func TestSessionIsMendedAfterARestart(t *testing.T) {
	t.Parallel()
	for name, silent := range map[string]bool{"with a farewell": false, "without": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := startMembers(t, 2)
			a, b := m[0], m[1]
			a.waitDirect(t, b)
			if silent {
				forgotten := make(chan struct{})
				b.post(b.remotes.find(a.node.ID()), func(c *controller) {
					c.forget()
					c.lastUse = time.Time{}
					close(forgotten)
				})
				<-forgotten
			} else {
				b.stop()
				b = startMember(t, b.node, 2)
				waitRoutes(t, a, b)
			}
			nodetest.Wait(t, "a packet to arrive", func() bool {
				a.send(a.addr, b.addr, "are you there")
				return len(b.pipe.toHost) > 0
			})
			a.waitDirect(t, b)
		})
	}
}

func TestEvictDropsOnlyThatPeersKeys(t *testing.T) {
	t.Parallel()
	m := startMembers(t, 3)
	a, b, c := m[0], m[1], m[2]
	indexOf := func(other *member) uint32 {
		a.waitDirect(t, other)
		return a.remotes.find(other.node.ID()).outlet.Load().key.Index
	}
	evicted, kept := indexOf(b), indexOf(c)
	a.Evict(func(id peer.ID) bool { return id != b.node.ID() })
	nodetest.Wait(t, "the key to go", func() bool { return a.keys.find(evicted) == nil })
	if a.keys.find(kept) == nil {
		t.Error("another peer's key went too")
	}
}

func TestRelaysAreRankedByDistance(t *testing.T) {
	members := startMembers(t, 4)
	m, others := members[0], []node.Member(nil)
	for _, other := range members[1:] {
		others = append(others, node.Member{ID: other.node.ID(), Live: true, Relay: true})
	}
	want := m.rankRelays(others, nil)
	slices.Reverse(want)
	for i, r := range want { // none has a session, which would measure it
		r.report = report{distance: time.Duration(20+i) * time.Millisecond}
	}
	if len(want) != 3 || !slices.Equal(m.rankRelays(others, nil), want) {
		t.Fatalf("the nearest of %d relays is not the first", len(want))
	}
	if want[2].report.distance = 19 * time.Millisecond; m.rankRelays(others, want)[0] != want[0] {
		t.Error("a millisecond has displaced the first")
	}
	if want[2].report.distance = 10 * time.Millisecond; m.rankRelays(others, want)[0] != want[2] {
		t.Error("half the distance has not displaced the first")
	}
	want[0].report.unfitAt = time.Now()
	if m.rankRelays(others, want)[2] != want[0] {
		t.Error("a relay with no direct path is not the last")
	}
}

func TestNodeWithoutAnInterfaceAnswersPings(t *testing.T) {
	t.Parallel()
	nodes := nodetest.Nodes(t, 2)
	a, bare := startMember(t, nodes[0], 1), must(Open(WithoutInterface()))
	defer bare.Close()
	if err := bare.Start(nodes[1]); err != nil {
		t.Fatal(err)
	}
	if got, err := a.Ping(t.Context(), nodes[1].ID()); err != nil || got.RTT <= 0 {
		t.Errorf("got %+v, %v", got, err)
	}
	a.send(a.Addresses()[len(a.Addresses())-1], a.remotes.find(nodes[1].ID()).derived, "nobody home")
	(&member{VPN: bare}).waitCounter(t, dropDestination, 1)
}

func TestRegisterRunsATunnelUntilTheNodeCloses(t *testing.T) {
	t.Parallel()
	network := nodetest.NewNetwork(t)
	a, device := startMember(t, network.Start("a"), 1), newPipe()
	options := must(Register(WithInterface(device), WithInterfaceAddress("10.1.0.2/24"), WithPacketMTU(1420)))
	b := network.New("b", append(options, nodetest.Bootstrap(a.node))...)
	ended := make(chan error)
	go func() { ended <- b.Start(t.Context()) }()
	nodetest.Wait(t, "a packet to arrive", func() bool {
		a.send(a.addr, netip.MustParseAddr("10.1.0.2"), "hello")
		return len(device.toHost) > 0
	})
	b.Close()
	if err := <-ended; err != nil {
		t.Error(err)
	}
	<-device.closed
}

func TestAProgramsOwnDeviceMayHaveItsAddressOnTheHost(t *testing.T) {
	t.Parallel()
	lans := must(address.HostLANs(""))
	i := slices.IndexFunc(lans, func(l address.LAN) bool { return address.CheckSubnet(l.Prefix) == nil })
	if i < 0 {
		t.Skip("this host has no IPv4 network to stand for the device's")
	}
	own := netip.PrefixFrom(lans[i].Prefix.Addr().Next(), lans[i].Prefix.Bits())
	device := &addressedPipe{pipe: newPipe()}
	n := nodetest.NewNetwork(t).New("a", must(Register(WithInterface(device), WithInterfaceAddress(own.String())))...)
	ended := make(chan error)
	go func() { ended <- n.Start(t.Context()) }()
	defer func() { n.Close(); <-ended }()
	nodetest.Wait(t, "the address to be in use", func() bool {
		_, given := device.given.Load(own)
		return given
	})
}

// addressedPipe remembers every address that it was given.
type addressedPipe struct {
	*pipe
	given sync.Map
}

func (p *addressedPipe) SetAddresses(want []netip.Prefix) error {
	for _, prefix := range want {
		p.given.Store(prefix, true)
	}
	return nil
}

// stubbornPipe cannot remove an address while it is stuck.
type stubbornPipe struct {
	*pipe
	stuck bool
	has   []netip.Prefix
}

func (p *stubbornPipe) SetAddresses(want []netip.Prefix) error {
	if p.stuck {
		return platform.ErrAddressStays
	}
	p.has = want
	return nil
}

func TestAnAddressThatCannotBeRemovedIsNotForgotten(t *testing.T) {
	device, own := &stubbornPipe{pipe: newPipe()}, netip.MustParsePrefix("10.1.0.1/24")
	v := must(Open(WithInterface(device)))
	defer v.Close()
	if err := v.SetAddress(own); err != nil {
		t.Fatal(err)
	}
	if device.stuck = true; v.SetAddress(netip.Prefix{}) == nil || !slices.Contains(v.Overlay(), own) {
		t.Errorf("after a removal that failed, the tunnel has %v", v.Overlay())
	}
	if device.stuck = false; v.SetAddress(netip.Prefix{}) != nil || len(device.has) > 0 {
		t.Errorf("after the next, the device has %v", device.has)
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	for i, option := range []Option{
		WithInterfaceName(""), WithInterfaceName("sixteen-letters!"), WithInterfaceName("tun%d"),
		WithInterfaceMTU(MinMTU - 1), WithInterfaceMTU(MaxMTU + 1), WithInterfaceAddress("10.1.0.1"),
		WithRouterAddress("router"), WithTimeout("15"), WithConcurrency(0), WithRekeyInterval(0),
	} {
		if _, err := Register(option); err == nil {
			t.Errorf("option %d was taken", i)
		}
	}
}

func TestEveryCounterHasAName(t *testing.T) {
	if got := len(new(VPN).Counters()); got != int(counterCount) {
		t.Errorf("%d names for %d counters", got, counterCount)
	}
}
