package replica

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
)

// Vacated reports whether another owner had a key when it died. That is known
// until what it left is collected. A joiner is not sent all of that, so a
// neighbour also says so when it acknowledges a claim.
func (r *Replica) Vacated(name entry.Name) bool {
	h := r.claims.holds[name]
	return h != nil && h.vacated || r.vacatedFor(name, r.self)
}

func (r *Replica) vacatedFor(name entry.Name, claimant peer.ID) bool {
	return r.config.Policies[name.Bucket].Reaped() && slices.ContainsFunc(r.KeyState(name), func(record merge.Record) bool {
		return record.Reaps || !record.Deleted && record.Owner != claimant && r.Life(record.Owner) == merge.Dead
	})
}
