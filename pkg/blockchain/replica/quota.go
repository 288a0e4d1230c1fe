package replica

import (
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
)

// quota accounts for every record.
//
// A member has a seat, which commits its reserve whether it uses it or not. So
// a write within the reserve commits nothing more, and always fits.
type quota struct {
	limits    Limits
	accounts  map[peer.ID]*account
	committed Size // the sum over all accounts
}

type account struct {
	used   Size
	seated bool
	// capped holds the undeleted entries in each bucket that has limits of its own.
	capped map[string]Size
	// leased counts the visible entries that are to be reaped when their owner dies.
	leased int
	// kept counts, by bucket, those that wait for it instead.
	kept map[string]int
	// paidUntil is when the owner's writes so far would be over, at the rate limit.
	paidUntil time.Duration
}

func (s Size) plus(other Size, sign int) Size {
	return Size{s.Entries + sign*other.Entries, s.Bytes + sign*other.Bytes}
}

// outgrows reports whether going from before to s has passed a limit, or gone further past it.
func (s Size) outgrows(before, limit Size) bool {
	return s.Entries > max(before.Entries, limit.Entries) || s.Bytes > max(before.Bytes, limit.Bytes)
}

func (q *quota) commitment(a *account) Size {
	if !a.seated {
		return a.used
	}
	return Size{max(a.used.Entries, q.limits.Reserve.Entries), max(a.used.Bytes, q.limits.Reserve.Bytes)}
}

// of returns a copy of an owner's account.
func (q *quota) of(owner peer.ID) account {
	if a := q.accounts[owner]; a != nil {
		return *a
	}
	return account{}
}

func (q *quota) update(owner peer.ID, change func(*account)) {
	a := q.accounts[owner]
	if a == nil {
		a = &account{}
		q.accounts[owner] = a
	}
	before := q.commitment(a)
	change(a)
	q.committed = q.committed.plus(before, -1).plus(q.commitment(a), +1)
	if a.used.Entries == 0 && !a.seated {
		delete(q.accounts, owner)
	}
}

// seat sets an owner's reserve aside, if there is room.
func (q *quota) seat(owner peer.ID) {
	if !q.of(owner).seated && !q.committed.plus(q.limits.Reserve, +1).outgrows(Size{}, q.limits.Total) {
		q.update(owner, func(a *account) { a.seated = true })
	}
}

func (q *quota) unseat(owner peer.ID) { q.update(owner, func(a *account) { a.seated = false }) }

// move accounts for one key state replacing another.
func (q *quota) move(from, to merge.KeyState, row policy.Bucket) {
	for i := range to {
		q.count(&to[i], row, +1)
	}
	for i := range from {
		q.count(&from[i], row, -1)
	}
}

func (q *quota) count(r *merge.Record, row policy.Bucket, sign int) {
	q.update(r.Owner, func(a *account) {
		size := Size{1, r.Size()}
		a.used = a.used.plus(size, sign)
		if r.Visible() && row.KeepsFew(r.Entry) {
			if a.kept == nil {
				a.kept = map[string]int{}
			}
			a.kept[r.Bucket] += sign
		} else if r.Visible() && row.Reaped() {
			a.leased += sign
		}
		if r.Visible() && (row.MaxEntries > 0 || row.MaxBytes > 0) {
			if a.capped == nil {
				a.capped = map[string]Size{}
			}
			a.capped[r.Bucket] = a.capped[r.Bucket].plus(size, sign)
		}
	})
}

// check reports the limit that a record would pass, if to replaced from.
func (q *quota) check(r *merge.Record, from, to merge.KeyState, row policy.Bucket) error {
	before, committed := q.of(r.Owner), q.committed
	inBucket, kept := before.capped[r.Bucket], before.kept[r.Bucket]
	q.move(from, to, row)
	defer q.move(to, from, row)

	after := q.of(r.Owner)
	grown := after.capped[r.Bucket]
	// The last eighth is kept for the seats of members that are still to come.
	open := q.limits.Total.plus(Size{q.limits.Total.Entries / 8, q.limits.Total.Bytes / 8}, -1)
	switch {
	case row.MaxEntries > 0 && grown.Entries > max(inBucket.Entries, row.MaxEntries):
		return fmt.Errorf("one member may have %d entries in this bucket; delete some first", row.MaxEntries)
	case after.kept[r.Bucket] > max(kept, policy.MaxKept):
		return fmt.Errorf("one member may have %d entries in this bucket that stay while it is away; release one first", policy.MaxKept)
	case row.MaxBytes > 0 && grown.Bytes > max(inBucket.Bytes, row.MaxBytes):
		return fmt.Errorf("one member may have %d bytes in this bucket; delete some entries first", row.MaxBytes)
	case after.used.outgrows(before.used, q.limits.Owner):
		return fmt.Errorf("one member may have %d entries, recent deletions included, and %d bytes; reuse keys, or store less",
			q.limits.Owner.Entries, q.limits.Owner.Bytes)
	case q.committed.outgrows(committed, open):
		return fmt.Errorf("the ledger is full at %d entries or %d bytes; reuse keys, or store less", open.Entries, open.Bytes)
	}
	return nil
}

// hasty reports whether an owner has used up its burst of writes.
func (q *quota) hasty(owner peer.ID, now time.Duration) bool {
	return q.of(owner).paidUntil-now > q.cost(2*q.limits.Owner.Entries)
}

// inBulk reports whether an owner is far ahead of its rate, though perhaps within its burst.
func (q *quota) inBulk(owner peer.ID, now time.Duration) bool {
	const ahead = 1000 // writes
	return q.of(owner).paidUntil-now > q.cost(ahead)
}

// charge counts a write against its owner's rate.
func (q *quota) charge(r *merge.Record, now time.Duration) {
	q.update(r.Owner, func(a *account) { a.paidUntil = max(a.paidUntil, now) + q.cost(1+r.Size()>>10) })
}

func (q *quota) cost(writes int) time.Duration {
	return time.Duration(float64(writes) / q.limits.Rate * float64(time.Second))
}
