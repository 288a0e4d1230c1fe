package replica

import (
	"errors"
	"slices"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// maxHoldBackoff slows two nodes down that keep undoing each other's writes.
const maxHoldBackoff = time.Minute

// hold is a key that we keep announcing.
type hold struct {
	name    entry.Name
	value   entry.Data
	wrote   time.Duration // when we last had to
	backoff time.Duration
	failure error // of that write
	vacated bool  // a neighbour has said so
}

// Claim writes a key that is meant to be held. That another has it is no error.
func (r *Replica) Claim(name entry.Name, value entry.Data) error {
	if err := r.Write(Write{Name: name, Value: value}); !lost(err) {
		return err
	}
	return nil
}

func lost(err error) bool { return errors.Is(err, merge.Taken) || errors.Is(err, merge.Outrun) }

// Hold keeps a key announced with this value whenever nobody else has it.
func (r *Replica) Hold(name entry.Name, value entry.Data) {
	h := r.claims.holds[name]
	if h == nil {
		h = &hold{name: name}
		r.claims.holds[name], r.claims.order = h, append(r.claims.order, h)
	}
	h.value, h.backoff, h.failure = value, 0, nil
}

// Unhold stops that. The entry stays.
func (r *Replica) Unhold(name entry.Name) {
	if h := r.claims.holds[name]; h != nil {
		delete(r.claims.holds, name)
		r.claims.order = slices.DeleteFunc(r.claims.order, func(other *hold) bool { return other == h })
	}
}

// outbid has our entry signed again at the next tick, above a version.
func (k *claims) outbid(c *cell, version uint64) {
	if k.above == nil {
		k.above = map[*cell]uint64{}
	}
	if k.above[c] == 0 {
		k.renew = append(k.renew, c)
	}
	k.above[c] = max(k.above[c], version)
}

// reannounce writes what is ours again, wherever the ledger has lost it.
func (r *Replica) reannounce() {
	if r.unsaved.failure != nil && r.clock.now < r.unsaved.retry {
		return
	}
	r.recant()
	r.yield()
	for _, c := range r.claims.renew {
		// If this is refused the key is another's by now, which the warnings say.
		// What others still hold of ours is then withdrawn.
		above := r.claims.above[c]
		if err := r.Renew(c.name, above); lost(err) && 0 < above && above < r.clock.ceiling() {
			_ = r.write(c, Write{Name: c.name, Delete: true}, max(r.NextVersion(c.name), above+1), "")
		}
	}
	r.claims.renew, r.claims.above = nil, nil
	for _, h := range r.claims.order {
		r.keep(h)
	}
}

func (r *Replica) keep(h *hold) {
	now, keyState := r.clock.now, r.KeyState(h.name)
	row, own := r.config.Policies[h.name.Bucket], keyState.Of(r.self)
	if own != nil && own.Visible() && own.Value == h.value {
		if row.TTL != 0 && float64(r.clock.network().Unix()-own.UpdatedAt) >= row.TTL.Seconds()/3 {
			h.failure = r.Renew(h.name, 0)
		}
		return
	}
	if holder := keyState.Holder(); holder != nil && (own == nil || !own.Visible()) {
		if row.Owned && !r.judge(h.name.Bucket).Vacant(holder.Entry) || !row.Owned && holder.Value == h.value {
			return
		}
	}
	if now < h.wrote+h.backoff {
		return
	}
	if now > h.wrote+2*maxHoldBackoff {
		h.backoff = 0
	}
	h.wrote, h.backoff = now, min(max(2*h.backoff, time.Second), maxHoldBackoff)
	h.failure = r.Claim(h.name, h.value)
}

// recant writes again, at the present time, whatever we dated in the future
// while our clock ran ahead, once it is clear that a neighbour will not take it.
func (r *Replica) recant() {
	ceiling := r.clock.ownCeiling()
	if r.sweepPlan.ownHighest <= ceiling || !r.stuck() {
		return
	}
	r.sweepPlan.ownHighest = 0
	for c := range r.table.all() {
		own := c.keyState.Of(r.self)
		if !r.wrote(own) {
			continue
		}
		if own.Version <= ceiling {
			r.sweepPlan.ownHighest = max(r.sweepPlan.ownHighest, own.Version) // the ceiling may fall further
			continue
		}
		// A claim that has lost is withdrawn instead.
		w := Write{Name: c.name, Delete: !own.Visible()}
		if own.Visible() {
			w.Value = own.Value
		}
		// Outside Enforce, a tombstone that was not aimed at a live holder must not become so by its new date.
		var hint protocol.Hint
		if own.Withdraws || own.Reaps {
			hint = protocol.HintWithdraws
		}
		if r.write(c, w, r.versionUnder(c.name, ceiling), hint) == nil {
			c.keyState.Of(r.self).Recanted = max(own.Recanted, own.Version) // the key state is new in this step
		}
	}
}
