package trust

import (
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

var (
	errRemoved     = errors.New("an admin has removed it")
	errBarred      = errors.New("an admin has removed it, and can allow it again with `edgevpn ledger remove --undo`")
	errNoWriter    = errors.New("the policy does not list this member for that bucket under grants.buckets")
	errNoPublisher = errors.New("the policy does not list this member for that name under grants.publish")
)

// removal is all that the admins have removed from one key.
type removal struct {
	upTo   uint64 // whoever wrote it
	owners map[peer.ID]roster.Remove
}

func removalsOf(r *roster.Roster) map[policy.LedgerKey]removal {
	all := map[policy.LedgerKey]removal{}
	for _, s := range r.Statements() {
		if s.Remove == nil {
			continue
		}
		next, at := *s.Remove, policy.LedgerKey{Bucket: s.Remove.Bucket, Key: s.Remove.Key}
		v := all[at]
		if v.owners == nil {
			v.owners = map[peer.ID]roster.Remove{}
		}
		// An entry that is dated ahead must not keep others from writing now.
		v.upTo = max(v.upTo, min(next.Version, uint64(time.UnixMilli(s.Time).UnixNano())))
		next.Version = max(next.Version, v.owners[next.Owner].Version)
		v.owners[next.Owner], all[at] = next, v
	}
	return all
}

// writer returns a key as the grants see it. What a former member left is judged by its last terms.
func (v *view) writer(id peer.ID) policy.Member {
	if m, isMember := v.access.Members[id]; isMember {
		return m
	}
	m, _ := v.roster.Former(id)
	return v.policy.Tagged(subject(id, m.Terms))
}

// permitWrite applies the admins' removals, and the policy's word on who may write where.
func (v *view) permitWrite(e blockchain.Entry, owned bool) error {
	if owned && e.Deleted {
		return nil // it can only end its signer's claim, or a dead owner's
	}
	at := policy.LedgerKey{Bucket: e.Bucket, Key: e.Key}
	removed := v.removals[at]
	switch own := removed.owners[e.Owner]; {
	case e.Owner == v.access.Self.ID && !v.taken[at].IsZero():
		return errTaken
	case own.Barred:
		return errBarred
	case e.Deleted, e.Version == 0: // a tombstone, or a question about a value that is not written yet
	case e.Version <= own.Version, !owned && e.Version <= removed.upTo:
		return errRemoved
	}
	return v.checkWriter(e.Owner, e.Bucket, e.Key)
}

func (v *view) checkWriter(id peer.ID, bucket, key string) error {
	switch {
	case bucket == protocol.DNSBucket && !v.policy.MayPublish(v.writer(id), key):
		return errNoPublisher
	case !policy.HasOwnRules(bucket) && !v.policy.Grants.MayWrite(v.writer(id), bucket):
		return errNoWriter
	}
	return nil
}

// CheckWrite returns why the admins keep this node from a key of the ledger, or nil.
func (g *Guard) CheckWrite(bucket, key string) error {
	if g.managed == nil {
		return nil
	} else if g.guest != nil && !slices.Contains(guestBuckets(), bucket) {
		return errGuestWrites
	}
	return g.managed.view.Load().permitWrite(blockchain.Entry{Bucket: bucket, Key: key, Owner: g.self}, true)
}

// Barred lists the removals that keep members from a key.
func (d *Directory) Barred(bucket, key string) (barred []roster.Remove) {
	for _, v := range d.removals[policy.LedgerKey{Bucket: bucket, Key: key}].owners {
		if v.Barred {
			barred = append(barred, v)
		}
	}
	return barred
}

// WouldRemove returns the test of whether another policy forbids a member's entry.
func (d *Directory) WouldRemove(p *policy.Policy) func(owner peer.ID, bucket, key string) bool {
	next := *d.view
	next.policy, next.access = p, &policy.Access{Members: map[peer.ID]policy.Member{}}
	for _, m := range d.roster.Members() {
		next.access.Members[m.ID] = p.Tagged(subject(m.ID, m.Terms))
	}
	return func(owner peer.ID, bucket, key string) bool { return next.checkWriter(owner, bucket, key) != nil }
}
