//go:build !linux

package netwatch

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"
)

// pollInterval is how often the host is read, for want of notices.
const pollInterval = 5 * time.Second

// usableAddresses returns the global addresses by the index of their interface.
func usableAddresses() (map[int][]netip.Prefix, error) {
	interfaces, err := net.Interfaces()
	usable := map[int][]netip.Prefix{}
	for _, i := range interfaces {
		addrs, _ := i.Addrs() // fails for an interface that has just gone
		for _, a := range addrs {
			if p, err := netip.ParsePrefix(a.String()); err == nil && p.Addr().IsGlobalUnicast() {
				usable[i.Index] = append(usable[i.Index], p)
			}
		}
	}
	return usable, err
}

// routeTo finds the source but not the gateway. Connecting a UDP socket sends nothing.
func (h Host) routeTo(far string) Route {
	conn, err := net.DialUDP("udp", nil, &net.UDPAddr{IP: net.ParseIP(far), Port: 9})
	if err != nil {
		return Route{}
	}
	defer conn.Close()
	if local, ok := conn.LocalAddr().(*net.UDPAddr); ok && h.Has(fromIP(local.IP)) {
		return Route{Source: fromIP(local.IP)}
	}
	return Route{}
}

// Watcher stands in for the kernel's notices of change.
type Watcher struct{}

// New returns a watcher.
func New() (*Watcher, error) { return &Watcher{}, nil }

// Close does nothing.
func (*Watcher) Close() {}

// Run calls changed every few seconds and after a sleep, until ctx ends.
func (*Watcher) Run(ctx context.Context, changed func(woke bool)) {
	notices := make(chan struct{}, 1)
	var poller sync.WaitGroup
	defer poller.Wait()
	poller.Go(func() {
		for ticks := time.Tick(pollInterval); ctx.Err() == nil; {
			select {
			case <-ticks:
				select {
				case notices <- struct{}{}:
				default:
				}
			case <-ctx.Done():
			}
		}
	})
	dispatch(ctx, notices, changed)
}
