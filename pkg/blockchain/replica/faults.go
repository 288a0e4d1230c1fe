package replica

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
)

// divergedAfter is how long one difference must outlast repair to be worth a warning.
const divergedAfter = 20 * time.Second

// Faults are what is wrong at present.
type Faults struct {
	Conflicts []Dispute // keys with established claims on several sides
	Refused   []Dispute // keys that we want and another holds
	Failed    []Failure // held keys that we cannot write for another reason
	Diverged  []Divergence
	// Skew is how far our wall clock is ahead of the neighbours'. If there is
	// only one, either clock may be the wrong one.
	Skew time.Duration
	// MemberLimit is Limits.Members if that many are followed, and otherwise zero.
	MemberLimit int
}

// Dispute is a key that more than one owner wants.
type Dispute struct {
	Name   entry.Name
	Holder peer.ID
	Rivals []peer.ID
}

// Failure is a write of ours that is refused.
type Failure struct {
	Name entry.Name
	Err  error
}

// Divergence is a difference with a neighbour that repair cannot resolve.
type Divergence struct {
	Peer peer.ID
	Name entry.Name // one of the keys, if any is known
}

func (r *Replica) troubled() []*cell {
	return slices.SortedFunc(maps.Keys(r.table.troubled), func(a, b *cell) int {
		x, y := a.name.Hash(), b.name.Hash()
		return bytes.Compare(x[:], y[:])
	})
}

// Faults works them out from the present state.
func (r *Replica) Faults() (t Faults) {
	for _, c := range r.troubled() {
		holder := c.keyState.Holder()
		if holder == nil {
			continue
		}
		d := Dispute{Name: c.name, Holder: holder.Owner}
		for _, rival := range c.keyState.Rivals() {
			d.Rivals = append(d.Rivals, rival.Owner)
		}
		if slices.Sort(d.Rivals); len(d.Rivals) > 0 {
			t.Conflicts = append(t.Conflicts, d)
		} else if r.claims.holds[c.name] == nil {
			t.Refused = append(t.Refused, d)
		}
	}
	for _, h := range r.claims.order {
		keyState := r.KeyState(h.name)
		holder, own := keyState.Holder(), keyState.Of(r.self)
		switch {
		case own != nil && own.Visible() && own.Value == h.value:
		case holder != nil && holder.Owner != r.self && holder.Standing >= merge.Provisional && r.config.Policies[h.name.Bucket].Owned:
			t.Refused = append(t.Refused, Dispute{Name: h.name, Holder: holder.Owner})
		case h.failure != nil:
			t.Failed = append(t.Failed, Failure{h.name, h.failure})
		}
	}
	for _, l := range r.links {
		if l.stuck != (difference{}) && l.lastRound-l.stuckSince >= divergedAfter {
			t.Diverged = append(t.Diverged, Divergence{l.peer, l.stuck.name})
		}
	}
	if limit := r.config.Limits.Members; len(r.members.active) >= limit {
		t.MemberLimit = limit
	}
	t.Skew = r.clock.skew()
	return t
}
