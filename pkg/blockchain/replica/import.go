package replica

import (
	"cmp"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
)

// Witnessed stands in for the exchange that a peer on another wire cannot have with us.
// The peer has sent its whole ledger, and that holds these claims of ours.
func (r *Replica) Witnessed(author peer.ID, claims []entry.Name) {
	r.Heard(author)
	if r.repair.exchanged = true; len(r.links) == 0 {
		r.caughtUp()
	}
	for _, name := range claims {
		if r.KeyState(name) != nil {
			r.acknowledge(r.table.cell(name), false)
		}
	}
}

// Flaw says why Enforce would not keep a record, or returns "".
func (r *Replica) Flaw(record *merge.Record) merge.Reason {
	switch {
	case len(record.Sig) == 0:
		return merge.Unsigned
	case record.Unproven && r.config.Mode != merge.Off:
		return merge.BadSignature
	}
	misfit, _ := r.judge(record.Bucket).Misfit(record.Entry)
	return misfit
}

// Import merges an entry that has no event, such as one from another wire, and passes it on.
func (r *Replica) Import(from peer.ID, e entry.Entry) merge.Verdict {
	c := r.table.cell(e.Name())
	before := c.keyState
	v := r.admit(c, merge.Offer{Event: entry.Event{Entry: e}}, from)
	r.spread(c, before, e.Owner, nil)
	return v
}

func (r *Replica) heardHealthcheck(owner peer.ID) {
	if m := r.member(owner); m != nil && m.beat == nil {
		m.lease = max(cmp.Or(r.config.WireLease, policy.HealthcheckTTL), MinLease)
	}
	r.Heard(owner)
}
