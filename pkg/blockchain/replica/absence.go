package replica

import (
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// What a node knew before a start or a long sleep may be out of date, and its
// store may be an older copy. If it vouched for a claim that has since ended,
// that would be a conflict that never does. So it vouches for nothing from
// before until it has caught up, by when its neighbours have corrected it.
//
// After more than a lease it may also have been reaped, and its keys claimed by
// others. Its claims then go back to being unacknowledged: they stand where a
// peer still has them or the key is free, and yield to an incumbent.

// catchUpLimit is how long a node catches up if no neighbour's root ever equals its own.
const catchUpLimit = 2 * RootInterval

// absence is what a node has to keep in mind about the time that it missed.
type absence struct {
	// ended is when we started or woke, and zero once we have caught up.
	ended time.Duration
	// connected is for how long we have had a neighbour since.
	connected time.Duration
	// amended has the earlier version of each claim from before that we have written over.
	amended map[*cell]uint64

	// A heartbeat above the store's counter is one of this run's, which count from
	// firstBeat, or else of a run that the store does not know.
	storedBeat, firstBeat uint64
	// restored says that we have been shown one, so the store is an older copy.
	restored bool
	// ancientAt is when the store is older than the others keep a dead owner's tombstones.
	ancientAt time.Duration
}

// predates reports whether a record is from before an absence that we have not caught up on.
func (a *absence) predates(record *merge.Record) bool { return record.Since < a.ended }

// noteRunning has the time stored often enough to tell, after a crash, how long we were away.
func (r *Replica) noteRunning() {
	if r.clock.now-r.meta.Age >= r.config.Lease/2 && r.quota.of(r.self).used.Entries > 0 {
		r.unsaved.meta = true
	}
}

// resume is the part of a start that concerns the time for which we were stopped.
func (r *Replica) resume(stored Meta) {
	r.absence = absence{ended: r.clock.now, storedBeat: stored.Beat}
	r.beat.above = stored.Beat
	var away time.Duration
	// Unlike the ledger's own clock, the wall clock runs on while the node is stopped.
	if stored.SavedAt >= earliestSetClock {
		away = r.clock.wall.Sub(time.Unix(stored.SavedAt, 0))
	}
	r.absence.ancientAt = r.clock.now + r.config.Limits.Retention - away
	for _, c := range r.claims.settling {
		if own := c.keyState.Of(r.self); own != nil && own.Standing == merge.Provisional {
			r.retract(c, 0) // we have not seen its window end
		}
	}
	if away > r.config.Lease+time.Second {
		r.comeBack()
	}
}

// comeBack is for an absence of more than a lease.
func (r *Replica) comeBack() {
	r.absence.ended, r.absence.connected = r.clock.now, 0
	for c := range r.table.all() {
		switch own, row := c.keyState.Of(r.self), r.config.Policies[c.name.Bucket]; {
		case own == nil || !own.Visible() || !row.Reaped() || own.Standing == merge.Unacknowledged:
		case own.Standing == merge.Provisional:
			r.retract(c, 0)
		case row.Keeps(own.Entry):
			kept := *own
			kept.Acked = 0 // it has waited for us, and is no longer young
			r.set(c, c.keyState.With(kept))
		default:
			r.retract(c, max(own.Acked, 1)) // it is not a new claim
		}
	}
	r.reconsider()
}

// retract takes back our word that our claim is established. Rivals that still stand will be offered again.
func (r *Replica) retract(c *cell, acked time.Duration) {
	own := *c.keyState.Of(r.self)
	if own.Standing == merge.Rival {
		r.set(c, c.keyState.Ranked(&own, merge.Lapsed))
		return
	}
	own.Standing, own.Acked = merge.Unacknowledged, acked
	keyState, _ := c.keyState.With(own).Lapse(func(record *merge.Record) bool { return record.Standing == merge.Rival })
	r.set(c, keyState)
}

// catchUp counts time that has passed.
func (r *Replica) catchUp(passed time.Duration) {
	if r.absence.ended != 0 && len(r.links) > 0 {
		if r.absence.connected += passed; r.absence.connected >= catchUpLimit {
			r.caughtUp()
			r.reconsider()
		}
	}
}

func (r *Replica) caughtUp() { r.absence.ended, r.absence.amended = 0, nil }

// noteAmended is told what a key held before a write of ours.
func (r *Replica) noteAmended(c *cell, before merge.KeyState) {
	a := &r.absence
	if own := before.Of(r.self); own != nil && own.Deleted {
		delete(a.amended, c) // what follows a tombstone is a new claim already
	}
	if own := before.Of(r.self); own != nil && own.Standing != merge.Unacknowledged && own.Visible() && a.predates(own) && a.amended[c] == 0 {
		if a.amended == nil {
			a.amended = map[*cell]uint64{}
		}
		a.amended[c] = own.Version
	}
}

// heedWithdrawal acts on a tombstone of ours that a later write has overtaken.
// If it ended the claim which that write amended, the write was a new claim.
func (r *Replica) heedWithdrawal(c *cell, tombstone entry.Entry) {
	amended, found := r.absence.amended[c]
	own := c.keyState.Of(r.self)
	if own == nil || tombstone.Version == own.Recanted {
		return // one that we have recanted came before the claim, whatever the versions say
	}
	if found && amended < tombstone.Version && own.Visible() && r.config.Policies[c.name.Bucket].Owned && tombstone.Verifies(r.config.Verify) {
		delete(r.absence.amended, c)
		r.retract(c, 0)
	}
}

// outdateCopies sends a heartbeat that no copy of the store so far accounts for.
// It is for when we delete a leased entry, since a dead-owner record outlasts our tombstones.
func (r *Replica) outdateCopies() {
	if last := r.beat.member.beat; last == nil || last.Counter > r.beat.above {
		r.beat.above = r.meta.Beat
	}
	r.beatSoon()
}

// noteFirstBeat keeps the first heartbeat of this run that a neighbour can have had.
func (r *Replica) noteFirstBeat() {
	if beat := r.beat.member.beat; r.absence.firstBeat == 0 && beat != nil && len(r.links) > 0 {
		r.absence.firstBeat = beat.Counter
	}
}

// heedOwnBeat looks for proof that the store is an older copy. A neighbour greets
// us with the last heartbeat that it had of us, before it says anything else.
//
// If the copy is so old that our later tombstones are collected, nobody can say
// which of its leased entries we deleted, so all go. Those that we hold are claimed
// again, and those that a neighbour still has come back by repair.
func (r *Replica) heedOwnBeat(beat protocol.Heartbeat) {
	a := &r.absence
	ofThisRun := a.firstBeat <= beat.Counter && beat.Counter <= r.beat.member.beat.Counter
	if a.restored || a.storedBeat == 0 || beat.Counter <= a.storedBeat || ofThisRun ||
		!r.config.Verify(r.self, beat.SignedBytes(r.config.Network), beat.Sig) {
		return
	}
	if a.restored = true; r.clock.now <= a.ancientAt {
		return
	}
	for c := range r.table.all() {
		r.drop(c, func(record *merge.Record) bool {
			unconfirmed := record.Standing == merge.Unacknowledged || record.Owner == r.self && record.Visible() && a.predates(record)
			return unconfirmed && !r.wroteInThisRun(record) && r.config.Policies[c.name.Bucket].Reaps(record.Entry)
		})
	}
}
