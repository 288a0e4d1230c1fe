package routes

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/vpn"
)

// A dead router shows within the sum of these, long before its lease ends.
const (
	probeInterval = time.Second
	probeTimeout  = 3 * time.Second
)

// prober finds out, through the tunnel, which routers answer.
type prober struct {
	ctx     context.Context
	tunnel  *vpn.VPN
	changed func()
	done    sync.WaitGroup

	mu       sync.Mutex // guards the maps
	stops    map[peer.ID]context.CancelFunc
	answered map[peer.ID]bool
}

// newProber calls changed when an answer differs from the last. Its probes end with ctx.
func newProber(ctx context.Context, tunnel *vpn.VPN, changed func()) *prober {
	return &prober{ctx: ctx, tunnel: tunnel, changed: changed, stops: map[peer.ID]context.CancelFunc{}, answered: map[peer.ID]bool{}}
}

// follow probes these routers from now on, and forgets all others.
func (p *prober) follow(routers []peer.ID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, stop := range p.stops {
		if !slices.Contains(routers, id) {
			stop()
			delete(p.stops, id)
			delete(p.answered, id)
		}
	}
	for _, id := range routers {
		if p.stops[id] == nil {
			var ctx context.Context
			ctx, p.stops[id] = context.WithCancel(p.ctx)
			p.done.Go(func() { p.probe(ctx, id) })
		}
	}
}

func (p *prober) probe(ctx context.Context, id peer.ID) {
	for ctx.Err() == nil {
		attempt, cancel := context.WithTimeout(ctx, probeTimeout)
		_, err := p.tunnel.Ping(attempt, id)
		cancel()
		p.mu.Lock()
		if before, known := p.answered[id]; ctx.Err() == nil && (!known || before != (err == nil)) {
			p.answered[id] = err == nil
			p.changed()
		}
		p.mu.Unlock()
		wake.Sleep(ctx, probeInterval)
	}
}

// answers says whether each router answered its last probe.
func (p *prober) answers() map[peer.ID]bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.answered)
}

func (p *prober) wait() { p.done.Wait() }
