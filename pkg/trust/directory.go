package trust

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// Directory is a managed network at one moment, for people to look things up in.
type Directory struct {
	*view
	names map[peer.ID]string // the last that each member went by

	indexOnce sync.Once
	indexed   map[string]*namesakes
}

// Directory returns the network as the node knows it now.
func (g *Guard) Directory() (*Directory, error) {
	if g.managed == nil {
		return nil, ErrOpenNetwork
	} else if g.guest != nil {
		return nil, ErrGuest
	}
	g.managed.mu.Lock()
	defer g.managed.mu.Unlock()
	return &Directory{view: g.managed.view.Load(), names: maps.Clone(g.managed.names)}, nil
}

// Roster returns who is in the network, and why.
func (d *Directory) Roster() *roster.Roster { return d.roster }

// Membership says whether a key is in the network.
type Membership string

// The memberships of a key that the network has heard of.
const (
	Admitted Membership = "member"
	Held     Membership = "held" // its use of an invite waits for an admin
	Revoked  Membership = "revoked"
	Expired  Membership = "expired"  // until an admin, or a new invite, renews it
	Replaced Membership = "replaced" // another key has taken its place
)

// Listing describes one key.
type Listing struct {
	ID         peer.ID    `json:"id"`
	Name       string     `json:"name"`
	JoinedAs   string     `json:"joined_as,omitempty"` // its name then, if that was another
	Membership Membership `json:"standing"`
	Admin      bool       `json:"admin"`
	Tags       []string   `json:"tags"`
	Invite     string     `json:"invite,omitempty"` // empty if it used none
	Since      time.Time  `json:"since"`            // that it has had this membership
	User       string     `json:"user,omitempty"`
	Until      time.Time  `json:"until,omitzero"`
	Ephemeral  bool       `json:"ephemeral,omitempty"`
}

// List returns the members, then those that have ended or are held, then the revoked.
func (d *Directory) List() (all []Listing) {
	add := func(id peer.ID, joinedAs string, membership Membership, since int64, invite roster.ID) {
		m, _ := d.roster.Known(id)
		joinedAs = ShownName(joinedAs)
		l := Listing{
			ID: id, Name: cmp.Or(m.HostName, ShownName(d.names[id]), joinedAs), Membership: membership, Admin: d.roster.Appointment(id) != nil,
			Tags: append([]string{}, d.access.Members[id].Tags...), Since: time.UnixMilli(since).UTC(),
			User: m.User, Ephemeral: m.Ephemeral(),
		}
		if m.Until != 0 {
			l.Until = time.UnixMilli(m.Until).UTC()
		}
		if l.Name != joinedAs && m.HostName == "" {
			l.JoinedAs = joinedAs
		}
		if invite != (roster.ID{}) {
			l.Invite = ShortID(invite)
		}
		all = append(all, l)
	}
	joins := map[peer.ID]*roster.Statement{}
	for _, s := range d.roster.Statements() {
		if s.Witness {
			joins[s.Under.Signer] = cmp.Or(joins[s.Under.Signer], s.Under)
		}
	}
	for _, m := range slices.Concat(d.roster.Members(), d.roster.Ended()) {
		// A pin that confirms a name or sets tags does not hide how the member came in.
		if join := joins[m.ID]; join != nil {
			spend := join.Under
			m.Name, m.Invite = cmp.Or(m.Name, join.Join.Name), cmp.Or(m.Invite, spend.Under.ID())
		}
		add(m.ID, m.Name, d.membership(m), m.Since, m.Invite)
	}
	for _, invite := range d.roster.Invites() {
		for _, use := range invite.Contested {
			if use.Held {
				add(use.Peer, use.Name, Held, use.Time, invite.ID)
			}
		}
	}
	for _, s := range d.roster.Revocations() {
		add(s.Revoke.Peer, s.Revoke.Name, Revoked, s.Time, roster.ID{})
	}
	return all
}

// ShownName returns the name that a member gives itself, cut short if it is a whole peer ID. A whole ID always
// stands for its key, so an admin who copied such a name from a list would act on another member.
func ShownName(name string) string {
	const kept = 16
	word := strings.TrimSpace(name)
	if len(word) > kept {
		if _, err := peer.Decode(word); err == nil {
			return word[:kept]
		}
	}
	return name
}

func (d *Directory) membership(m roster.Member) Membership {
	if m.Ending == nil {
		return Admitted
	} else if d.roster.Replaced(m.ID) {
		return Replaced
	}
	return Expired
}

// Joined returns a key as the rules see it, apart from the tags that the policy adds. It is a policy.Tagger.
func (d *Directory) Joined(id peer.ID) policy.Member { return subject(id, d.Terms(id)) }

// Terms returns those that a key has or had, or that a held key would have.
func (d *Directory) Terms(id peer.ID) roster.Terms {
	if m, known := d.roster.Known(id); known {
		return m.Signed()
	}
	for _, invite := range d.roster.Invites() {
		if slices.ContainsFunc(invite.Contested, func(use roster.Use) bool { return use.Peer == id }) {
			return invite.Terms
		}
	}
	return roster.Terms{}
}

// Policy returns the policy in force, which is empty if none has been applied.
func (d *Directory) Policy() (*policy.Policy, error) { return d.policy, d.unreadable }

// Self returns the ID of the node whose directory this is.
func (d *Directory) Self() peer.ID { return d.access.Self.ID }
