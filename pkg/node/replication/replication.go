// Package replication connects a ledger to its neighbours. It picks them, keeps
// a stream to each, and dials the owners whose life the ledger doubts. What is
// said on the streams is the ledger's business.
package replication

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	libp2pprotocol "github.com/libp2p/go-libp2p/core/protocol"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	dialTimeout  = 8 * time.Second
	planInterval = time.Second
	// flushTimeout is how long Close waits for a neighbour to store our last write.
	flushTimeout = time.Second
)

// Network is the way to other members. An open stream must hold its connection open.
type Network interface {
	ID() peer.ID
	// Handle serves a protocol, to members only.
	Handle(libp2pprotocol.ID, network.StreamHandler)
	Unhandle(libp2pprotocol.ID)
	// OpenStream dials if need be, and returns once the member has accepted the stream.
	OpenStream(context.Context, peer.ID, libp2pprotocol.ID) (network.Stream, error)
	// Connected lists the members that there is a connection to.
	Connected() []peer.ID
}

// Config describes a replicator.
type Config struct {
	Ledger  *blockchain.Ledger
	Network Network
	// Trusted reports whether a peer is configured or remembered. Without it none is.
	Trusted func(peer.ID) bool
	// Replicates reports whether a peer can be a neighbour. Without it all can.
	Replicates func(peer.ID) bool

	Logger *zap.Logger
}

// Replicator keeps one ledger in step with the network.
type Replicator struct {
	config Config
	log    *zap.Logger
	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup
	wake   chan struct{}

	badFrames atomic.Uint64

	mu       sync.Mutex
	sessions map[peer.ID]*session
	opening  map[peer.ID]time.Time // since when
	picker   *Picker
}

// Start begins to replicate.
func Start(c Config) *Replicator {
	r := &Replicator{
		config: c, log: cmp.Or(c.Logger, zap.NewNop()), wake: make(chan struct{}, 1),
		sessions: map[peer.ID]*session{}, opening: map[peer.ID]time.Time{}, picker: NewPicker(c.Network.ID()),
	}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	c.Network.Handle(protocol.ReplicationProtocol, func(s network.Stream) { r.adopt(s, false) })
	c.Network.Handle(protocol.AliveProtocol, func(s network.Stream) { _ = s.Close() })
	r.work.Go(r.run)
	return r
}

// Close gives the last writes a moment to reach a neighbour, ends every stream,
// and waits for the replicator's goroutines.
func (r *Replicator) Close() {
	flushing, cancel := context.WithTimeout(r.ctx, flushTimeout)
	defer cancel()
	if err := r.config.Ledger.Flush(flushing); errors.Is(err, context.DeadlineExceeded) {
		r.log.Debug("no neighbour has acknowledged the last writes")
	}
	r.config.Network.Unhandle(protocol.ReplicationProtocol)
	r.config.Network.Unhandle(protocol.AliveProtocol)
	r.mu.Lock()
	r.cancel()
	r.mu.Unlock()
	r.work.Wait()
}

// Wake has the neighbours picked again now. Call it when connections have changed.
func (r *Replicator) Wake() { wake.Up(r.wake) }

// Counters returns how often each notable thing has happened.
func (r *Replicator) Counters() map[string]uint64 {
	return map[string]uint64{"ledger_bad_frames": r.badFrames.Load()}
}

func (r *Replicator) run() {
	members, stop := r.config.Ledger.Watch(protocol.HealthcheckBucket)
	defer stop()
	ticker := time.NewTicker(planInterval)
	defer ticker.Stop()
	for {
		r.plan()
		select {
		case owner := <-r.config.Ledger.Doubts():
			r.work.Go(func() { r.dial(owner) })
		case <-members:
		case <-r.wake:
		case <-ticker.C:
		case <-r.ctx.Done():
			return
		}
	}
}

// plan opens the streams that the picker wants, and closes those of ours that it does not.
func (r *Replicator) plan() {
	ledger := r.config.Ledger
	view := View{Now: time.Now(), Live: ledger.LiveOwners(), Connected: r.config.Network.Connected(), Joining: !wake.Closed(ledger.Synced())}
	if can := r.config.Replicates; can != nil {
		cannot := func(p peer.ID) bool { return !can(p) }
		view.Live, view.Connected = slices.DeleteFunc(view.Live, cannot), slices.DeleteFunc(view.Connected, cannot)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for p, s := range r.sessions {
		view.Streams = append(view.Streams, Stream{Peer: p, Ours: s.ours, Trusted: s.trusted, Since: s.since})
	}
	view.Opening = r.opening
	open, drop := r.picker.Plan(view)
	for _, p := range drop {
		r.sessions[p].neighbour.Detach()
	}
	for _, p := range open {
		r.opening[p] = view.Now
		r.work.Go(func() { r.open(p) })
	}
}

func (r *Replicator) openStream(p peer.ID, id libp2pprotocol.ID) (network.Stream, error) {
	ctx, cancel := context.WithTimeout(r.ctx, dialTimeout)
	defer cancel()
	return r.config.Network.OpenStream(ctx, p, id)
}

func (r *Replicator) open(p peer.ID) {
	s, err := r.openStream(p, protocol.ReplicationProtocol)
	if err == nil {
		r.adopt(s, true)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.opening, p)
	if err != nil {
		r.log.Debug("cannot reach a neighbour", zap.Stringer("peer", p), zap.Error(err))
		r.picker.Failed(p, time.Now())
	}
	r.Wake()
}

// dial finds out whether an owner runs. A connection would not show that: it may have outlived the owner.
func (r *Replicator) dial(owner peer.ID) {
	s, err := r.openStream(owner, protocol.AliveProtocol)
	if err == nil {
		_ = s.Close()
	}
	if r.ctx.Err() == nil {
		r.config.Ledger.Dialled(owner, err == nil)
	}
}
