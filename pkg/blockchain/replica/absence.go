package replica

import (
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain/merge"
)

// A node that was off or asleep for longer than its lease may have been reaped,
// and its keys claimed by others. If it vouched for its old claims, each would be
// a conflict that never ends. So they go back to being unacknowledged: they stand
// where a peer still has them or the key is free, and yield to an incumbent.

// noteRunning has the time stored often enough to tell, after a crash, how long we were away.
func (r *Replica) noteRunning() {
	if r.clock.now-r.meta.Age >= r.config.Lease/2 && r.quota.of(r.self).leased > 0 {
		r.unsaved.meta = true
	}
}

// absentSince reports whether the wall clock is over a lease past an earlier
// reading. Unlike the ledger's own, it runs on while the node is stopped. A running
// node does not ask it, since setting the clock is no absence.
func (r *Replica) absentSince(unix int64) bool {
	return unix >= earliestSetClock && r.clock.wall.Sub(time.Unix(unix, 0)) > r.config.Lease+time.Second
}

// comeBack withdraws our word that our claims are established.
func (r *Replica) comeBack() {
	for c := range r.table.all() {
		own := c.slot.Of(r.self)
		if own == nil || own.Standing < merge.Hearsay || !r.config.Policies[c.name.Bucket].Reaped() || len(c.slot.Rivals()) > 0 {
			continue
		}
		returned := *own
		returned.Standing, returned.Acked = merge.Unacknowledged, max(own.Acked, 1) // it is not a new claim
		if r.config.Policies[c.name.Bucket].Keeps(own.Entry) {
			returned.Standing, returned.Acked = own.Standing, 0 // it has waited for us, and is no longer young
		}
		r.set(c, c.slot.With(returned))
	}
	r.reconsider()
}
