package tun

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/mudler/edgevpn/internal/platform/netwatch"
)

// repairInterval is how soon a guard is put back, if it is one that others can remove.
const repairInterval = 5 * time.Second

// boundary is what a guard enforces. Linux takes a packet for any of its
// addresses, and with any source, on any interface, and answers ARP likewise.
type boundary struct {
	tunnel string
	// own holds the tunnel's addresses, with the lengths of their subnets.
	own    []netip.Prefix
	others []hostInterface
}

// hostGuard keeps the host in line with the boundary: by nftables, or else by routing rules.
type hostGuard struct {
	tunnel string
	stop   context.CancelFunc
	done   sync.WaitGroup

	mu       sync.Mutex // guards the fields below, and orders changes to the host
	own      []netip.Prefix
	firewall *guardFirewall
	repair   *time.Timer // nil while nothing can remove the guard
	err      error
}

func startGuard(tunnel string) (*hostGuard, error) {
	watcher, err := netwatch.New()
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	g := &hostGuard{tunnel: tunnel, stop: stop, firewall: newGuardFirewall(tunnel)}
	g.done.Go(func() { watcher.Run(ctx, func(bool) { g.change(slices.Clip) }) })
	return g, nil
}

func (g *hostGuard) add(p netip.Prefix) {
	g.change(func(own []netip.Prefix) []netip.Prefix { return append(own, p) })
}

func (g *hostGuard) remove(p netip.Prefix) {
	g.change(func(own []netip.Prefix) []netip.Prefix {
		return slices.DeleteFunc(own, func(have netip.Prefix) bool { return have == p })
	})
}

func (g *hostGuard) change(edit func([]netip.Prefix) []netip.Prefix) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.repair != nil {
		g.repair.Stop()
	}
	g.own, g.repair = edit(g.own), nil
	if g.err = g.reconcileLocked(); len(g.own) > 0 && (g.err != nil || !g.firewall.owned()) {
		g.repair = time.AfterFunc(repairInterval, func() { g.change(slices.Clip) })
	}
}

func (g *hostGuard) reconcileLocked() error {
	b, none := boundary{tunnel: g.tunnel, own: g.own}, boundary{tunnel: g.tunnel}
	// A list that a change has cut short exempts too little, and the next notice mends that.
	var listErr error
	if len(b.own) > 0 {
		b.others, listErr = hostInterfaces(g.tunnel)
	}
	firewallErr := g.firewall.apply(b)
	if firewallErr == nil {
		_ = applyGuardRules(none) // a kernel that cannot list rules has none of ours
		return nil
	}
	if err := errors.Join(listErr, applyGuardRules(b)); err != nil && len(b.own) > 0 {
		return fmt.Errorf("the kernel takes neither nftables (%w) nor routing rules (%w)", firewallErr, err)
	}
	return nil
}

func (g *hostGuard) failure() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.err
}

// Close leaves the host as it was found.
func (g *hostGuard) Close() error {
	g.stop()
	g.done.Wait()
	g.change(func([]netip.Prefix) []netip.Prefix { return nil })
	return nil
}
