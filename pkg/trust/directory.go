package trust

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// Directory is a managed network at one moment, for people to look things up in.
type Directory struct {
	*view
	names map[peer.ID]string // the last that each member went by
}

// Directory returns the network as the node knows it now.
func (g *Guard) Directory() (*Directory, error) {
	if g.managed == nil {
		return nil, ErrOpenNetwork
	}
	g.managed.mu.Lock()
	defer g.managed.mu.Unlock()
	return &Directory{g.managed.view.Load(), maps.Clone(g.managed.names)}, nil
}

// Roster returns who is in the network, and why.
func (d *Directory) Roster() *roster.Roster { return d.roster }

// Standing says whether a key is in the network.
type Standing string

// The standings of a key that the network has heard of.
const (
	Admitted Standing = "member"
	Held     Standing = "held" // its use of an invite waits for an admin
	Revoked  Standing = "revoked"
)

// Listing describes one key.
type Listing struct {
	ID       peer.ID   `json:"id"`
	Name     string    `json:"name"`
	JoinedAs string    `json:"joined_as,omitempty"` // its name then, if that was another
	Standing Standing  `json:"standing"`
	Admin    bool      `json:"admin"`
	Tags     []string  `json:"tags"`
	Invite   string    `json:"invite,omitempty"` // empty if it is pinned
	Since    time.Time `json:"since"`            // that it has had this standing
}

// List returns the members, then those that are held, then the revoked.
func (d *Directory) List() (all []Listing) {
	add := func(id peer.ID, joinedAs string, standing Standing, since int64, invite roster.ID) {
		l := Listing{
			ID: id, Name: cmp.Or(d.names[id], joinedAs), Standing: standing, Admin: d.roster.Appointment(id) != nil,
			Tags: append([]string{}, d.access.Members[id].Tags...), Since: time.UnixMilli(since).UTC(),
		}
		if l.Name != joinedAs {
			l.JoinedAs = joinedAs
		}
		if invite != (roster.ID{}) {
			l.Invite = ShortID(invite)
		}
		all = append(all, l)
	}
	for _, m := range d.roster.Members() {
		add(m.ID, m.Name, Admitted, m.Since, m.Invite)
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

// Find returns the key that has a peer ID or a name. A peer ID need not be known.
// Members choose their names, so one that two keys go by is an error.
func (d *Directory) Find(word string) (Listing, error) { return find(d.List(), word) }

func find(all []Listing, word string) (Listing, error) {
	word = strings.TrimSpace(word)
	id, notID := peer.Decode(word)
	var found []Listing
	for _, l := range all {
		if l.ID == id || notID != nil && word != "" && (strings.EqualFold(l.Name, word) || strings.EqualFold(l.JoinedAs, word)) {
			found = append(found, l)
		}
	}
	// A name is free again once its key is revoked.
	if len(found) > 0 && found[0].Standing != Revoked {
		found = slices.DeleteFunc(found, func(l Listing) bool { return l.Standing == Revoked })
	}
	switch {
	case len(found) > 0 && (len(found) == 1 || notID == nil || found[0].Standing == Revoked):
		return found[0], nil
	case notID == nil:
		return Listing{ID: id}, nil
	case len(found) == 0:
		return Listing{}, fmt.Errorf("no member is called %.64q: `edgevpn members` lists them", word)
	}
	return Listing{}, fmt.Errorf("%d members are called %q, among them %s and %s: use a peer ID", len(found), word, found[0].ID, found[1].ID)
}

// Resolver finds members by name for a policy. A name that the policy in force
// has bound keeps its key for as long as that is a member, whatever others call themselves.
func (d *Directory) Resolver() policy.Resolver {
	all := slices.DeleteFunc(d.List(), func(l Listing) bool { return l.Standing == Held })
	return func(name string) (peer.ID, error) {
		if id, bound := d.policy.Names[name]; bound && d.admit(id) == nil {
			return id, nil
		}
		// A member that took a tag's name must not get what was meant for the tag.
		isTag := slices.ContainsFunc(all, func(l Listing) bool { return slices.Contains(l.Tags, name) })
		l, err := find(all, name)
		if isTag && (err != nil || !slices.Contains(l.Tags, name)) {
			return "", fmt.Errorf("%q is a tag: write tag:%s, or the peer ID of the member that you mean", name, name)
		}
		return l.ID, err
	}
}

// JoinedTags returns the tags that a member has apart from the policy, or that a held key would have.
func (d *Directory) JoinedTags(id peer.ID) []string {
	if m, isMember := d.roster.Member(id); isMember {
		return m.Tags
	}
	for _, invite := range d.roster.Invites() {
		if slices.ContainsFunc(invite.Contested, func(use roster.Use) bool { return use.Peer == id }) {
			return invite.Tags
		}
	}
	return nil
}

// Policy returns the policy in force, which is empty if none has been applied.
func (d *Directory) Policy() (*policy.Policy, error) { return d.policy, d.unreadable }

// Self returns the ID of the node whose directory this is.
func (d *Directory) Self() peer.ID { return d.access.Self.ID }
