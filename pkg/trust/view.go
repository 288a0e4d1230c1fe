package trust

import (
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

var (
	errStranger = errors.New("not a member of this managed network")
	errRevoked  = errors.New("revoked from this managed network")
)

// view is a roster with its policy parsed, as one node sees them. It is immutable.
type view struct {
	roster *roster.Roster
	policy *policy.Policy
	// unreadable is why the policy in force could not be parsed. A later release may have written it.
	unreadable error
	access     *policy.Access
	removals   map[policy.LedgerKey]removal
	formerTags map[peer.ID][]string
}

// newView takes the parsed policy from before, which may be nil, if that is still in force.
func newView(r *roster.Roster, self peer.ID, local []policy.Rule, before *view) *view {
	v := &view{roster: r, policy: new(policy.Policy), removals: removalsOf(r), formerTags: formerTags(r)}
	if s := r.Policy(); before != nil && s == before.roster.Policy() {
		v.policy, v.unreadable = before.policy, before.unreadable
	} else if s != nil {
		if parsed, err := policy.Parse(s.Policy.Text, boundNames(s.Policy.Names)); err == nil {
			v.policy = parsed
		} else {
			v.unreadable = err
		}
	}
	v.access = &policy.Access{Self: policy.Member{ID: self}, Members: map[peer.ID]policy.Member{}, Rules: v.policy.Rules, Local: local}
	for _, m := range r.Members() {
		v.access.Members[m.ID] = v.policy.Tagged(policy.Member{ID: m.ID, Tags: m.Tags})
	}
	if tagged, isMember := v.access.Members[self]; isMember {
		v.access.Self = tagged
	}
	if v.unreadable != nil || r.Behind(self) || r.Needs() > protocol.Format {
		v.access.Rules = []policy.Rule{{}} // one rule, which allows nothing
	}
	return v
}

func boundNames(names map[string]peer.ID) policy.Resolver {
	return func(name string) (peer.ID, error) {
		if id, bound := names[name]; bound {
			return id, nil
		}
		return "", fmt.Errorf("the name %q stands for no key", name)
	}
}

func (v *view) admit(p peer.ID) error {
	if _, isMember := v.access.Members[p]; isMember {
		return nil
	} else if v.roster.Revocation(p) != nil {
		return errRevoked
	}
	return errStranger
}

// permit says whether the ledger may hold an entry that is no statement.
func (v *view) permit(e blockchain.Entry, owned bool) error {
	// A node writes its own entries before it is admitted, so that they are ready.
	if err := v.admit(e.Owner); err != nil && e.Owner != v.access.Self.ID {
		// What a member shared or deleted before its revocation is the network's. What it owned is freed.
		revocation := v.roster.Revocation(e.Owner)
		if revocation == nil || owned && !e.Deleted || int64(e.Version/1e6) > revocation.Time {
			return err
		}
	}
	if err := v.permitWrite(e, owned); err != nil || e.Deleted {
		return err
	}
	if grantee, granted := v.policy.Grants.Owners[policy.LedgerKey{Bucket: e.Bucket, Key: e.Key}]; granted && grantee != e.Owner {
		return fmt.Errorf("the policy grants it to %s", grantee)
	}
	if e.Bucket == protocol.ZonesBucket && !v.policy.Grants.MayOwnZone(v.access.Members[e.Owner], e.Key) {
		return errors.New("the policy does not list this member for that domain under grants.zones")
	}
	if e.Bucket == protocol.EgressBucket && !v.policy.Grants.MayExit(v.access.Members[e.Owner]) {
		return errors.New("the policy does not list this member under grants.exits")
	}
	return nil
}
