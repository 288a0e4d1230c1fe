//go:build !linux

package platform

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"go.uber.org/zap"
)

// OpenLink sets an interface up as c says. One that is removed is not made again.
func OpenLink(c LinkConfig, _ func(index int) error) (Link, error) {
	monitor, err := OpenMonitor()
	if err != nil {
		return nil, err
	}
	_ = SweepHosts() // a run that crashed may have left rules that lead nowhere
	return openAdapterLink(hostCalls{}, c, monitor)
}

// OpenRouting returns the routing of the named interface, which needs no record.
func OpenRouting(tunnel string, _ RoutingRecord, _ RecordStore, _ *zap.Logger) (Routing, error) {
	return &adapterRouting{calls: hostCalls{}, system: This, tunnel: tunnel}, nil
}

type noFirewall struct{}

// OpenFirewall returns one that refuses to block anything.
func OpenFirewall(string) Firewall { return noFirewall{} }

func (noFirewall) Apply(b Block) error {
	if !b.Diverts() && len(b.Overlay) == 0 {
		return nil
	}
	return This.CheckBlock()
}

// ObserveBlock finds nothing.
func ObserveBlock(tunnel string) Block { return Block{Interface: tunnel} }

// ReadPolicy finds none.
func (Interfaces) ReadPolicy() (Policy, error) { return Policy{}, nil }

// ForwardingState never changes.
func ForwardingState() string { return "" }

// Diverted is false.
func Diverted() bool { return false }

// WatchFirewall fails.
func WatchFirewall(func()) (stop func(), err error) { return nil, errors.ErrUnsupported }

// OpenDNS sets the host up as c says, and keeps it so.
func OpenDNS(c DNSConfig) DNS { return openRuleDNS(hostRules, c) }

// SweepHosts removes the DNS rules of daemons that have died.
func SweepHosts() error { return sweepRules(hostRules, dnsRule.isAbandoned) }

// KeepsName reports whether the host's settings, where they outlast an interface, hold that name or domain of ours.
func KeepsName(name string) (bool, error) {
	rules, err := rulesIn(hostRules)
	return slices.ContainsFunc(rules, func(r dnsRule) bool { return r.domain == name }), err
}

type plainSockets struct{}

// HostSockets returns ones that have no marks.
func HostSockets() Sockets { return plainSockets{} }

func (plainSockets) Apply(_ syscall.RawConn, want SocketOptions) error {
	if want.Interface != "" {
		return This.NeedsLinux("a socket that is bound to the tunnel", "use the mode Userspace, or package net with the node's overlay address")
	}
	return nil
}

func (plainSockets) Owner(_, _ netip.AddrPort) (uid int, err error) {
	return 0, errors.New("this system does not name the caller")
}

// OpenService returns the service of a further network, or for "" the main one, for root to change.
func OpenService(instance string) (Service, error) {
	if err := checkInstance(instance); err != nil {
		return Service{}, err
	}
	if !IsRoot() {
		return Service{}, errors.New("changing services needs all privileges: " + This.Root())
	}
	return hostService(instance)
}

// CurrentService finds none, since no service has a block here.
func CurrentService() (s Service, found bool) { return s, false }

// Supervise waits until ctx ends. In a service it also says that the daemon is ready, and gives up once check keeps failing.
func Supervise(ctx context.Context, log *zap.Logger, check func(context.Context) error) {
	superviseRun(ctx, log, check)
}

// PassedListener returns nil.
func PassedListener() net.Listener { return nil }

// ReadInterfaces lists the host's interfaces.
func ReadInterfaces() (all Interfaces, err error) {
	interfaces, err := net.Interfaces()
	for _, i := range interfaces {
		found := Interface{Interface: i}
		addrs, _ := i.Addrs() // fails for an interface that has just gone
		for _, a := range addrs {
			if n, ok := a.(*net.IPNet); ok {
				found.Addresses = append(found.Addresses, Address{Prefix: prefixOf(n)})
			}
		}
		all = append(all, found)
	}
	return all, err
}

// Routes lists the host's routes, given all its interfaces.
func (all Interfaces) Routes() ([]Route, error) {
	rows, err := readTable()
	return all.routesOf(rows), err
}

// hostCalls is the system's adapterCalls.
type hostCalls struct{}

func (hostCalls) read() (Interfaces, []Route, error) {
	interfaces, listErr := ReadInterfaces()
	routes, routeErr := interfaces.Routes()
	return interfaces, routes, errors.Join(listErr, routeErr)
}

// OnLink reports whether the host reaches addr with no router between them.
func OnLink(addr netip.Addr) (bool, error) {
	_, routes, err := hostCalls{}.read()
	return onLinkIn(routes, addr), err
}

// AnswerFrom leaves the choice to the system.
func AnswerFrom(Local, netip.Addr, bool) Local { return Local{} }

// routeTo has the system pick the source. Connecting a UDP socket sends nothing.
func routeTo(far net.IP) (route DefaultRoute) {
	conn, err := net.DialUDP("udp", nil, &net.UDPAddr{IP: far, Port: 9})
	if err != nil {
		return route
	}
	defer conn.Close()
	if local, ok := conn.LocalAddr().(*net.UDPAddr); ok {
		route.Source = addrOf(local.IP)
	}
	interfaces, routes, _ := hostCalls{}.read() // the source alone serves too
	route.Gateway = interfaces.gatewayFor(route.Source, routes)
	return route
}
