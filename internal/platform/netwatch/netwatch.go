// Package netwatch reads the host's addresses and default routes, and tells
// when they may have changed or the host has slept.
package netwatch

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"
)

const (
	// settle gathers the several messages that one change makes.
	settle = 20 * time.Millisecond
	// A pulse that comes this much too late means that the host slept, the
	// process was stopped, or the clock was set.
	pulse, oversleep = time.Second, 4 * time.Second
)

// Host is the state of the host's network, leaving out the tunnel.
type Host struct {
	// Subnets are the addresses in use, those of the default routes first.
	Subnets []netip.Prefix
	// LANs are the interfaces that have such an address and carry multicast.
	LANs []net.Interface
	// Route4 and Route6 are the default routes.
	Route4, Route6 Route
}

// Route is where packets for the Internet go. The zero value is nowhere.
type Route struct{ Gateway, Source netip.Addr }

// Equal reports whether nothing differs that a connection could notice.
func (h Host) Equal(other Host) bool {
	return h.Route4 == other.Route4 && h.Route6 == other.Route6 && slices.Equal(h.Subnets, other.Subnets) &&
		slices.EqualFunc(h.LANs, other.LANs, func(a, b net.Interface) bool { return a.Index == b.Index })
}

// Read returns the present state. An interface is left out if tunnel reports
// true for any of its addresses.
func Read(tunnel func(name string, addr netip.Addr) bool) (Host, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return Host{}, fmt.Errorf("list the network interfaces: %w", err)
	}
	usable, err := usableAddresses()
	if err != nil {
		return Host{}, fmt.Errorf("list the host's addresses: %w", err)
	}
	var h Host
	for _, i := range interfaces {
		subnets := usable[i.Index]
		if i.Flags&net.FlagRunning == 0 || slices.ContainsFunc(subnets, func(p netip.Prefix) bool { return tunnel(i.Name, p.Addr()) }) {
			continue
		}
		h.Subnets = append(h.Subnets, subnets...)
		if len(subnets) > 0 && i.Flags&(net.FlagMulticast|net.FlagPointToPoint|net.FlagLoopback) == net.FlagMulticast {
			h.LANs = append(h.LANs, i)
		}
	}
	// The kernel is only asked where it would send: nothing goes to these addresses.
	h.Route4, h.Route6 = h.routeTo("198.51.100.1"), h.routeTo("2001:db8::1")
	slices.SortFunc(h.Subnets, func(a, b netip.Prefix) int { return cmp.Or(h.rank(a)-h.rank(b), a.Addr().Compare(b.Addr())) })
	return h, nil
}

func (h Host) rank(p netip.Prefix) int {
	if p.Addr() == h.Route4.Source || p.Addr() == h.Route6.Source {
		return 0
	}
	return 1
}

// Has reports whether addr is one of the host's own.
func (h Host) Has(addr netip.Addr) bool {
	return slices.ContainsFunc(h.Subnets, func(p netip.Prefix) bool { return p.Addr() == addr })
}

// Near reports whether addr is in one of the host's subnets.
func (h Host) Near(addr netip.Addr) bool {
	return slices.ContainsFunc(h.Subnets, func(p netip.Prefix) bool { return p.Contains(addr) })
}

func fromIP(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

func dispatch(ctx context.Context, notices <-chan struct{}, changed func(woke bool)) {
	ticker := time.NewTicker(pulse)
	defer ticker.Stop()
	var settled <-chan time.Time
	for last := time.Now(); ; {
		select {
		case <-notices:
			if settled == nil {
				settled = time.After(settle)
			}
		case <-settled:
			settled = nil
			changed(false)
		case <-ticker.C:
			// The monotonic clock stands still in a suspend, so this is the wall's.
			now := time.Now().Round(0)
			if (now.Sub(last) - pulse).Abs() > oversleep {
				changed(true)
			}
			last = now
		case <-ctx.Done():
			return
		}
	}
}
