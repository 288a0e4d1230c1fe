package replica

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/blockchain/vclock"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// saveRetry is how long a store that has failed is left alone, but for our own writes.
const saveRetry = 5 * time.Second

// State is all that outlives a restart.
type State struct {
	Meta       Meta
	KeyStates  map[protocol.Hash]merge.KeyState // by the hash of the key's name
	Clocks     map[protocol.Origin]vclock.Seen
	DeadOwners map[peer.ID]DeadOwner
}

// Batch is a change to a State, to be stored whole or not at all. An empty
// key state or clock, and a zero dead-owner record, remove what is stored.
type Batch State

// Meta is the part of State that there is one of.
type Meta struct {
	Self  peer.ID `json:"self"`
	Epoch uint64  `json:"epoch"`
	Seq   uint64  `json:"seq"` // of our last event; it counts on from one epoch to the next
	// Beat is a counter that our heartbeats do not pass before the next save.
	Beat uint64 `json:"beat,omitempty"`
	// Age is how long the ledger has run, over all starts.
	Age time.Duration `json:"age"`
	// SavedAt is our wall clock at the last save, in Unix seconds.
	SavedAt int64 `json:"saved_at"`
	// Floor is the highest version among the open tombstones that we have collected.
	Floor uint64 `json:"floor"`
	// SyncedAt is the time, as a version, when our root last equalled a
	// neighbour's. SyncedSeq is what Seq was then.
	SyncedAt  uint64 `json:"synced_at"`
	SyncedSeq uint64 `json:"synced_seq"`
	// Index counts the steps that changed an entry. It is the height of the exported block.
	Index int `json:"index"`
}

// DeadOwner remembers a dead owner, so that replaying its heartbeats cannot revive it.
type DeadOwner struct {
	Died time.Duration       `json:"died"`
	Beat *protocol.Heartbeat `json:"beat,omitempty"` // its last
}

// unsaved is what the store does not have yet, besides the log's dirty runs.
type unsaved struct {
	cells      []*cell
	deadOwners map[peer.ID]bool
	meta       bool

	failure error // of the last attempt
	retry   time.Duration
}

// Meta returns the replica's counters.
func (r *Replica) Meta() Meta { return r.meta }

// SaveAge makes the next Commit store even if nothing has changed, as before a shutdown.
func (r *Replica) SaveAge() { r.unsaved.meta, r.unsaved.retry = true, 0 }

// StoreFailure returns why the store lags behind, or nil if it does not.
func (r *Replica) StoreFailure() error { return r.unsaved.failure }

func (r *Replica) save(save func(Batch) error) error {
	u := &r.unsaved
	if len(r.step.touched) > 0 {
		r.meta.Index++
	}
	idle := len(u.cells) == 0 && len(u.deadOwners) == 0 && !u.meta // clocks alone can wait: an event seen twice does no harm
	if idle || u.failure != nil && r.clock.now < u.retry && len(r.step.undo) == 0 {
		return nil
	}
	if u.failure = save(r.batch()); u.failure != nil {
		u.retry = r.clock.now + saveRetry
		r.undoWrites(0)
		r.step.out.Reaped = 0
		return u.failure
	}
	for _, c := range u.cells {
		c.dirty = false
	}
	for _, n := range r.log.dirty {
		n.dirty = false
	}
	clear(u.deadOwners)
	r.beat.saved = r.beat.above
	u.cells, u.meta, r.log.dirty = nil, false, nil
	return nil
}

func (r *Replica) batch() Batch {
	r.meta.Age, r.meta.SavedAt = r.clock.now, r.clock.wall.Unix()
	r.meta.Beat = max(r.meta.Beat, r.nextBeat()+uint64(r.config.Lease.Milliseconds()))
	b := Batch{
		Meta:       r.meta,
		KeyStates:  make(map[protocol.Hash]merge.KeyState, len(r.unsaved.cells)),
		Clocks:     make(map[protocol.Origin]vclock.Seen, len(r.log.dirty)),
		DeadOwners: make(map[peer.ID]DeadOwner, len(r.unsaved.deadOwners)),
	}
	for _, c := range r.unsaved.cells {
		b.KeyStates[c.name.Hash()] = r.KeyState(c.name) // an emptied cell may have a successor
	}
	for _, n := range r.log.dirty {
		b.Clocks[n.origin] = n.seen
	}
	for id := range r.unsaved.deadOwners {
		b.DeadOwners[id] = r.members.byID[id].deadOwner()
	}
	return b
}

// undoWrites takes back this step's own writes, but for the first few.
func (r *Replica) undoWrites(keep int) {
	for i := len(r.step.undo) - 1; i >= keep; i-- {
		r.set(r.step.undo[i].cell, r.step.undo[i].keyState)
	}
	r.step.undo = r.step.undo[:keep]
}

func (r *Replica) load(stored State) {
	for _, keyState := range stored.KeyStates {
		name := keyState[0].Name()
		r.table.tree.Set(name.Hash(), protocol.Hash{}, &cell{name: name})
	}
	for c := range r.table.all() {
		keyState := stored.KeyStates[c.name.Hash()]
		r.index(c, keyState)
		if fit := r.refit(c); !sameKeyState(fit, keyState) {
			r.set(c, fit)
		}
	}
	for origin, seen := range stored.Clocks {
		if n := r.log.run(origin); n != nil {
			n.seen = seen
		}
	}
	r.loadMembers(stored.DeadOwners)
}

// refit returns a stored key state as this run's mode and policies would have it.
func (r *Replica) refit(c *cell) merge.KeyState {
	j := r.judge(c.name.Bucket)
	keyState := c.keyState
	if j.Enforces() {
		keyState, _ = keyState.Without(func(record *merge.Record) bool {
			if misfit, _ := j.Misfit(record.Entry); misfit != "" {
				return true
			}
			if !record.Unproven || record.Verifies(j.Verify) {
				return false
			}
			if r.wrote(record) {
				r.claims.renew = append(r.claims.renew, c)
			}
			return !r.wrote(record)
		})
	}
	holder := keyState.Holder()
	switch {
	case !j.Policy.Owned && holder != nil && (len(keyState) > 1 || holder.Standing != merge.Established):
		return merge.KeyState{*holder}.Ranked(holder, merge.Established)
	case !j.Policy.Owned && len(keyState) > 1:
		return merge.KeyState{*keyState.Newest()}
	case !j.Enforces():
		keyState, _ = keyState.Lapse(func(record *merge.Record) bool { return record.Standing == merge.Rival })
	}
	return keyState
}

// wrote reports whether a record is our own word, and not only in our name.
func (r *Replica) wrote(record *merge.Record) bool {
	return record != nil && record.Owner == r.self && (record.Stamp != nil || !record.Unproven)
}

// wroteInThisRun reports whether a record is our own, and cannot have come from an older copy of the store.
func (r *Replica) wroteInThisRun(record *merge.Record) bool {
	return record.Owner == r.self && record.Stamp != nil && record.Stamp.Epoch == r.meta.Epoch
}

// mortal reports whether a bucket's entries depend on their owner's life.
func mortal(row policy.Bucket) bool { return row.Expiry == policy.Liveness }
