package trust

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// Action is what an Event records.
type Action string

// The actions.
const (
	ActionInvite     Action = "invite"
	ActionJoin       Action = "join"
	ActionLogin      Action = "login"
	ActionLeave      Action = "leave"
	ActionSet        Action = "set" // an admin admits a key, or changes a member's tags, name or other terms
	ActionRevoke     Action = "revoke"
	ActionWithdraw   Action = "withdraw"
	ActionAppoint    Action = "appoint"
	ActionDismiss    Action = "dismiss"
	ActionPolicy     Action = "policy"
	ActionRotate     Action = "rotate"
	ActionRemove     Action = "remove"
	ActionRecovery   Action = "recovery"
	ActionRecover    Action = "recover"
	ActionUnreadable Action = "unreadable"
)

// Party is a key, with the name that it goes or went by.
type Party struct {
	ID   peer.ID `json:"id"`
	Name string  `json:"name"`
}

// Event is one line of the audit trail.
type Event struct {
	Time    time.Time `json:"time"`          // by the signer's own account
	Seen    time.Time `json:"seen,omitzero"` // when this node first saw it
	Action  Action    `json:"action"`
	By      Party     `json:"by"`
	Member  Party     `json:"member,omitzero"`
	Detail  string    `json:"detail,omitempty"`
	Version uint64    `json:"version,omitempty"` // of a policy
	Void    bool      `json:"void,omitempty"`    // it no longer counts
	// Statement is the ID of what was signed.
	Statement roster.ID `json:"statement"`
}

// auditor is the state of Directory.Audit.
type auditor struct {
	*Directory
	named    map[peer.ID]string
	policies map[roster.ID]bool // that are listed already
	events   []Event
}

// Audit lists, oldest first, all that the node holds a checked signature for.
func (d *Directory) Audit(journal *roster.Journal, departures []roster.Departure) []Event {
	a := auditor{Directory: d, named: map[peer.ID]string{}, policies: map[roster.ID]bool{}}
	held := slices.Concat(d.roster.Statements(), journal.Former())
	for _, l := range d.List() {
		a.named[l.ID] = l.Name
	}
	for _, s := range held {
		a.policies[s.ID()] = s.Policy != nil
	}
	for _, s := range held {
		a.add(s, journal.Seen(s), !d.roster.Has(s.ID()) && (s.Policy == nil || d.roster.Void(s)))
	}
	for _, gone := range departures {
		s := gone.Statement
		if _, back := d.roster.Known(s.Newcomer()); !back && !d.roster.Has(s.ID()) {
			a.add(s, gone.Seen, false)
		}
		if id := s.Newcomer(); id != "" {
			at := instant(gone.Ended)
			a.events = append(a.events, Event{Time: at, Seen: at, Action: ActionLeave, By: a.party(id), Detail: "ephemeral, and no longer heard from", Statement: s.ID()})
		}
	}
	slices.SortStableFunc(a.events, func(x, y Event) int { return x.Time.Compare(y.Time) })
	return a.events
}

func instant(milliseconds int64) time.Time {
	// JSON has no other years, and a signer can give any.
	return time.UnixMilli(min(max(milliseconds, 0), time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli())).UTC()
}

func (a *auditor) party(id peer.ID) Party {
	switch id {
	case a.roster.Root():
		return Party{id, "(first admin key)"}
	case a.roster.Network().Root:
		return Party{id, "(former first admin key)"}
	case a.roster.Recovery():
		return Party{id, "(recovery key)"}
	}
	return Party{id, cmp.Or(a.named[id], a.names[id])}
}

func (a *auditor) add(s *roster.Statement, seen int64, void bool) {
	e := Event{Time: instant(s.Time), By: a.party(s.Signer), Void: void, Statement: s.ID()}
	if seen != 0 {
		e.Seen = instant(seen)
	}
	switch policy, serial, isReceipt := s.Receipted(); {
	case s.Newcomer() != "":
		a.describeArrival(s, &e)
	case s.Revoke != nil:
		a.describeRevocation(s, &e)
	case s.Invite != nil:
		e.Action = ActionInvite
		e.Detail = describeTerms(s.Invite.Terms, "invite "+ShortID(s.ID()), fmt.Sprintf("uses %d", s.Invite.Uses), "expires "+instant(s.Invite.Expires).Format(time.RFC3339))
	case s.Pin != nil:
		e.Action, e.Member, e.Detail = ActionSet, a.party(s.Pin.Peer), describeTerms(s.Pin.Terms)
		if s.Pin.Name != "" && s.Pin.HostName == "" {
			e.Detail += "; name " + s.Pin.Name
		}
	case s.Appoint != nil:
		e.Action, e.Member = ActionAppoint, a.party(s.Appoint.Peer)
	case s.Policy != nil:
		e.Action, e.Version, e.Detail = ActionPolicy, s.Policy.Serial, fmt.Sprint("version ", s.Policy.Serial)
	case isReceipt && !a.policies[policy]:
		e.Action, e.Version, e.Detail, e.Statement = ActionPolicy, serial, fmt.Sprint("version ", serial), policy
	case s.Rotate != nil:
		e.Action = ActionRotate
	case s.Remove != nil:
		e.Action, e.Member, e.Detail = ActionRemove, a.party(s.Remove.Owner), fmt.Sprintf("%.64q in %.64q", s.Remove.Key, s.Remove.Bucket)
	case s.BindsRecovery():
		e.Action, e.Detail = ActionRecovery, "the network has gained a recovery secret"
	case s.Opaque():
		e.Action, e.Detail = ActionUnreadable, "a later release's decision"
	default:
		return // the upkeep of admins' nodes
	}
	a.events = append(a.events, e)
}

func (a *auditor) describeArrival(s *roster.Statement, e *Event) {
	if s.Login != nil {
		a.named[s.Signer] = cmp.Or(a.party(s.Signer).Name, s.Login.Name)
		m, _ := a.roster.Known(s.Signer)
		e.Action, e.By, e.Detail = ActionLogin, a.party(s.Signer), fmt.Sprintf("%s at %s", cmp.Or(m.User, s.Token().Subject), s.Token().Issuer)
		return
	}
	join := s.Under
	witness, at := s.Vouched()
	a.named[join.Signer] = cmp.Or(a.party(join.Signer).Name, join.Join.Name)
	// The earliest witness is kept, and any member can sign another.
	e.Action, e.Time, e.By = ActionJoin, instant(max(at, join.Under.Under.Time+1)), a.party(join.Signer)
	e.Detail = fmt.Sprintf("invite %s; through %s", ShortID(join.Under.Under.ID()), cmp.Or(a.party(witness).Name, witness.String()))
	if _, known := a.roster.Known(join.Signer); !known && a.roster.Has(s.ID()) {
		e.Detail += "; held"
	}
}

func (a *auditor) describeRevocation(s *roster.Statement, e *Event) {
	v := s.Revoke
	var details []string
	if e.Action = ActionWithdraw; v.Admins != nil {
		e.Action = ActionDismiss
	}
	for _, other := range a.roster.Statements() {
		if other.Appoint != nil && slices.Contains(v.Admins, other.ID()) {
			e.Member = a.party(other.Appoint.Peer)
		}
	}
	switch {
	case s.Under != nil && s.Under.Replace != nil && s.Signer == s.Under.Signer:
		e.Action, details = ActionRecover, []string{"the first admin key is now " + s.Under.Replace.Key.String()}
	case v.Peer != "":
		e.Action, e.Member = ActionRevoke, Party{v.Peer, cmp.Or(v.Name, a.party(v.Peer).Name)}
	case v.User != "":
		e.Action, details = ActionRevoke, []string{"user " + v.User}
	}
	var invites []string
	for _, id := range v.Invites {
		invites = append(invites, ShortID(id))
	}
	if invites != nil {
		details = append(details, "invites closed: "+text.FirstFew(invites, listedAtMost))
	}
	e.Detail = strings.Join(details, "; ")
}

func describeTerms(t roster.Terms, details ...string) string {
	details = append(details, "tags "+cmp.Or(strings.Join(t.Tags, ","), "none"))
	for _, term := range []struct {
		set  bool
		text string
	}{
		{t.User != "", "user " + t.User}, {t.Until != 0, "until " + instant(t.Until).Format(time.RFC3339)}, {t.Ephemeral(), "ephemeral"},
		{t.HostName != "", "name " + t.HostName}, {len(t.Replaces) > 0, fmt.Sprint("replaces ", t.Replaces[max(len(t.Replaces)-1, 0):])},
	} {
		if term.set {
			details = append(details, term.text)
		}
	}
	return strings.Join(details, "; ")
}
