package platform

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const fakeTunnel = "utun7"

// fakeHost has one routing table, which takes no second route to a prefix. It is its own Monitor.
type fakeHost struct {
	mu        sync.Mutex
	absent    bool
	up        bool
	addresses []netip.Prefix
	table     map[netip.Prefix]string
	autoRoute bool         // an address brings a route to its subnet
	refused   netip.Prefix // as an address
	changes   int
	notices   chan struct{}
}

func newFakeHost(others ...string) *fakeHost {
	h := &fakeHost{table: map[netip.Prefix]string{}, notices: make(chan struct{}, 1)}
	for _, to := range prefixList(append(others, "0.0.0.0/0")...) {
		h.table[to] = "en0"
	}
	return h
}

func prefixList(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

func (h *fakeHost) change(do func() error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.changes++
	select {
	case h.notices <- struct{}{}:
	default:
	}
	return do()
}

func (h *fakeHost) read() (all Interfaces, routes []Route, _ error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	tunnel := Interface{Interface: net.Interface{Name: fakeTunnel}}
	if h.up {
		tunnel.Flags = net.FlagUp
	}
	for _, p := range h.addresses {
		tunnel.Addresses = append(tunnel.Addresses, Address{Prefix: p})
	}
	for to, name := range h.table {
		routes = append(routes, Route{To: to, Interface: name})
	}
	if !h.absent {
		all = Interfaces{tunnel}
	}
	return all, routes, nil
}

func (h *fakeHost) setUp(net.Interface, int) error {
	return h.change(func() error { h.up = true; return nil })
}

func (h *fakeHost) addAddress(_ net.Interface, p netip.Prefix) error {
	return h.change(func() error {
		if p == h.refused {
			return errors.New("refused")
		}
		if h.addresses = append(h.addresses, p); h.autoRoute && h.table[p.Masked()] == "" {
			h.table[p.Masked()] = fakeTunnel
		}
		return nil
	})
}

func (h *fakeHost) removeAddress(_ net.Interface, p netip.Prefix) error {
	return h.change(func() error {
		h.addresses = slices.DeleteFunc(h.addresses, func(q netip.Prefix) bool { return p == q })
		return nil
	})
}

func (h *fakeHost) addRoute(_ net.Interface, to netip.Prefix) error {
	return h.change(func() error {
		if h.table[to] != "" {
			return errors.New("file exists")
		}
		h.table[to] = fakeTunnel
		return nil
	})
}

func (h *fakeHost) removeRoute(_ net.Interface, to netip.Prefix) error {
	return h.change(func() error { delete(h.table, to); return nil })
}

func (h *fakeHost) Run(ctx context.Context, changed func(bool)) { dispatch(ctx, h.notices, changed) }
func (*fakeHost) Close()                                        {}

// tunnels reports whether the longest prefix that holds addr leads into the tunnel.
func (h *fakeHost) tunnels(addr netip.Addr) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for bits := addr.BitLen(); bits >= 0; bits-- {
		if name := h.table[netip.PrefixFrom(addr, bits).Masked()]; name != "" {
			return name == fakeTunnel
		}
	}
	return false
}

func (h *fakeHost) want(t *testing.T, inTunnel, beside string) {
	t.Helper()
	for addrs, want := range map[string]bool{inTunnel: true, beside: false} {
		for addr := range strings.FieldsSeq(addrs) {
			if h.tunnels(netip.MustParseAddr(addr)) != want {
				t.Errorf("%s goes into the tunnel: %v, by %v", addr, !want, h.table)
			}
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// elapse lets time pass in a bubble, and what follows from that happen.
func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func openFake(t *testing.T, h *fakeHost, addresses ...string) Link {
	t.Helper()
	link, err := openAdapterLink(h, LinkConfig{Name: fakeTunnel, MTU: 1408}, h)
	must(t, err)
	t.Cleanup(func() { must(t, link.Close()) })
	must(t, link.SetAddresses(prefixList(addresses...)))
	return link
}

func TestAnAdapterFollowsItsAddresses(t *testing.T) {
	for _, autoRoute := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			h := newFakeHost("10.1.0.128/26")
			h.autoRoute, h.refused = autoRoute, netip.MustParsePrefix("fd01::1/64")
			link := openFake(t, h, "10.1.0.1/24", "fd00::1/64")
			h.want(t, "10.1.0.2 10.1.0.53 fd00::2", "10.1.0.130 10.1.1.1")

			link.Spare([]Spared{{Addr: netip.MustParseAddr("10.1.0.53")}})
			h.want(t, "10.1.0.2 10.1.0.52 10.1.0.255", "10.1.0.53 10.1.0.130")

			must(t, h.addRoute(net.Interface{}, netip.MustParsePrefix("172.16.0.0/16"))) // the user's
			if err := link.SetAddresses(prefixList("10.2.0.1/24", "fd01::1/64")); err == nil || errors.Is(err, ErrAddressStays) {
				t.Errorf("a refused address gives %v", err)
			}
			elapse(time.Minute)
			h.want(t, "10.2.0.2 172.16.0.1", "10.1.0.2 fd00::2 fd01::2")
			if !slices.Equal(h.addresses, prefixList("10.2.0.1/24")) || link.Fault() != nil {
				t.Errorf("the addresses are %v, with the fault %v", h.addresses, link.Fault())
			}
		})
	}
}

func TestAnAdapterIsRepairedAndThenLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newFakeHost()
		link := openFake(t, h, "10.1.0.1/24")
		var repaired error
		link.OnRepair(func(fault error) { repaired = fault })
		elapse(time.Second)
		must(t, h.change(func() error {
			h.up, h.addresses, h.refused, h.changes = false, nil, h.addresses[0], 0
			clear(h.table)
			return nil
		}))
		elapse(10 * time.Second)
		if link.Fault() == nil || h.changes > 20 {
			t.Errorf("while the repair fails, the fault is %v after %d attempts", link.Fault(), h.changes)
		}
		must(t, h.change(func() error { h.refused = netip.Prefix{}; return nil }))
		elapse(2 * time.Second)
		if h.want(t, "10.1.0.2", ""); link.Fault() != nil || repaired == nil || !h.up || len(h.addresses) != 1 {
			t.Errorf("the fault is %v, and %v was repaired", link.Fault(), repaired)
		}
		must(t, h.change(func() error { h.changes = 0; return nil }))
		if elapse(time.Minute); h.changes != 0 {
			t.Errorf("a sound interface was changed %d times", h.changes)
		}
	})
}

func TestANewAdapterIsWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newFakeHost()
		h.absent = true
		if _, err := openAdapterLink(h, LinkConfig{Name: fakeTunnel}, h); err == nil {
			t.Error("an interface that never came was opened")
		}
		time.AfterFunc(15*time.Second, func() { _ = h.change(func() error { h.absent = false; return nil }) })
		openFake(t, h, "10.1.0.1/24")
	})
}

// longest returns the length of the longest of the prefixes that holds addr, or -1.
func longest(prefixes []netip.Prefix, addr netip.Addr) int {
	bits := -1
	for _, p := range prefixes {
		if p.Contains(addr) {
			bits = max(bits, p.Bits())
		}
	}
	return bits
}

// Linux gives the tunnel a table of its own, in which the longest of Routes and Direct wins, and Direct a tie.
func TestOneTableRoutesAsThePlanSays(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	some := func(longest int) (all []netip.Prefix) {
		for range random.IntN(5) {
			all = append(all, netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 9, 0, byte(random.IntN(256))}), 24+random.IntN(longest-23)).Masked())
		}
		return all
	}
	for range 300 {
		h := newFakeHost()
		pushed := some(29) // by a hostile DHCP server
		for _, to := range pushed {
			h.table[to] = "en0"
		}
		routing := &adapterRouting{calls: h, system: MacOS, tunnel: fakeTunnel}
		for _, plan := range []Plan{{Routes: some(31), Direct: some(32)}, {Routes: some(31), Direct: some(32)}, {}} {
			must(t, routing.Apply(plan))
			for last := range 256 {
				addr := netip.AddrFrom4([4]byte{10, 9, 0, byte(last)})
				if want := longest(plan.Routes, addr) > longest(plan.Direct, addr); h.tunnels(addr) != want {
					t.Fatalf("%s goes into the tunnel: %v, with routes %v, direct %v and pushed %v", addr, !want, plan.Routes, plan.Direct, pushed)
				}
			}
			before := h.changes
			if must(t, routing.Apply(plan)); h.changes != before {
				t.Fatalf("the same plan changed the host again: %+v", plan)
			}
		}
	}
}

func TestAnAdaptersRoutingKeepsToItsPart(t *testing.T) {
	h := newFakeHost()
	routing := &adapterRouting{calls: h, system: Windows, tunnel: fakeTunnel}
	must(t, routing.Apply(Plan{Overlay: prefixList("10.1.0.1/24"), Routes: prefixList("10.0.0.0/8", "fd07::/64"), Direct: prefixList("10.1.0.53/32")}))
	h.want(t, "10.1.1.1", "10.1.0.2 10.1.0.53 fd07::1")
	for _, plan := range []Plan{{UseExit: true}, {OfferExit: true}, {Offered: prefixList("10.5.0.0/24")}} {
		if err := routing.Apply(plan); err == nil || !strings.Contains(err.Error(), "not available on Windows") {
			t.Errorf("%+v gives %v", plan, err)
		}
	}
	h.absent = true
	must(t, routing.Apply(Plan{}))
}

func TestATableIsRead(t *testing.T) {
	own, gateway := netip.MustParsePrefix("192.168.1.5/24"), netip.MustParseAddr("192.168.1.1")
	all := Interfaces{
		{Interface: net.Interface{Index: 1, Name: "lo0", Flags: net.FlagUp | net.FlagLoopback}},
		{Interface: net.Interface{Index: 2, Name: "en0", Flags: net.FlagUp, HardwareAddr: make([]byte, 6)}, Addresses: []Address{{Prefix: own}}},
		{Interface: net.Interface{Index: 3, Name: "utun0", Flags: net.FlagUp}},
		{Interface: net.Interface{Index: 4, Name: "unplugged", HardwareAddr: make([]byte, 6)}},
	}
	row := func(to string, via netip.Addr, index int) tableRow {
		return tableRow{netip.MustParsePrefix(to), via, index}
	}
	none := netip.IPv4Unspecified()
	routes := all.routesOf([]tableRow{
		row("0.0.0.0/0", netip.MustParseAddr("10.8.0.1"), 3), row("0.0.0.0/0", gateway, 2), row("192.168.1.0/24", none, 2), row("128.0.0.0/1", none, 3),
		row("192.168.1.5/32", none, 1), row("224.0.0.0/4", none, 2), row("255.255.255.255/32", none, 2), row("fe80::/64", none, 2), row("10.0.0.0/8", none, 9), {index: 2},
		row("10.0.0.0/24", none, 4),
	})
	if len(routes) != 4 || routes[0].Learned || !routes[1].Learned || routes[1].OnLink || !routes[2].OnLink {
		t.Fatalf("the routes are %+v", routes)
	}
	if got := all.gatewayFor(own.Addr(), routes); got != gateway {
		t.Errorf("the gateway is %v", got)
	}
	for addr, want := range map[string]bool{"192.168.1.9": true, "198.51.100.1": false, "10.0.0.1": false, "2001:db8::1": false} {
		if onLinkIn(routes, netip.MustParseAddr(addr)) != want {
			t.Errorf("%s is on the link: %v", addr, !want)
		}
	}
}
