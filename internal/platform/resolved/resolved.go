// Package resolved tells systemd-resolved, over D-Bus, which domains to send to
// our resolver.
//
// Every setting belongs to the tunnel's interface, and the interface is never
// the default route for DNS. So the settings go when the interface goes, and
// whatever happens to the daemon, other names resolve as they did.
package resolved

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/mudler/edgevpn/internal/wake"
)

const (
	service = "org.freedesktop.resolve1"
	object  = "/org/freedesktop/resolve1"
	manager = service + ".Manager."

	callTimeout   = 5 * time.Second
	revertTimeout = 500 * time.Millisecond
	retryAfter    = 15 * time.Second
)

// ErrNotRunning means that the host has no system bus, or no systemd-resolved on it.
var ErrNotRunning = errors.New("systemd-resolved is not running")

// Link keeps one interface's settings in systemd-resolved, which may start,
// stop and restart at any time.
type Link struct {
	index  int32
	server netip.AddrPort
	report func(error)

	domains atomic.Pointer[[]string]
	changed chan struct{}
	stop    context.CancelFunc
	done    sync.WaitGroup
}

// Start sends the questions for domains to server, on behalf of the interface
// with that index. report is given the outcome of each attempt, one at a time.
func Start(index int, server netip.AddrPort, domains []string, report func(error)) *Link {
	ctx, stop := context.WithCancel(context.Background())
	l := &Link{index: int32(index), server: server, report: report, changed: make(chan struct{}, 1), stop: stop}
	l.domains.Store(&domains)
	l.done.Go(func() {
		for {
			err := l.follow(ctx)
			if ctx.Err() != nil {
				return
			}
			report(fmt.Errorf("%w: %w", ErrNotRunning, err))
			select {
			case <-ctx.Done():
				return
			case <-time.After(retryAfter):
			}
		}
	})
	return l
}

// SetDomains replaces the domains.
func (l *Link) SetDomains(domains []string) {
	l.domains.Store(&domains)
	wake.Up(l.changed)
}

// Close takes the settings back.
func (l *Link) Close() {
	l.stop()
	l.done.Wait()
}

// follow keeps the settings in place until ctx or the connection to the bus ends.
func (l *Link) follow(ctx context.Context) error {
	// The connection outlives ctx by just long enough to take the settings back.
	open, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(revertTimeout, hangUp) })()
	bus, err := dbus.ConnectSystemBus(dbus.WithContext(open))
	if err != nil {
		return err
	}
	defer bus.Close()
	owners := make(chan *dbus.Signal, 8)
	bus.Signal(owners)
	err = bus.AddMatchSignalContext(ctx,
		dbus.WithMatchSender("org.freedesktop.DBus"), dbus.WithMatchMember("NameOwnerChanged"), dbus.WithMatchArg(0, service))
	if err != nil {
		return err
	}

	resolved := bus.Object(service, object)
	for {
		var retry <-chan time.Time
		err := l.apply(ctx, resolved)
		if err != nil && !errors.Is(err, ErrNotRunning) {
			retry = time.After(retryAfter)
		}
		if ctx.Err() == nil {
			l.report(err)
		}
		select {
		case <-ctx.Done():
			return resolved.CallWithContext(open, manager+"RevertLink", dbus.FlagNoAutoStart, l.index).Err
		case _, connected := <-owners:
			if !connected {
				return dbus.ErrClosed
			}
		case <-l.changed:
		case <-retry:
		}
	}
}

// The structures of org.freedesktop.resolve1(5).
type (
	domain struct {
		Name      string
		RouteOnly bool
	}
	server struct {
		Family  int32
		Address []byte
	}
	serverWithPort struct {
		Family  int32
		Address []byte
		Port    uint16
		TLSName string
	}
)

func (l *Link) apply(ctx context.Context, resolved dbus.BusObject) error {
	// None is a search domain: a member called "nas" or "wpad" would capture
	// that short name from the host's own network.
	var domains []domain
	for _, name := range *l.domains.Load() {
		domains = append(domains, domain{Name: name, RouteOnly: true})
	}
	family, address := int32(syscall.AF_INET6), l.server.Addr().AsSlice()
	if l.server.Addr().Is4() {
		family = syscall.AF_INET
	}
	type call struct {
		method   string
		argument any
	}
	setServer := call{"SetLinkDNSEx", []serverWithPort{{Family: family, Address: address, Port: l.server.Port()}}}
	if l.server.Port() == 53 { // the older method will do, which systemd had before 246
		setServer = call{"SetLinkDNS", []server{{family, address}}}
	}

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// The server comes last: with no domains it would be asked everything.
	for _, c := range []call{
		{"SetLinkDefaultRoute", false}, {"SetLinkDomains", domains},
		{"SetLinkDNSSEC", "no"}, {"SetLinkDNSOverTLS", "no"}, {"SetLinkLLMNR", "no"}, setServer,
	} {
		err := resolved.CallWithContext(ctx, manager+c.method, dbus.FlagNoAutoStart, l.index, c.argument).Err
		if refusal, ok := errors.AsType[dbus.Error](err); ok &&
			(refusal.Name == "org.freedesktop.DBus.Error.NameHasNoOwner" || refusal.Name == "org.freedesktop.DBus.Error.ServiceUnknown") {
			return ErrNotRunning
		} else if err != nil {
			return fmt.Errorf("%s: %w", c.method, err)
		}
	}
	return nil
}
