package trust

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

var (
	errStranger = errors.New("not a member of this managed network")
	errRevoked  = errors.New("revoked from this managed network")
	errEnded    = fmt.Errorf("%w any more: it has expired or been replaced", errStranger)
)

// view is a roster with its policy parsed, as one node sees them at the roster's time. It is immutable.
type view struct {
	roster *roster.Roster
	parsed *policy.Policy // as the file has it
	policy *policy.Policy // less the rules that have expired, and with the names and addresses that members' terms give
	// unreadable is why the policy in force could not be parsed. A later release may have written it.
	unreadable error
	access     *policy.Access
	removals   map[policy.LedgerKey]removal
	heirs      map[peer.ID]peer.ID // the member that has taken each key's place
	deadlines  []int64             // the roster's and the rules'

	guests     map[peer.ID][]peer.ID // the keys that are or were guests, with their relays
	guestRules func() guestRules     // nil without a policy
	hosts      bool                  // an admin has invited a guest
	// taken lists, on a guest, the keys that it cannot have, and since when.
	taken map[policy.LedgerKey]time.Time
}

// newView takes the parsed policy from before, which may be nil, if that is still in force.
func newView(r *roster.Roster, self peer.ID, local []policy.Rule, before *view) *view {
	v := &view{roster: r, parsed: new(policy.Policy), deadlines: slices.Clone(r.Deadlines()), removals: removalsOf(r)}
	v.guests, v.hosts = r.Guests(), r.ExpectsGuests()
	if s := r.Policy(); before != nil && s == before.roster.Policy() {
		v.parsed, v.unreadable, v.guestRules = before.parsed, before.unreadable, before.guestRules
	} else if s != nil {
		if parsed, err := s.Parsed(); err == nil {
			v.parsed, v.guestRules = parsed, sync.OnceValue(func() guestRules { return takeApart(s, parsed) })
		} else {
			v.unreadable = err
		}
	}
	for _, rule := range v.parsed.Rules {
		if !rule.Expires.IsZero() {
			v.deadlines = append(v.deadlines, rule.Expires.UnixMilli())
		}
	}
	members := r.Members()
	v.assign(members)
	v.access = &policy.Access{Self: policy.Member{ID: self}, Members: map[peer.ID]policy.Member{}, Rules: v.policy.Rules, Local: local}
	v.access.Device = v.deviceMember
	for _, m := range members {
		v.access.Members[m.ID] = v.policy.Tagged(subject(m.ID, m.Terms))
	}
	if tagged, isMember := v.access.Members[self]; isMember {
		v.access.Self = tagged
	}
	if len(v.policy.Rules) == 0 && len(v.guests) > 0 {
		v.access.Rules = policy.AmongMembers()
	}
	if v.unreadable != nil || r.Behind(self) || r.Needs() > protocol.Format || errors.Is(v.admit(self), errEnded) {
		v.access.Rules = []policy.Rule{{}} // one rule, which allows nothing
	}
	return v
}

// subject returns a key with those terms as the rules see it, before the policy adds its tags.
func subject(id peer.ID, t roster.Terms) policy.Member {
	return policy.Member{ID: id, Tags: t.Tags, User: t.User, Replaces: t.Replaces}
}

// assign sets the policy and the heirs. Of two members that were given the same, the later has it.
func (v *view) assign(members []roster.Member) {
	owners := map[policy.LedgerKey]peer.ID{}
	v.heirs = map[peer.ID]peer.ID{}
	for _, m := range members {
		for _, id := range m.Replaces {
			v.heirs[id] = m.ID
		}
		if m.HostName != "" {
			owners[policy.LedgerKey{Bucket: protocol.NamesBucket, Key: m.HostName}] = m.ID
		}
		if m.Address != "" {
			owners[policy.LedgerKey{Bucket: protocol.MachinesBucket, Key: m.Address}] = m.ID
		}
	}
	v.policy = v.parsed.At(time.UnixMilli(v.roster.Time())).Assigned(v.heirs, owners)
}

// hostName returns the name that an admin has given a member in place of its own, or "".
func (v *view) hostName(id peer.ID) string {
	m, _ := v.roster.Member(id)
	return m.HostName
}

// isFormerName reports whether an entry holds a host name for a member that an admin has given another.
func (v *view) isFormerName(e blockchain.Entry) bool {
	given, owners := v.hostName(e.Owner), v.policy.Grants.Owners
	var name protocol.Name
	return e.Bucket == protocol.NamesBucket && given != "" && given != e.Key &&
		owners[policy.LedgerKey{Bucket: e.Bucket, Key: given}] == e.Owner && e.Value.Unmarshal(&name) == nil && !name.Published
}

// removedAt returns when a key ceased to be a member, in Unix milliseconds, or 0 if that is not known.
func (v *view) removedAt(id peer.ID) int64 {
	if m, was := v.roster.Former(id); was && m.Ending != nil {
		return m.Until
	} else if revocation := v.roster.Revocation(id); revocation != nil {
		return revocation.Time
	}
	return 0
}

// admit returns nil only for a full member, so whatever asks it is closed to guests.
func (v *view) admit(p peer.ID) error {
	if m, isMember := v.access.Members[p]; isMember && m.IsGuest() {
		return errGuest
	} else if isMember {
		return nil
	} else if v.roster.Revocation(p) != nil {
		return errRevoked
	} else if _, was := v.roster.Former(p); was {
		return errEnded
	}
	return errStranger
}

// permit says whether the ledger may hold an entry that is no statement.
func (v *view) permit(e blockchain.Entry, owned bool) error {
	if v.isGuest(e.Owner) {
		if err := permitGuest(e); err != nil {
			return err
		}
	}
	// A node writes its own entries before it is admitted, so that they are ready.
	if err := v.admit(e.Owner); err != nil && !errors.Is(err, errGuest) && e.Owner != v.access.Self.ID {
		// What a member shared or deleted before its revocation is the network's. What it owned is freed.
		if removed := v.removedAt(e.Owner); removed == 0 || owned && !e.Deleted || int64(e.Version/1e6) > removed {
			return err
		}
	}
	if err := v.permitWrite(e, owned); err != nil || e.Deleted {
		return err
	}
	holder, err := v.holder(e)
	if err != nil {
		return err
	}
	if grantee, granted := v.policy.Grants.Owners[policy.LedgerKey{Bucket: e.Bucket, Key: e.Key}]; granted && grantee != holder {
		return fmt.Errorf("the policy grants it to %s", grantee)
	}
	if v.isFormerName(e) {
		return blockchain.Routine{Cause: errors.New("an admin has given this member another name")}
	}
	if e.Bucket == protocol.ZonesBucket && !v.policy.Grants.MayOwnZone(v.access.Members[e.Owner], e.Key) {
		return errors.New("the policy does not list this member for that domain under grants.zones")
	}
	if e.Bucket == protocol.EgressBucket && !v.policy.Grants.MayExit(v.access.Members[e.Owner]) {
		return errors.New("the policy does not list this member under grants.exits")
	}
	return nil
}
