package platform

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/mudler/edgevpn/internal/wake"
)

const (
	// appearTimeout is how long a new interface may take to accept settings. Windows is slow at boot.
	appearTimeout = 30 * time.Second
	// adapterRetry is how soon a change that has failed is tried again.
	adapterRetry = time.Second
)

// adapterCalls is all that a Link and a Routing need of macOS or Windows. An adapter
// is the tunnel's interface there: it has one routing table, and no firewall to guard it.
type adapterCalls interface {
	read() (Interfaces, []Route, error)
	setUp(i net.Interface, mtu int) error
	addAddress(net.Interface, netip.Prefix) error
	removeAddress(net.Interface, netip.Prefix) error
	addRoute(net.Interface, netip.Prefix) error
	removeRoute(net.Interface, netip.Prefix) error
}

var errAdapterGone = errors.New("it was removed")

// adapter is an interface as it is at one moment.
type adapter struct {
	Interface
	// own holds where its routes lead, and others where those of the other interfaces do.
	own, others []netip.Prefix
}

func readAdapter(calls adapterCalls, name string) (a adapter, err error) {
	interfaces, routes, err := calls.read()
	if err != nil {
		return a, err
	}
	found := interfaces.Named(name)
	if len(found) == 0 {
		return a, errAdapterGone
	}
	a.Interface = found[0]
	for _, r := range routes {
		if r.Interface == name {
			a.own = append(a.own, r.To)
		} else if !r.IsDefault() {
			a.others = append(a.others, r.To)
		}
	}
	return a, nil
}

func (a adapter) isUp() bool { return a.Flags&net.FlagUp != 0 }

func (a adapter) has(p netip.Prefix) bool { return Interfaces{a.Interface}.Has(p.Addr()) }

// adapterLink is the Link of macOS and Windows.
type adapterLink struct {
	calls  adapterCalls
	config LinkConfig
	stop   func()
	retry  chan struct{}

	mu       sync.Mutex // guards the fields below, and orders changes to the host
	own      []netip.Prefix
	spared   []Spared
	routes   routeSet
	failure  error // of the last repair
	repaired func(fault error)
}

// openAdapterLink takes the monitor over.
func openAdapterLink(calls adapterCalls, c LinkConfig, monitor Monitor) (Link, error) {
	for deadline := time.Now().Add(appearTimeout); ; time.Sleep(adapterRetry / 10) {
		a, err := readAdapter(calls, c.Name)
		if err == nil {
			err = calls.setUp(a.Interface.Interface, c.MTU)
		}
		if err == nil {
			break
		} else if time.Now().After(deadline) {
			monitor.Close()
			return nil, fmt.Errorf("set up interface %s: %w", c.Name, err)
		}
	}
	l := &adapterLink{calls: calls, config: c, retry: make(chan struct{}, 1), repaired: func(error) {}}
	l.stop = wake.Go(context.Background(), func(ctx context.Context) {
		defer wake.Go(ctx, func(ctx context.Context) { monitor.Run(ctx, func(bool) { wake.Up(l.retry) }) })()
		for wake.Wait(ctx, l.retry) {
			if l.repair() != nil { // the attempt may itself have caused a notice
				wake.Sleep(ctx, adapterRetry)
				wake.Up(l.retry)
			}
		}
	})
	return l, nil
}

func (l *adapterLink) repair() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	a, err := readAdapter(l.calls, l.config.Name)
	if err != nil {
		l.failure = err
		return err
	}
	var fault error
	if !a.isUp() {
		fault, err = errors.New("it was taken down"), l.calls.setUp(a.Interface.Interface, l.config.MTU)
	}
	for _, p := range l.own {
		if !a.has(p) {
			fault = errors.Join(fault, fmt.Errorf("its address %s was removed", p))
			err = errors.Join(err, l.calls.addAddress(a.Interface.Interface, p))
		}
	}
	if l.failure = errors.Join(err, l.routeLocked()); l.failure == nil && fault != nil {
		l.repaired(fault)
	}
	return l.failure
}

func (l *adapterLink) SetAddresses(want []netip.Prefix) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	a, err := readAdapter(l.calls, l.config.Name)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrAddressStays, err)
	}
	defer wake.Up(l.retry)
	for _, p := range l.own {
		if !slices.Contains(want, p) && a.has(p) {
			if err := l.calls.removeAddress(a.Interface.Interface, p); err != nil {
				return fmt.Errorf("%w: remove %s: %w", ErrAddressStays, p, err)
			}
		}
	}
	l.own = slices.DeleteFunc(slices.Clone(want), func(p netip.Prefix) bool {
		if slices.Contains(l.own, p) {
			return false
		}
		refusal := l.calls.addAddress(a.Interface.Interface, p)
		err = errors.Join(err, refusal)
		return refusal != nil
	})
	l.failure = l.routeLocked()
	return err
}

func (l *adapterLink) Spare(spared []Spared) {
	l.mu.Lock()
	l.spared = slices.Clone(spared)
	l.mu.Unlock()
	if l.repair() != nil {
		wake.Up(l.retry)
	}
}

// routeLocked leads the link's subnets to it. The system may have made such a route along with the address.
func (l *adapterLink) routeLocked() error {
	a, err := readAdapter(l.calls, l.config.Name)
	if err != nil {
		return err
	}
	var wanted []netip.Prefix
	for _, own := range l.own {
		if own.IsSingleIP() {
			continue
		}
		subnet := own.Masked()
		l.routes.adopt(subnet)
		wanted = append(wanted, overlayRoutes(subnet, l.spared, a.others)...)
	}
	return l.routes.apply(l.calls, a, wanted)
}

func (l *adapterLink) Fault() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failure
}

func (l *adapterLink) OnRepair(repaired func(fault error)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.repaired = repaired
}

func (*adapterLink) SetForwarding(bool) {}

// Exposed is nil, since it is up to the system whether one interface takes packets for the address of another.
func (*adapterLink) Exposed() error { return nil }

// Close has nothing to undo, since addresses and routes go with their interface.
func (l *adapterLink) Close() error {
	l.stop()
	return nil
}
