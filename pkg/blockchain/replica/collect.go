package replica

import (
	"math"
	"slices"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain/merge"
)

// Reaping signs tombstones. What is here takes records away and tells nobody.

// drop removes records from a cell, and leaves no trace of them.
func (r *Replica) drop(c *cell, match func(*merge.Record) bool) {
	if keyState, changed := c.keyState.Without(match); changed {
		r.set(c, keyState)
	}
}

// expire removes the records whose TTL has passed. That needs no tombstone:
// every node can read the time in them, and refuses them from then on.
func (r *Replica) expire() {
	now := r.clock.network().Unix()
	if now < r.sweepPlan.nextExpiry {
		return
	}
	r.sweepPlan.nextExpiry = math.MaxInt64
	for c := range r.table.all() {
		if row := r.config.Policies[c.name.Bucket]; row.Ephemeral() {
			r.drop(c, func(record *merge.Record) bool { return row.ExpiresAt(record.Entry) <= now })
			for i := range c.keyState {
				r.sweepPlan.nextExpiry = min(r.sweepPlan.nextExpiry, row.ExpiresAt(c.keyState[i].Entry))
			}
		}
	}
}

// collect removes the tombstones and lapsed entries that are no longer needed.
func (r *Replica) collect() {
	r.purgeFuture()
	now, limits := r.clock.now, r.config.Limits
	if now < r.sweepPlan.nextSweep && len(r.sweepPlan.forgotten) < maxReminders {
		return
	}
	r.sweepPlan.nextSweep, r.unsaved.meta = now+limits.Retention/24, true
	// A node that lacks old entries must not raise its floor above them.
	inStep := r.repair.equalAt != 0 && now-r.repair.equalAt < 2*RootInterval

	for c := range r.table.all() {
		records := len(c.keyState)
		switch row := r.config.Policies[c.name.Bucket]; {
		case row.Reaped():
			r.drop(c, func(record *merge.Record) bool {
				return r.longDead(record) && row.Reaps(record.Entry) || record.Reaps && now-record.Since >= limits.Retention
			})
			r.followOwners(c.keyState)
		case row.Forgetful() && inStep && c.keyState[0].Deleted && now-c.keyState[0].Since >= limits.Horizon:
			r.meta.Floor = max(r.meta.Floor, c.keyState[0].Version)
			r.set(c, nil)
		}
		if len(c.keyState) < records {
			r.step.out.Collected++
		}
	}
	r.sweepPlan.forgotten = nil
	r.log.forgetSpent()
}

// followOwners takes up again the owners that had to make room, or they would never be found dead.
func (r *Replica) followOwners(keyState merge.KeyState) {
	for i := range keyState {
		if owner := keyState[i].Owner; owner != r.self {
			r.member(owner)
		}
	}
}

// longDead reports whether a record's owner has been dead for so long that it is not needed any more.
func (r *Replica) longDead(record *merge.Record) bool {
	kept := r.config.Limits.Retention
	if record.Owed != 0 {
		kept = r.config.Limits.Horizon
	}
	if m := r.members.byID[record.Owner]; m != nil {
		return m.life == merge.Dead && r.clock.now-m.died >= kept
	}
	return slices.Contains(r.sweepPlan.forgotten, record.Owner)
}

// heedFloor acts on the news that a neighbour has collected open tombstones
// that we may never have seen. We cannot tell which of our older entries they
// deleted, so we drop them all, and repair brings back those that still stand.
// What we wrote meanwhile is signed again, above the floor, unless it is from an older copy of the store.
func (r *Replica) heedFloor(floor uint64) {
	oldest := version(r.clock.network().Add(MaxSkew - r.config.Limits.Horizon))
	if floor <= max(r.meta.SyncedAt, r.repair.floor) || floor > oldest {
		return
	}
	r.repair.floor, r.meta.Floor = floor, 0
	for c := range r.table.all() {
		switch record := &c.keyState[0]; {
		case !r.config.Policies[c.name.Bucket].Forgetful() || record.Version > floor:
		case r.wrote(record) && record.Stamp != nil && record.Stamp.Seq > r.meta.SyncedSeq && (!r.absence.restored || r.wroteInThisRun(record)):
			r.claims.outbid(c, floor)
		case r.meta.SyncedAt != 0:
			r.set(c, nil)
		}
	}
}

// purgeFuture drops what we took while a wrong clock, ours or a lone
// neighbour's, made it look current. It acts only when that keeps us from
// agreeing with a neighbour, and our clock and all of theirs condemn it.
func (r *Replica) purgeFuture() {
	const margin = 24 * time.Hour // more than any mistake about time zones
	peers := len(r.clock.peers)
	if peers < 2 || r.clock.unset || r.clock.now < r.sweepPlan.nextPurge || !r.stuck() {
		return
	}
	r.sweepPlan.nextPurge = r.clock.now + RootInterval
	limit := max(version(r.clock.wall), version(r.clock.peer(peers-1))) + uint64(margin)
	for c := range r.table.all() {
		r.drop(c, func(record *merge.Record) bool { return record.Version > limit && record.Owner != r.self })
	}
}
