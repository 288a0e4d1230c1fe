package roster

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/sso"
)

// These are in milliseconds.
const (
	hour = int64(time.Hour / time.Millisecond)
	// keyLife is how long an issuer's keys are believed after a fetch, or after an admin's Vouch.
	keyLife = 7 * 24 * hour
	// freshKeys is how long after a fetch the issuer is taken to list the same keys still.
	freshKeys = 2 * hour
	// retirement is how long a key still counts once the issuer no longer lists it.
	retirement = 24 * hour
	// outageGrace is how long an outage puts off the ends of memberships, and recovery how long after it they come.
	outageGrace, recovery = 24 * hour, hour
)

// Issuer is what one node has learnt from an issuer at first hand. Times are Unix milliseconds.
type Issuer struct {
	Keys    []sso.Key    `json:"keys,omitempty"`
	Fetched int64        `json:"fetched,omitempty"`
	Retired []RetiredKey `json:"retired,omitempty"`
	// Down is when its last outage began, and Up when that ended, if it has.
	Down int64 `json:"down,omitempty"`
	Up   int64 `json:"up,omitempty"`
}

// RetiredKey is a key that an issuer has ceased to list.
type RetiredKey struct {
	Key   sso.Key `json:"key"`
	Until int64   `json:"until"`
}

// Vouch is an admin's word on an issuer, as its node has fetched that. Each admin's latest counts.
type Vouch struct {
	Issuer string
	Keys   []sso.Key // for nodes that cannot reach the issuer
	Logins []ID      `json:",omitempty"` // people's, that stand although their keys are retired
}

type vouchKey struct {
	admin  peer.ID
	issuer string
}

// after returns the issuer after a fetch, which has failed if there are no keys.
func (i Issuer) after(keys []sso.Key, now int64) Issuer {
	if keys == nil {
		// A node that has never reached the issuer cannot tell an outage from its own firewall.
		if i.Fetched != 0 && (i.Down == 0 || i.Up != 0 && now >= i.Up+recovery) {
			i.Down = now
		}
		i.Up = 0
		return i
	}
	retired := slices.Clone(i.Retired)
	for _, k := range i.Keys {
		retired = append(retired, RetiredKey{k, min(now, i.Fetched+freshKeys) + retirement})
	}
	retired = slices.DeleteFunc(retired, func(k RetiredKey) bool { return k.Until <= now || slices.ContainsFunc(keys, k.Key.Equal) })
	if i.Keys, i.Fetched, i.Retired = keys, now, retired[max(len(retired)-sso.MaxKeys, 0):]; i.Down != 0 && i.Up == 0 {
		i.Up = now
	}
	return i
}

// extend puts off an end that falls into an outage, when nobody can sign in again.
func (i Issuer) extend(until int64) int64 {
	if i.Down == 0 || until < i.Down {
		return until
	} else if i.Up == 0 {
		return max(until, i.Down+outageGrace)
	}
	return max(until, min(i.Down+outageGrace, i.Up+recovery))
}

// WithFetch returns the roster after this node has asked an issuer for its keys, which are nil if that failed.
func (r *Roster) WithFetch(issuer string, keys []sso.Key) *Roster {
	memory := r.memory
	memory.Issuers = map[string]Issuer{issuer: r.memory.Issuers[issuer].after(keys, memory.Time)}
	for name, other := range r.memory.Issuers {
		if name != issuer && other.Fetched+keyLife > memory.Time {
			memory.Issuers[name] = other
		}
	}
	memory.Fetches++
	return New(r.network, memory, r.kept...)
}

func (r *Roster) applyVouch(s *Statement) {
	by := vouchKey{s.Signer, s.Vouch.Issuer}
	if earlier := r.vouches[by]; earlier != nil {
		delete(r.byID, earlier.id)
	}
	r.vouches[by], r.byID[s.id] = s, s
}

func (r *Roster) vouchesFor(issuer string) []*Statement {
	return slices.DeleteFunc(slices.SortedFunc(maps.Values(r.vouches), (*Statement).compare), func(s *Statement) bool { return s.Vouch.Issuer != issuer })
}

// believedUntil returns when this node will cease to believe a Login's signature, unless it learns more.
// It is math.MaxInt64 for a key that the issuer lists, and 0 for one that is unknown.
func (r *Roster) believedUntil(p sso.Provider, s *Statement) int64 {
	own, now := r.memory.Issuers[p.Issuer], r.memory.Time
	if p.Keys != nil {
		own = Issuer{Keys: p.Keys, Fetched: now}
	}
	if now < own.Fetched+keyLife && s.token.SignedBy(own.Keys) {
		return math.MaxInt64
	} else if p.Keys != nil {
		return 0
	}
	for _, v := range r.vouchesFor(p.Issuer) {
		if slices.Contains(v.Vouch.Logins, s.id) || v.Time > own.Fetched && now < v.Time+keyLife && s.token.SignedBy(v.Vouch.Keys) {
			return math.MaxInt64
		}
	}
	return own.retiredUntil(s)
}

// retiredUntil returns the end of the retired key that has signed a Login's token, or 0.
func (i Issuer) retiredUntil(s *Statement) int64 {
	for _, k := range i.Retired {
		if s.token.SignedBy([]sso.Key{k.Key}) {
			return k.Until
		}
	}
	return 0
}

// noteKeyDeadlines lists the times at which believedUntil changes by itself.
func (r *Roster) noteKeyDeadlines() {
	for _, own := range r.memory.Issuers {
		r.deadlines = append(r.deadlines, own.Fetched+keyLife)
		for _, k := range own.Retired {
			r.deadlines = append(r.deadlines, k.Until)
		}
	}
	for _, v := range r.vouches {
		r.deadlines = append(r.deadlines, v.Time+keyLife)
	}
}

// Vouch returns this admin's word on an issuer, or nil if its last still holds or its node has no fresh keys.
func (a Admin) Vouch(issuer string) (*Statement, error) {
	r := a.roster
	self, err := peer.IDFromPrivateKey(a.key)
	own := r.memory.Issuers[issuer]
	if err != nil || own.Fetched+freshKeys < r.memory.Time {
		return nil, err
	}
	v, last := Vouch{Issuer: issuer, Keys: own.Keys}, r.vouches[vouchKey{self, issuer}]
	// It never repeats another admin's word, which would then outlive that admin's removal.
	checked := func(s *Statement) bool {
		return last != nil && slices.Contains(last.Vouch.Logins, s.id) || own.retiredUntil(s) > r.memory.Time
	}
	for _, s := range r.logins {
		if s.token.Issuer == issuer && !r.members[s.Signer].Ephemeral() && !s.token.SignedBy(own.Keys) && checked(s) {
			v.Logins = append(v.Logins, s.id)
		}
	}
	slices.SortFunc(v.Logins, compareIDs)
	if last != nil {
		if r.memory.Time < last.Time+keyLife/4 && slices.EqualFunc(last.Vouch.Keys, v.Keys, sso.Key.Equal) && slices.Equal(last.Vouch.Logins, v.Logins) {
			return nil, nil
		}
		a = a.after(last.Time)
	}
	return a.sign(Body{Needs: protocol.FormatTeams, Vouch: &v})
}
