package reach

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/discovery"
	"github.com/mudler/edgevpn/pkg/node/transport"
)

const (
	// browseTime is how long answers to one question are listened for.
	browseTime = time.Second
	// longestBrowse is when a node that is alone asks afresh, to hear again of
	// peers that it has given up on.
	longestBrowse = 5 * time.Minute
	// A node with company asks only to join islands that have drifted apart.
	// Every member hears every answer, so the wait grows with their square.
	calmBrowse, calmBrowsePerPair = 10 * time.Minute, time.Minute
)

// searchLAN runs mDNS on the interfaces that the host has now.
func (r *Reach) searchLAN() {
	moved, stop := r.moved.Watch()
	defer stop()
	afresh, stopAfresh := r.afresh.Watch()
	defer stopAfresh()
	for r.ctx.Err() == nil {
		ctx, cancel := context.WithCancel(r.ctx)
		var search sync.WaitGroup
		search.Go(func() { r.runMDNS(ctx, r.reachability.Load()) })
		select {
		case <-moved:
		case <-afresh:
		case <-r.ctx.Done():
		}
		cancel()
		search.Wait()
	}
}

// mdns returns the settings with the token's service name, unless they have their own.
func (r *Reach) mdns() discovery.MDNS {
	return discovery.MDNS{Service: cmp.Or(r.config.MDNS.Service, r.token().MDNS)}
}

func (r *Reach) runMDNS(ctx context.Context, p *reachability) {
	addrs := slices.DeleteFunc(slices.Clone(p.local), func(addr ma.Multiaddr) bool {
		at, _ := transport.Endpoint(addr)
		return at.Addr().IsLoopback()
	})
	if len(p.host.LANs) == 0 || len(addrs) == 0 {
		return
	}
	// Answering comes first, so that of two nodes that start at once, one finds the other.
	stop, err := r.mdns().Advertise(peer.AddrInfo{ID: r.id, Addrs: addrs}, p.host.LANs)
	if err != nil {
		r.log.Warn("mDNS cannot start, so peers on the LAN must be found another way; --mdns=false turns it off", zap.Error(err))
		return
	}
	defer stop()
	calm := false
	for patience := browseTime; ctx.Err() == nil; patience = min(2*patience, longestBrowse) {
		if !calm && r.ask(ctx, p.host.LANs) {
			r.waitUntil(ctx, patience, func() bool { return !r.alone() })
		} else {
			r.browse(ctx, p.host.LANs, patience)
		}
		if calm = !r.alone(); calm {
			members := len(r.addressBook.all()) + 1
			calm = !r.waitUntil(ctx, max(calmBrowse, time.Duration(members*members)*calmBrowsePerPair), r.alone)
			patience = browseTime / 2
		}
	}
}

// ask has the answers sent to this node alone, and reports whether another node gave one.
func (r *Reach) ask(ctx context.Context, lans []net.Interface) bool {
	var answered atomic.Bool
	ctx, cancel := context.WithTimeout(ctx, browseTime)
	defer cancel()
	err := r.mdns().Ask(ctx, lans, func(p peer.AddrInfo) {
		answered.CompareAndSwap(false, p.ID != r.id)
		r.heard(p)
	})
	if err != nil {
		r.log.Debug("cannot ask by mDNS", zap.Error(err))
	}
	return answered.Load()
}

// browse has the answers sent to the whole LAN, which works through a firewall,
// but costs every member the reading of them all.
// It listens for browseTime, and for up to patience while the node is alone.
func (r *Reach) browse(ctx context.Context, lans []net.Interface, patience time.Duration) {
	ctx, cancel := context.WithCancel(ctx)
	var browser sync.WaitGroup
	browser.Go(func() {
		if err := r.mdns().Browse(ctx, lans, r.heard); err != nil {
			r.log.Debug("cannot ask by mDNS", zap.Error(err))
		}
	})
	wake.Sleep(ctx, browseTime)
	r.waitUntil(ctx, patience-browseTime, func() bool { return !r.alone() })
	cancel()
	browser.Wait()
}
