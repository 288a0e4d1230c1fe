package replica

import (
	"bytes"
	"crypto/sha256"
	"iter"
	"maps"
	"slices"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/merkle"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// cell is a key's place in the table. It leaves the table when its key state is empty.
type cell struct {
	name     entry.Name
	keyState merge.KeyState

	touched bool // it is in step.touched
	dirty   bool // it is in unsaved.cells
}

// table holds every key, by name and by hash.
type table struct {
	buckets map[string]map[string]*cell
	tree    merkle.Tree[*cell]
	// troubled holds the keys that have rivals, or a claim of ours that lost.
	troubled map[*cell]bool
}

// cell returns the cell for a name. A new one joins the table when it is first given a key state.
func (t *table) cell(name entry.Name) *cell {
	if c := t.buckets[name.Bucket][name.Key]; c != nil {
		return c
	}
	return &cell{name: name}
}

// all yields every cell, in an order that depends only on the names. The table may change meanwhile.
func (t *table) all() iter.Seq[*cell] {
	return slices.Values(t.tree.Values())
}

func (t *table) place(c *cell, troubled bool) {
	if troubled {
		if t.troubled == nil {
			t.troubled = map[*cell]bool{}
		}
		t.troubled[c] = true
	} else {
		delete(t.troubled, c)
	}
	bucket := t.buckets[c.name.Bucket]
	if len(c.keyState) == 0 {
		t.tree.Remove(c.name.Hash())
		if delete(bucket, c.name.Key); len(bucket) == 0 {
			delete(t.buckets, c.name.Bucket)
		}
		return
	}
	if bucket == nil {
		bucket = map[string]*cell{}
		t.buckets[c.name.Bucket] = bucket
	}
	bucket[c.name.Key] = c
	t.tree.Set(c.name.Hash(), leafHash(c.keyState), c)
}

// leafHash covers the holder and its rivals alike, so both sides of a conflict have one root.
func leafHash(keyState merge.KeyState) protocol.Hash {
	if len(keyState) == 1 && keyState[0].Visible() {
		digest := keyState[0].Digest()
		return sha256.Sum256(digest[:])
	}
	var digests [][]byte
	for i := range keyState {
		if keyState[i].Visible() {
			digest := keyState[i].Digest()
			digests = append(digests, digest[:])
		}
	}
	if len(digests) == 0 {
		return protocol.Hash{}
	}
	slices.SortFunc(digests, bytes.Compare)
	return sha256.Sum256(slices.Concat(digests...))
}

// set gives a cell a new key state, to be stored and reported.
func (r *Replica) set(c *cell, keyState merge.KeyState) {
	if !c.touched {
		c.touched = true
		r.step.touched = append(r.step.touched, undo{c, c.keyState})
	}
	if !c.dirty {
		c.dirty = true
		r.unsaved.cells = append(r.unsaved.cells, c)
	}
	r.index(c, keyState)
}

// index is the one place where a cell's key state changes. It keeps all that is derived from key states true.
func (r *Replica) index(c *cell, keyState merge.KeyState) {
	old, row := c.keyState, r.config.Policies[c.name.Bucket]
	c.keyState = keyState
	r.quota.move(old, keyState, row)
	own := keyState.Of(r.self)
	lost := own != nil && !own.Visible() && (!own.Deleted || own.Yielded)
	r.table.place(c, lost || len(keyState.Rivals()) > 0)
	for i := range keyState {
		record := &keyState[i]
		was := old.Of(record.Owner)
		if record.Stamp != nil && (was == nil || was.Stamp != record.Stamp) {
			r.log.add(c, record)
		}
		if was == nil || was.Standing != record.Standing || was.Since != record.Since {
			r.claims.track(c, record)
		}
		if row.Ephemeral() {
			r.sweepPlan.nextExpiry = min(r.sweepPlan.nextExpiry, row.ExpiresAt(record.Entry))
		}
	}
	if own != nil {
		r.sweepPlan.ownHighest = max(r.sweepPlan.ownHighest, own.Version)
	}
}

// KeyState returns all that is held for a key.
func (r *Replica) KeyState(name entry.Name) merge.KeyState {
	if c := r.table.buckets[name.Bucket][name.Key]; c != nil {
		return c.keyState
	}
	return nil
}

// Buckets yields, in no order, the buckets that have a record of any kind.
func (r *Replica) Buckets() iter.Seq[string] { return maps.Keys(r.table.buckets) }

// KeyStates yields a bucket's key states, in no order.
func (r *Replica) KeyStates(bucket string) iter.Seq[merge.KeyState] {
	return func(yield func(merge.KeyState) bool) {
		for _, c := range r.table.buckets[bucket] {
			if !yield(c.keyState) {
				return
			}
		}
	}
}

// Root returns the Merkle root, and the number of keys that it covers.
func (r *Replica) Root() (protocol.Hash, int) { return r.table.tree.Root(), r.Count() }

// Count returns the number of keys that the root covers, without computing the root.
func (r *Replica) Count() int { return r.table.tree.Count("") }
