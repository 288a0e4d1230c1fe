package replica

import (
	"hash/fnv"
	"math/bits"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// sweepPlan says when the table next needs a sweep, and what for.
type sweepPlan struct {
	lastTick   time.Duration
	dying      []*member // dead, and not yet buried
	forgotten  []peer.ID // whose records of dead owners made room for others
	nextExpiry int64     // the Unix second when an ephemeral record may be due
	nextSweep  time.Duration
	nextPurge  time.Duration
	ownHighest uint64 // no record of ours has a higher version
}

// reapDelay is how long after an owner's death we reap it. The leader goes
// first, once the others have had time to find it dead too. The rest follow in
// ever larger groups, so a leader that does nothing only delays the reaping.
func (r *Replica) reapDelay(m *member) time.Duration {
	return m.lease / 4 * time.Duration(1+bits.Len(uint(r.rank())))
}

// reap signs tombstones for the entries of dead owners that nobody else has reaped in time.
func (r *Replica) reap() {
	var due []peer.ID
	r.sweepPlan.dying = slices.DeleteFunc(r.sweepPlan.dying, func(m *member) bool {
		switch {
		case m.life != merge.Dead || r.members.byID[m.id] != m:
			return true
		case r.quota.of(m.id).leased == 0:
			r.setBuried(m, true)
			return true
		case r.clock.now >= m.reapAt:
			due, m.reapAt = append(due, m.id), r.clock.now+m.lease
		}
		return false
	})
	if len(due) == 0 {
		return
	}
	for c := range r.table.all() {
		holder := c.keyState.Holder()
		if holder != nil && slices.Contains(due, holder.Owner) && r.config.Policies[c.name.Bucket].Reaps(holder.Entry) {
			// If this fails, we try again a lease later.
			if r.write(c, Write{Name: c.name, Delete: true}, r.NextVersion(c.name), protocol.HintReaps) == nil {
				r.step.out.Reaped++
			}
		}
	}
}

// endConflicts takes dead owners out of the conflicts that they were in.
func (r *Replica) endConflicts() {
	for _, c := range r.troubled() {
		if len(c.keyState.Rivals()) == 0 {
			continue
		}
		if keyState, changed := r.judge(c.name.Bucket).Vacate(c.keyState, func(*merge.Record) bool { return true }); changed {
			r.set(c, keyState)
		}
	}
}

// electionScore is EdgeVPN 0.35's: the live peer with the highest one is the leader.
func electionScore(id peer.ID) uint32 {
	h := fnv.New32a()
	_, _ = h.Write([]byte(entry.IDText(id)))
	return h.Sum32()
}

// rank returns how many live members come before us in the election.
func (r *Replica) rank() (ahead int) {
	own := electionScore(r.self)
	for _, m := range r.members.active {
		if m.life == merge.Live && m.score > own {
			ahead++
		}
	}
	return ahead
}
