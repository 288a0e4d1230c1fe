package platform

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/godbus/dbus/v5"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	resolvedName    = "org.freedesktop.resolve1"
	resolvedObject  = "/org/freedesktop/resolve1"
	resolvedManager = resolvedName + ".Manager"

	firstAnswerWait = 500 * time.Millisecond
)

// The structures of org.freedesktop.resolve1(5).
type (
	resolvedDomain struct {
		Name      string
		RouteOnly bool
	}
	resolvedServer struct {
		Family  int32
		Address []byte
	}
	resolvedServerWithPort struct {
		Family  int32
		Address []byte
		Port    uint16
		TLSName string
	}
	resolvedLinkServer struct {
		Index, Family int32
		Address       []byte
	}
)

// followResolved applies again whenever the servers of systemd-resolved change.
func followResolved(s busService) *follower {
	s.name, s.object, s.signal = resolvedName, resolvedObject, "PropertiesChanged"
	return follow(s)
}

func resolvedServers(ctx context.Context, bus *dbus.Conn) ([]resolvedLinkServer, error) {
	return busProperty[[]resolvedLinkServer](ctx, bus.Object(resolvedName, resolvedObject), resolvedManager, "DNS")
}

// resolvedLink is the tunnel's settings in systemd-resolved. They all belong to the
// interface, which is never the default route for DNS. So they go when the interface
// goes, and whatever happens to the daemon, other names resolve as they did.
type resolvedLink struct {
	name    string
	server  netip.AddrPort
	domains atomic.Pointer[[]string]

	// What it was last told.
	index int32
	told  *[]string
}

func (l *resolvedLink) apply(ctx context.Context, bus *dbus.Conn) error {
	servers, err := resolvedServers(ctx, bus)
	if err != nil {
		return err
	}
	link, err := netlink.LinkByName(l.name)
	if err != nil {
		return err
	}
	index, names := int32(link.Attrs().Index), l.domains.Load()
	family, address := int32(unix.AF_INET6), l.server.Addr().AsSlice()
	if index == l.index && names == l.told &&
		slices.ContainsFunc(servers, func(s resolvedLinkServer) bool { return s.Index == index && slices.Equal(s.Address, address) }) {
		return nil
	}
	l.index, l.told = index, nil

	// Only the confirmed names are searched: a member that called itself "nas" or
	// "wpad" would capture that short name from the host's own network.
	var domains []resolvedDomain
	for _, name := range *names {
		domains = append(domains, resolvedDomain{Name: name, RouteOnly: name != protocol.ConfirmedDomain})
	}
	if l.server.Addr().Is4() {
		family = unix.AF_INET
	}
	type call struct {
		method   string
		argument any
	}
	setServer := call{"SetLinkDNSEx", []resolvedServerWithPort{{Family: family, Address: address, Port: l.server.Port()}}}
	if l.server.Port() == portDNS { // the older method will do, which systemd had before 246
		setServer = call{"SetLinkDNS", []resolvedServer{{family, address}}}
	}
	// The server comes last: with no domains it would be asked everything.
	for _, c := range []call{
		{"SetLinkDefaultRoute", false}, {"SetLinkDomains", domains},
		{"SetLinkDNSSEC", "no"}, {"SetLinkDNSOverTLS", "no"}, {"SetLinkLLMNR", "no"}, setServer,
	} {
		err := bus.Object(resolvedName, resolvedObject).CallWithContext(ctx, resolvedManager+"."+c.method, dbus.FlagNoAutoStart, index, c.argument).Err
		if err != nil {
			return fmt.Errorf("%s: %w", c.method, err)
		}
	}
	l.told = names
	return nil
}

func (l *resolvedLink) revert(ctx context.Context, bus *dbus.Conn) {
	bus.Object(resolvedName, resolvedObject).CallWithContext(ctx, resolvedManager+".RevertLink", dbus.FlagNoAutoStart, l.index)
}

// watchLinkResolvers gives changed the other links' servers of systemd-resolved, whose files leave out those for some domains alone.
// It returns after the first time, unless that takes long.
func watchLinkResolvers(tunnel string, changed func([]netip.Addr)) (stop func()) {
	asked := make(chan struct{}, 1)
	f := followResolved(busService{report: func(error) { wake.Up(asked) }, apply: func(ctx context.Context, bus *dbus.Conn) error {
		servers, err := resolvedServers(ctx, bus)
		if err != nil { // it will ask the same ones when it is back
			return err
		}
		var addrs []netip.Addr
		own, err := netlink.LinkByName(tunnel)
		for _, s := range servers {
			if err != nil || int(s.Index) != own.Attrs().Index {
				addrs = append(addrs, addrOf(s.Address))
			}
		}
		changed(addrs)
		return nil
	}})
	select {
	case <-asked:
	case <-time.After(firstAnswerWait):
	}
	return f.close
}
