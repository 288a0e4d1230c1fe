package blockchain

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
)

// living lets the data path ask about owners, and vouch for them, without ever
// waiting for the ledger's lock, which is held while the disk is written.
type livenessCache struct {
	live atomic.Pointer[[]peer.ID] // sorted

	mu    sync.Mutex
	heard map[peer.ID]bool // since the last tick
}

func (v *livenessCache) publish(live []peer.ID) {
	slices.Sort(live)
	v.live.Store(&live)
}

func (v *livenessCache) drain() map[peer.ID]bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	heard := v.heard
	v.heard = nil
	return heard
}

// IsOwnerLive reports whether there has been evidence of an owner within its
// lease. The node itself is always live.
func (l *Ledger) IsOwnerLive(owner peer.ID) bool {
	_, live := slices.BinarySearch(*l.liveness.live.Load(), owner)
	return live
}

// LiveOwners lists the live owners, the node itself included, by peer ID.
func (l *Ledger) LiveOwners() []peer.ID { return slices.Clone(*l.liveness.live.Load()) }

// NoteAlive records authenticated traffic from an owner. It is cheap, and counts from the next tick.
func (l *Ledger) NoteAlive(owner peer.ID) {
	v := &l.liveness
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.heard == nil {
		v.heard = map[peer.ID]bool{}
	}
	if len(v.heard) < replica.DefaultLimits().Members {
		v.heard[owner] = true
	}
}

// Remaining returns what is left of another owner's lease, or zero if it is not live.
func (l *Ledger) Remaining(owner peer.ID) time.Duration {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if m, known := l.core.Member(owner); known && m.Life == merge.Live {
		return max(m.Lease-m.Silent, 0)
	}
	return 0
}

// LastHeard returns when there last was evidence of another owner, or the zero time if there has
// been none since the ledger was opened. The owner is overdue once half of its lease has passed in silence.
func (l *Ledger) LastHeard(owner peer.ID) (at time.Time, overdue bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if since, heard := l.core.SinceEvidence(owner); heard {
		at = time.Now().Add(-since)
	}
	m, _ := l.core.Member(owner)
	return at, m.Silent > m.Lease/2
}

// Doubts yields the owners that must be dialled before they can count as dead.
// Answer each with Dialled. A ledger whose doubts nobody reads reaps nobody.
func (l *Ledger) Doubts() <-chan peer.ID { return l.dials }

// Dialled answers one of the Doubts.
func (l *Ledger) Dialled(owner peer.ID, reached bool) {
	l.do(func() { l.core.Dialled(owner, reached) })
}

// SetLease changes the lease that this node publishes. Zero restores the configured one.
func (l *Ledger) SetLease(lease time.Duration) error {
	lease = cmp.Or(lease, l.config.Lease)
	err := CheckLease(lease)
	if err == nil {
		l.do(func() { l.core.SetLease(lease) })
	}
	return err
}
