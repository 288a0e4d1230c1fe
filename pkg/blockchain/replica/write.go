package replica

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/vclock"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// ErrNoClaim means that there is nothing of ours to release.
var ErrNoClaim = errors.New("this node has no claim to it")

// Write is one change to make.
type Write struct {
	Name   entry.Name
	Value  entry.Data
	Delete bool

	bulk bool // it is one of bulkPush or more
}

// Write makes all of the changes, or none. A change that would leave its key
// as it is costs nothing and sends nothing.
func (r *Replica) Write(writes ...Write) error {
	start := len(r.step.undo)
	for _, w := range writes {
		c := r.table.cell(w.Name)
		if r.needless(c, w) {
			continue
		}
		w.bulk = len(writes) >= bulkPush
		err := r.checkDelete(c, w)
		if err == nil {
			err = r.write(c, w, r.NextVersion(c.name), "")
		}
		if err != nil {
			r.undoWrites(start)
			return err
		}
	}
	return nil
}

// checkDelete refuses a deletion that would leave the key with another owner.
// The merge would take it as the withdrawal of our own claim, which is what Release is for.
func (r *Replica) checkDelete(c *cell, w Write) error {
	j, holder := r.judge(c.name.Bucket), c.keyState.Holder()
	if !w.Delete || !j.Policy.Owned || !j.Enforces() || holder.Owner == r.self || j.Vacant(holder.Entry) {
		return nil
	}
	v := merge.Verdict{Refused: merge.NotOwner}
	r.report(entry.Entry{Bucket: c.name.Bucket, Key: c.name.Key, Owner: r.self}, r.self, v)
	return refusal(c, w, v)
}

// Release withdraws our claim to a key, whether it holds the key, is a rival or has lost.
func (r *Replica) Release(name entry.Name) error {
	if own := r.KeyState(name).Of(r.self); own == nil || own.Deleted && !own.Yielded {
		return fmt.Errorf("cannot release %s: %w", name, ErrNoClaim)
	}
	c := r.table.cell(name)
	return r.write(c, Write{Name: name, Delete: true}, r.NextVersion(c.name), "")
}

// Renew signs our entry for a key again, with a version above the one given.
func (r *Replica) Renew(name entry.Name, above uint64) error {
	c := r.table.cell(name)
	own := c.keyState.Of(r.self)
	if !r.wrote(own) {
		return fmt.Errorf("cannot renew %s: %w", name, ErrNoClaim)
	}
	next := r.NextVersion(c.name)
	if above < r.clock.ceiling() {
		next = max(next, above+1)
	}
	var hint protocol.Hint
	if own.Reaps {
		hint = protocol.HintReaps
	}
	return r.write(c, Write{Name: c.name, Value: own.Value, Delete: own.Deleted}, next, hint)
}

func (r *Replica) needless(c *cell, w Write) bool {
	holder, own := c.keyState.Holder(), c.keyState.Of(r.self)
	if w.Delete {
		return holder == nil
	}
	if own == nil || !own.Visible() || own.Value != w.Value {
		return false
	}
	// Writing an entry that has a TTL renews it, once a twelfth of that has passed.
	row := r.config.Policies[c.name.Bucket]
	return row.TTL == 0 || float64(r.clock.network().Unix()-own.UpdatedAt) < row.TTL.Seconds()/12
}

// NextVersion is above all that the key has seen, and no lower than the clock.
func (r *Replica) NextVersion(name entry.Name) uint64 { return r.versionUnder(name, math.MaxInt64) }

// versionUnder is NextVersion as if no record lay above a ceiling.
func (r *Replica) versionUnder(name entry.Name, ceiling uint64) uint64 {
	next := max(version(r.clock.network()), r.meta.Floor+1)
	condemned, owned := r.clock.condemned(), r.config.Policies[name.Bucket].Owned
	for _, record := range r.KeyState(name) {
		// Another's tombstone from the future is not in a claim's way, and no neighbour would take a version above it.
		ignored := owned && record.Owner != r.self && !record.Visible() && condemned != 0 && record.Version > condemned
		if record.Version <= ceiling && !ignored {
			next = max(next, record.Version+1)
		}
	}
	return next
}

// Drafts returns the events that Write would sign in this step, if it refuses none and no key comes twice. It changes nothing.
func (r *Replica) Drafts(writes []Write) []entry.Event {
	drafts := make([]entry.Event, 0, len(writes))
	for _, w := range writes {
		w.bulk = len(writes) >= bulkPush
		if c := r.table.cell(w.Name); !r.needless(c, w) {
			drafts = append(drafts, r.draft(c, w, r.NextVersion(c.name), r.meta.Seq+1+uint64(len(drafts))))
		}
	}
	return drafts
}

// draft returns a write's event without its signatures.
func (r *Replica) draft(c *cell, w Write, version, seq uint64) entry.Event {
	e := entry.Event{Entry: entry.Entry{
		Bucket: c.name.Bucket, Key: c.name.Key, Value: w.Value, Deleted: w.Delete,
		Owner: r.self, Version: version, UpdatedAt: min(r.clock.network().Unix(), int64(version/uint64(time.Second))),
	}}
	// A stamp doubles the signatures. An uncontested key has no concurrent writes to
	// count, and a neighbour that misses many finds them sooner by the tree than by number.
	if w.bulk && r.config.Policies[c.name.Bucket].Uncontested {
		return e
	}
	e.Stamp = &protocol.Stamp{Epoch: r.meta.Epoch, Seq: seq}
	if newest := c.keyState.Newest(); newest != nil {
		e.Stamp.Vector = newest.VectorAfter(r.self)
	}
	return e
}

// write signs an entry, makes it an event, and merges it like anybody else's.
func (r *Replica) write(c *cell, w Write, version uint64, hint protocol.Hint) error {
	j := r.judge(c.name.Bucket)
	j.Ceiling = max(j.Ceiling, version)
	e := r.draft(c, w, version, r.meta.Seq+1)
	if j.Checks() {
		e.Entry = e.SignedBy(r.config.Signer)
	}
	if e.Stamp != nil {
		e.Stamp.Sig = r.config.Signer.Sign(e.StampBytes(r.config.Network))
	}

	before := c.keyState
	if own := before.Of(r.self); own != nil && own.Version > version {
		j.Ceiling, j.Condemned = own.Version-1, own.Version-1 // we are recanting it
	}
	v := r.apply(j, c, merge.Offer{Event: e, Hint: hint, Local: true})
	if r.report(e.Entry, r.self, v); v.KeyState == nil {
		return refusal(c, w, v)
	}
	r.step.undo = append(r.step.undo, undo{c, before})
	r.meta.Seq++
	r.log.see(r.log.run(protocol.Origin{Peer: r.self, Epoch: r.meta.Epoch}), vclock.Range{First: r.meta.Seq, Last: r.meta.Seq})

	r.spread(c, before, r.self, nil)
	r.noteAmended(c, before)
	if was := before.Of(r.self); w.Delete && was != nil && was.Visible() && j.Policy.Reaped() {
		r.outdateCopies()
	}
	return nil
}

// refusal explains why a write of ours was refused.
func refusal(c *cell, w Write, v merge.Verdict) error {
	verb, name := "write", "that key"
	if w.Delete {
		verb = "delete"
	}
	if c.name.Fits() {
		name = c.name.String()
	}
	switch holder := c.keyState.Holder(); {
	case v.Detail != nil:
		return fmt.Errorf("cannot %s %s: %w: %w", verb, name, v.Refused, v.Detail)
	case v.Refused == merge.TooFast:
		return fmt.Errorf("cannot %s %s: %w: try again in a moment", verb, name, v.Refused)
	case holder != nil && (v.Refused == merge.Taken || v.Refused == merge.Outrun || v.Refused == merge.NotOwner):
		return fmt.Errorf("cannot %s %s: %w: it is %s's until that member releases it", verb, name, v.Refused, holder.Owner)
	}
	return fmt.Errorf("cannot %s %s: %w", verb, name, v.Refused)
}

// Fitting returns how many of the writes, from the first, leave spare of our own limit unused. It changes nothing.
func (r *Replica) Fitting(spare Size, writes []Write) int {
	before, limit := r.quota.of(r.self).used, r.quota.limits.Owner.plus(spare, -1)
	used := before
	for i, w := range writes {
		used = used.plus(Size{1, len(w.Name.Bucket) + len(w.Name.Key) + len(w.Value)}, +1)
		if own := r.KeyState(w.Name).Of(r.self); own != nil {
			used = used.plus(Size{1, own.Size()}, -1)
		}
		if used.outgrows(before, limit) {
			return i
		}
	}
	return len(writes)
}
