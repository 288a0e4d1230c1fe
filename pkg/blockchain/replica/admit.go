package replica

import (
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/vclock"
	"github.com/mudler/edgevpn/pkg/protocol"
)

var errCrowded = errors.New("the network has as many members as it can hold")

// take handles one offer from a neighbour, pushed or repaired alike. It returns
// the key's cell, and what it held before.
func (r *Replica) take(l *link, o protocol.Offer) (c *cell, before merge.KeyState) {
	in := merge.Offer{Event: entry.Event{Entry: entry.Entry(o.Entry), Stamp: o.Stamp}, Hint: o.Hint, Trusted: l.trusted}
	c = r.table.cell(in.Name())
	before = c.keyState
	if in.Stamp != nil && !r.checkStamp(c, &in) {
		r.report(in.Entry, l.peer, merge.Verdict{Refused: merge.BadSignature})
		return c, before
	}
	v := r.admit(c, in, l.peer)
	if o.Correction {
		return c, before
	}
	if later := c.keyState.Of(in.Owner); v.Refused == merge.Stale && in.Owner == l.peer && later != nil && !later.Deleted && !later.Visible() {
		// The owner has an older copy of its store, and nobody else would send it an entry that has lapsed.
		l.enqueue(queued{cell: c, owner: in.Owner, version: later.Version, amends: true})
		return c, before
	}
	// The sender is behind: tell it what beat its offer.
	switch v.Refused {
	case merge.Stale, merge.Taken, merge.Outrun:
		for _, record := range []*merge.Record{c.keyState.Of(in.Owner), c.keyState.Holder(), c.keyState.Newest()} {
			// A reaper's tombstone also replaces a claim that the reaper had forgotten.
			if record != nil && (record.Visible() || record.Deleted && (!record.Reaps || record.Owner == in.Owner)) {
				l.enqueue(queued{cell: c, owner: record.Owner, version: record.Version, correction: true})
				break
			}
		}
	default:
	}
	return c, before
}

// checkStamp verifies an event's stamp and counts the event as seen, whatever
// the merge will say. A repeat needs no check, and loses its stamp.
func (r *Replica) checkStamp(c *cell, in *merge.Offer) bool {
	seq := vclock.Range{First: in.Stamp.Seq, Last: in.Stamp.Seq}
	held, n := c.keyState.Of(in.Owner), r.log.runs[in.Origin()]
	if n != nil && n.seen.Covers(seq) && held != nil && entry.Compare(in.Entry, held.Entry) == 0 {
		in.Stamp = nil
		return true
	}
	if !in.StampVerifies(r.config.Network, r.config.Verify) {
		return false
	}
	r.log.see(r.log.run(in.Origin()), seq)
	if in.Owner == r.self {
		r.meta.Seq = max(r.meta.Seq, in.Stamp.Seq) // our store is an old copy, or a new one
	}
	return true
}

// admit merges an entry that is not our own new write.
func (r *Replica) admit(c *cell, in merge.Offer, from peer.ID) merge.Verdict {
	j := r.judge(in.Bucket)
	before := c.keyState
	own := before.Of(r.self)
	if r.wrote(own) && in.Owner == r.self && own.Version < in.Version && in.Version <= own.Recanted && (!j.Checks() || in.Verifies(j.Verify)) {
		// We wrote it while our clock ran ahead. Once others would take it, we must outbid it.
		if in.Version <= r.clock.ownCeiling() && j.Checks() {
			r.claims.outbid(c, in.Version)
		}
		return merge.Verdict{Refused: merge.Future}
	}

	if r.wrote(own) && own.Deleted && in.Owner == r.self && in.Version < own.Version && own.Version > j.Ceiling {
		// We deleted it while our clock ran ahead. It must not come back before we have signed that again.
		r.sweepPlan.ownHighest = max(r.sweepPlan.ownHighest, own.Version)
		return merge.Verdict{Refused: merge.Stale}
	}

	if from == in.Owner && j.Condemned != 0 && (j.Policy.Owned || len(before) > 0 && before[0].Owner == from) {
		j.Condemned = j.Ceiling // a clock that is ahead does not speak for an entry that its own node takes back
	}
	v := r.apply(j, c, in)
	r.report(in.Entry, from, v)
	if news(c, before, in.Owner) != nil {
		r.step.out.Merged++
	}
	switch {
	case !j.Policy.Owned && len(before) > 0 && (v.KeyState != nil || v.Refused == merge.Stale):
		if entry.Concurrent(before[0].Event, in.Event) {
			r.step.out.Concurrent++
		}
	case in.Deleted && in.Owner != r.self && r.wrote(own) && own.Visible() && in.Version >= own.Version:
		r.defend(c, *own, in, v)
	case in.Deleted && in.Owner == r.self && v.Refused == merge.Stale:
		r.heedWithdrawal(c, in.Entry)
	case in.Bucket == protocol.HealthcheckBucket && v.KeyState != nil && !in.Deleted:
		r.heardHealthcheck(in.Owner)
	}
	return v
}

// defend answers another's tombstone, which deletes our claim wherever we are taken for dead.
// A claim from the store is only offered again. It may be one that we have since
// withdrawn, and a later version would undo that.
func (r *Replica) defend(c *cell, own merge.Record, tombstone merge.Offer, v merge.Verdict) {
	deleted := v.KeyState != nil && !v.KeyState.Of(r.self).Visible()
	aimed := v.Refused == merge.NotOwner || v.Refused == merge.Moot && tombstone.Hint != protocol.HintWithdraws
	switch {
	case r.wroteInThisRun(&own) && (deleted || aimed):
		r.claims.outbid(c, tombstone.Version)
	case deleted && c.keyState.Holder() == nil:
		own.Standing, own.Acked = merge.Unacknowledged, max(own.Acked, 1)
		r.set(c, c.keyState.With(own))
		r.reconsider()
	}
}

// apply merges an offer and, if the limits allow, puts the result in the table.
func (r *Replica) apply(j merge.Judge, c *cell, in merge.Offer) merge.Verdict {
	v := j.Merge(c.keyState, in)
	if v.KeyState == nil {
		return v
	}
	record, prior := v.KeyState.Of(in.Owner), c.keyState.Of(in.Owner)
	written := prior == nil || entry.Compare(prior.Entry, record.Entry) != 0
	if written && r.quota.hasty(in.Owner, r.clock.now) {
		return merge.Verdict{Refused: merge.TooFast}
	}
	if mortal(j.Policy) && in.Owner != r.self && r.member(in.Owner) == nil {
		return r.unfollowed(in.Entry)
	}
	if err := r.quota.check(record, c.keyState, v.KeyState, j.Policy); err != nil {
		return merge.Verdict{Refused: merge.OverLimit, Detail: err}
	}
	if prior != nil {
		record.Recanted = prior.Recanted
	}
	r.set(c, v.KeyState)
	if written {
		r.quota.charge(record, r.clock.now)
	}
	return v
}

// unfollowed says why we do not follow the life of an entry's owner.
func (r *Replica) unfollowed(e entry.Entry) merge.Verdict {
	switch err := r.permitLife(e.Owner); {
	case err == nil:
		return merge.Verdict{Refused: merge.OverLimit, Detail: errCrowded}
	case e.Deleted:
		return merge.Verdict{Refused: merge.Expired} // a former member's tombstone, which has nothing left to delete
	default:
		return merge.Verdict{Refused: merge.Forbidden, Detail: err}
	}
}

func (r *Replica) report(e entry.Entry, from peer.ID, v merge.Verdict) {
	if v.Refused == "" && v.Observed == "" {
		return
	}
	refusal := Refusal{Name: e.Name(), Author: e.Owner, From: from, Reason: v.Refused, Detail: v.Detail}
	if v.Refused == "" {
		refusal.Reason, refusal.Accepted = v.Observed, true
	}
	if !e.Name().Fits() || !protocol.HasPublicKey(e.Owner) {
		refusal.Name, refusal.Author = entry.Name{}, from // these could be megabytes long
	}
	r.step.out.Refusals = append(r.step.out.Refusals, refusal)
}
