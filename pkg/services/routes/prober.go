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
	probeTimeout  = 2500 * time.Millisecond
)

// tripMemory is of how many answers the quickest counts, so that a queue does not make a member look far.
const tripMemory = 8

// run is a series of probes that all had an answer, or all had none.
type run struct {
	since time.Time
	// recovered says that answers followed silence, and trip is the quickest of the latest.
	recovered bool
	trip      time.Duration
}

// prober finds out, through the tunnel, which routers answer.
type prober struct {
	ctx     context.Context
	tunnel  *vpn.VPN
	changed func()
	done    sync.WaitGroup

	mu       sync.Mutex // guards the maps
	stops    map[peer.ID]context.CancelFunc
	answered map[peer.ID]bool
	runs     map[peer.ID]run
}

// newProber calls changed when an answer differs from the last. Its probes end with ctx.
func newProber(ctx context.Context, tunnel *vpn.VPN, changed func()) *prober {
	return &prober{ctx: ctx, tunnel: tunnel, changed: changed, stops: map[peer.ID]context.CancelFunc{}, answered: map[peer.ID]bool{}, runs: map[peer.ID]run{}}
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
			delete(p.runs, id)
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
	var trips []time.Duration
	for ctx.Err() == nil {
		attempt, cancel := context.WithTimeout(ctx, probeTimeout)
		result, err := p.tunnel.Ping(attempt, id)
		cancel()
		var quickest time.Duration
		if err == nil {
			trips = append(trips[max(len(trips)-tripMemory+1, 0):], result.RTT)
			quickest = slices.Min(trips)
		} else {
			trips = nil
		}
		p.note(ctx, id, err == nil, quickest)
		wake.Sleep(ctx, probeInterval)
	}
}

func (p *prober) note(ctx context.Context, id peer.ID, answered bool, trip time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if ctx.Err() != nil { // follow has forgotten it
		return
	}
	r := p.runs[id]
	if before, known := p.answered[id]; !known || before != answered {
		p.answered[id], r = answered, run{since: time.Now(), recovered: known && answered}
		p.changed()
	}
	r.trip = trip
	p.runs[id] = r
}

// answers says whether each router answered its last probe, and since when that has been so.
func (p *prober) answers() (map[peer.ID]bool, map[peer.ID]run) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.answered), maps.Clone(p.runs)
}

func (p *prober) wait() { p.done.Wait() }
