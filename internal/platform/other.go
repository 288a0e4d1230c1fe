//go:build !linux

package platform

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"go.uber.org/zap"
)

// pollInterval is how often the host is read, for want of notices.
const pollInterval = 5 * time.Second

var errNotLinux = errors.New("the tunnel interface and its routes need Linux: on this system, run with --userspace")

// OpenLink fails.
func OpenLink(LinkConfig, func(index int) error) (Link, error) { return nil, errNotLinux }

// OpenRouting fails.
func OpenRouting(string, RoutingRecord, RecordStore, *zap.Logger) (Routing, error) {
	return nil, errNotLinux
}

type noFirewall struct{}

// OpenFirewall returns one that refuses every Block.
func OpenFirewall(string) Firewall { return noFirewall{} }

func (noFirewall) Apply(Block) error { return errNotLinux }

// ObserveBlock finds nothing.
func ObserveBlock(tunnel string) Block { return Block{Interface: tunnel} }

// ReadPolicy finds none.
func (Interfaces) ReadPolicy() (Policy, error) { return Policy{}, nil }

// ForwardingState never changes.
func ForwardingState() string { return "" }

// Diverted is false.
func Diverted() bool { return false }

// WatchFirewall fails.
func WatchFirewall(func()) (stop func(), err error) { return nil, errNotLinux }

type noDNS struct{}

// OpenDNS reports that the system has neither way.
func OpenDNS(c DNSConfig) DNS {
	c.Report(DNSOutcome{ErrNoResolved, ErrNoHostsFile})
	return noDNS{}
}

// SweepHosts has nothing to remove.
func SweepHosts() error { return nil }

func watchLinkResolvers(string, func([]netip.Addr)) (stop func()) { return func() {} }

func (noDNS) SetDomains([]string) {}
func (noDNS) RefreshHosts()       {}
func (noDNS) Close()              {}

type plainSockets struct{}

// HostSockets returns ones that need no mark, since no route leads into a tunnel.
func HostSockets() Sockets { return plainSockets{} }

func (plainSockets) Apply(_ syscall.RawConn, want SocketOptions) error {
	if want.Interface != "" {
		return errNotLinux
	}
	return nil
}

func (plainSockets) Owner(_, _ netip.AddrPort) (uid int, err error) {
	return 0, errors.New("this system does not name the caller")
}

// OpenService fails.
func OpenService(instance string) (Service, error) {
	return Service{}, cmp.Or(checkInstance(instance), errNoServiceManager)
}

// CurrentService finds none.
func CurrentService() (s Service, found bool) { return s, false }

// Supervise waits until ctx ends.
func Supervise(ctx context.Context, _ *zap.Logger, _ func(context.Context) error) { <-ctx.Done() }

// PassedListener returns nil.
func PassedListener() net.Listener { return nil }

type pollingMonitor struct{}

// OpenMonitor returns one that reports a change every few seconds.
func OpenMonitor() (Monitor, error) { return pollingMonitor{}, nil }

func (pollingMonitor) Close() {}

func (pollingMonitor) Run(ctx context.Context, changed func(woke bool)) {
	dispatch(ctx, time.Tick(pollInterval), changed)
}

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

// Routes finds none.
func (Interfaces) Routes() ([]Route, error) { return nil, nil }

// OnLink reads no routes, so the host's LANs are those of its addresses.
func OnLink(netip.Addr) (bool, error) { return false, nil }

// AnswerFrom leaves the choice to the system.
func AnswerFrom(Local, netip.Addr, bool) Local { return Local{} }

// routeTo finds the source but not the gateway. Connecting a UDP socket sends nothing.
func routeTo(far net.IP) (route DefaultRoute) {
	conn, err := net.DialUDP("udp", nil, &net.UDPAddr{IP: far, Port: 9})
	if err != nil {
		return route
	}
	defer conn.Close()
	if local, ok := conn.LocalAddr().(*net.UDPAddr); ok {
		route.Source = addrOf(local.IP)
	}
	return route
}
