package blockchain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/blockchain/store"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// StoreFile is the name of the ledger's file in a node's state directory.
	StoreFile = "ledger.db"
	// DefaultLease is how long an owner stays live without any sign of it.
	DefaultLease = 4 * time.Minute
)

// Why a write can fail, besides a merge.Reason.
var (
	ErrStorage = errors.New("the ledger cannot be stored")
	ErrClosed  = errors.New("the ledger is closed")
)

// Config describes a ledger. Only Key is needed.
type Config struct {
	Key     crypto.PrivKey // Ed25519
	Network protocol.NetworkID
	Path    string // of the store; empty keeps the ledger in memory
	Mode    Mode
	Lease   time.Duration // zero stands for DefaultLease
	// WireLease is that of a peer on another wire, which publishes none. Zero stands for policy.HealthcheckTTL.
	WireLease time.Duration
	// Policies are the rules for buckets beyond the built-in ones. Every member needs the same.
	Policies Registry
	// KeepHosts makes each member's address and host name wait for it, however long
	// it is away. It is for networks in which Permit can take them from a member.
	KeepHosts bool
	// Permit, if set, is asked about every entry that has passed the mode's
	// checks, and its error refuses the entry in every mode. It is also asked
	// about an empty healthcheck entry before an owner counts as live. It runs
	// under the ledger's lock, so it must be quick and must not call the ledger.
	// Call Review when its answers change.
	Permit func(Entry) error
	Logger *zap.Logger
}

// CheckLease reports a lease that is out of bounds.
func CheckLease(lease time.Duration) error {
	if lease < replica.MinLease || lease > replica.MaxLease {
		return fmt.Errorf("a lease of %s is not valid: give %s to %s", lease, replica.MinLease, replica.MaxLease)
	}
	return nil
}

// Ledger is one node's copy of the ledger. It is safe for concurrent use.
type Ledger struct {
	config   Config
	self     peer.ID
	policies Registry
	log      *zap.Logger
	store    *store.Store // nil in memory
	started  time.Time

	ctx      context.Context
	cancel   context.CancelFunc
	work     sync.WaitGroup
	synced   chan struct{}
	dials    chan peer.ID
	liveness livenessCache
	lateness lateness

	mu         sync.RWMutex
	closed     bool
	sleep      sleepMeter
	core       *replica.Replica
	signer     signer
	neighbours map[peer.ID]*Neighbour
	claims     map[entry.Name]*Claim
	watchers   map[*watcher]bool
	checks     map[checkKey]*check // of the pages that are on their way to the core
	journal    journal
	delivered  chan struct{} // nil unless Flush waits
}

// Open starts a ledger from what its store holds.
func Open(c Config) (*Ledger, error) {
	c.Lease = cmp.Or(c.Lease, DefaultLease)
	key, err := entry.NewSigner(c.Key)
	if err = cmp.Or(err, CheckLease(c.Lease)); err != nil {
		return nil, err
	}
	if c.Mode > Enforce {
		return nil, fmt.Errorf("there is no ownership mode %d", c.Mode)
	}
	l := &Ledger{
		config: c, self: key.ID(), signer: signer{Signer: key}, log: cmp.Or(c.Logger, zap.NewNop()), started: time.Now(), sleep: newSleepMeter(),
		synced: make(chan struct{}), dials: make(chan peer.ID, replica.MaxDials),
		neighbours: map[peer.ID]*Neighbour{}, claims: map[entry.Name]*Claim{}, watchers: map[*watcher]bool{},
	}
	if l.policies, err = policy.Builtin(c.Network).With(c.Policies); err != nil {
		return nil, err
	}
	if c.KeepHosts {
		l.policies.KeepHosts()
	}
	var stored replica.State
	if c.Path != "" {
		if l.store, stored, err = store.Open(c.Path, c.Network); err != nil {
			return nil, err
		}
		if l.store.Damage != nil {
			l.log.Warn("the ledger's file is damaged: it is set aside, and peers will refill the ledger",
				zap.String("file", c.Path+store.DamagedSuffix), zap.Error(l.store.Damage))
		}
	}
	l.journal = newJournal(l.log)
	l.journal.note(replica.Output{}) // the counters show from the start
	l.core = replica.New(replica.Config{
		Signer: &l.signer, Verify: l.verifyLocked, Network: c.Network, Mode: c.Mode, Lease: c.Lease, WireLease: c.WireLease,
		Policies: l.policies, Permit: c.Permit, Epoch: rand.Uint64(),
	}, stored, l.now())
	l.liveness.publish(l.core.Live())
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.work.Go(l.run)
	return l, nil
}

// Close stores the ledger and ends its goroutines. Our claims stay in the
// network for their lease, so a restart finds them. Close may be called again.
func (l *Ledger) Close() error {
	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		return nil
	}
	// Only the ledger's age is at stake here, so a full disk is no reason to fail.
	_ = l.stepLocked(func() error { l.core.SaveAge(); return nil })
	l.closed = true
	for _, n := range l.neighbours {
		l.detachLocked(n)
	}
	for w := range l.watchers {
		l.unwatchLocked(w)
	}
	l.mu.Unlock()

	l.cancel()
	l.work.Wait()
	if l.store == nil {
		return nil
	}
	return l.store.Close()
}

func (l *Ledger) now() replica.Time {
	now := time.Now()
	return replica.Time{Elapsed: now.Sub(l.started) + l.sleep.total(), Wall: now}
}

func (l *Ledger) run() {
	ticker := time.NewTicker(replica.TickInterval)
	defer ticker.Stop()
	for {
		select {
		case due := <-ticker.C:
			l.lateness.note(time.Since(due))
			l.do(func() {
				for owner := range l.liveness.drain() {
					l.core.Heard(owner)
				}
				l.core.Tick()
			})
		case <-l.ctx.Done():
			return
		}
	}
}

// do is step for an input that nobody waits on. A failed save shows in Warnings.
func (l *Ledger) do(input func()) { _ = l.step(func() error { input(); return nil }) }

// step gives the core one input, stores what changed, and then acts on it.
func (l *Ledger) step(input func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stepLocked(input)
}

func (l *Ledger) stepLocked(input func() error) error {
	if l.closed {
		return ErrClosed
	}
	l.core.Advance(l.now())
	refused := input()
	wasFailing := l.core.StoreFailure() != nil
	out, err := l.core.Commit(l.save)
	if err != nil && !wasFailing {
		l.log.Error("cannot store the ledger", zap.Error(err))
	}

	if out.LifeChanged {
		l.liveness.publish(l.core.Live())
	}
	l.sendLocked(out.Send)
	for _, owner := range out.Dial {
		l.dials <- owner // the core asks for no more than there is room for
	}
	l.journal.note(out)
	l.notifyLocked(out)
	if l.core.Exchanged() && !wake.Closed(l.synced) {
		close(l.synced)
	}
	if l.delivered != nil && l.core.Delivered() {
		close(l.delivered)
		l.delivered = nil
	}

	if refused == nil && err != nil {
		return fmt.Errorf("%w: %w", ErrStorage, err)
	}
	return refused
}

func (l *Ledger) save(b replica.Batch) error {
	if l.store == nil {
		return nil
	}
	return l.store.Save(b)
}

// Synced is closed once a first exchange with a peer has finished.
func (l *Ledger) Synced() <-chan struct{} { return l.synced }

// Mode returns the ownership mode.
func (l *Ledger) Mode() Mode { return l.config.Mode }

// Policy returns a bucket's rules.
func (l *Ledger) Policy(bucket string) BucketPolicy { return l.policies[bucket] }

// Review is for when Config.Permit has changed its answers. It forgets what
// that now forbids in the buckets given, or in all, and asks the neighbours
// for what it forbade before.
func (l *Ledger) Review(buckets ...string) { l.do(func() { l.core.Review(buckets...) }) }
