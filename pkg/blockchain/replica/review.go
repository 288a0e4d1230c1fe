package replica

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// Review is for when Config.Permit has changed its mind. It forgets, with no
// tombstone, what that now forbids in the buckets given, or in all. What it
// forbade before is asked for again.
func (r *Replica) Review(buckets ...string) {
	if r.config.Permit == nil {
		return
	}
	for c := range r.table.all() {
		if len(buckets) == 0 || slices.Contains(buckets, c.name.Bucket) {
			r.drop(c, func(record *merge.Record) bool { return r.config.Permit(record.Entry) != nil })
		}
	}
	for _, m := range slices.Clone(r.members.active) {
		if !r.mayLive(m.id) {
			r.die(m)
		}
	}
	r.members.active = slices.DeleteFunc(r.members.active, func(m *member) bool { return m.life == merge.Dead })
	r.forgetForbidden()
	for _, h := range r.claims.order {
		h.backoff = 0
	}
	for _, l := range r.links {
		l.backoff = 0
		l.probeBy(r.clock.now)
	}
}

// forgetForbidden drops all trace of the owners that Permit shuts out and that have left
// nothing. Permit refuses what they once signed, so no record is needed against that.
func (r *Replica) forgetForbidden() {
	gone := func(id peer.ID) bool { return id != r.self && r.quota.of(id).used.Entries == 0 && !r.mayLive(id) }
	r.members.dead = slices.DeleteFunc(r.members.dead, func(m *member) bool {
		if !gone(m.id) {
			return false
		}
		r.setBuried(m, false)
		delete(r.members.byID, m.id)
		return true
	})
	for origin, n := range r.log.runs {
		if gone(origin.Peer) {
			r.log.forget(n)
		}
	}
}

// permitLife asks Permit about an owner's heartbeats, as if they were its healthcheck entry.
func (r *Replica) permitLife(owner peer.ID) error {
	if r.config.Permit == nil {
		return nil
	}
	return r.config.Permit(entry.Entry{Bucket: protocol.HealthcheckBucket, Key: entry.IDText(owner), Owner: owner})
}

func (r *Replica) mayLive(owner peer.ID) bool { return r.permitLife(owner) == nil }

// Forbids reports whether Permit refuses the value that we hold a key with.
func (r *Replica) Forbids(name entry.Name) bool {
	h := r.claims.holds[name]
	return h != nil && r.config.Permit != nil &&
		r.config.Permit(entry.Entry{Bucket: name.Bucket, Key: name.Key, Value: h.value, Owner: r.self}) != nil
}
