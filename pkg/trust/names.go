package trust

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// ErrNoSuchName means that no key goes by a name.
var ErrNoSuchName = errors.New("no member is called")

// UnconfirmedError means that only a member's own word says that a name is its.
type UnconfirmedError struct {
	Name string
	Key  Listing
	// Former is the revoked key that the name stood for, if there is one.
	Former peer.ID
}

// Doubt says who goes by the name, and why that is not enough.
func (e *UnconfirmedError) Doubt() string {
	if e.Former != "" {
		return fmt.Sprintf("%.64q stood for %s, which is revoked, and now %s calls itself that", e.Name, e.Former, e.Key.ID)
	}
	return fmt.Sprintf("%s calls itself %.64q, and no admin has confirmed that name", e.Key.ID, e.Name)
}

func (e *UnconfirmedError) Error() string {
	if gateway, isDevice := protocol.GatewayOf(e.Key.ID); isDevice {
		return fmt.Sprintf("%s: if you mean that device of the gateway %s, give its ID", e.Doubt(), gateway)
	}
	name := e.Name
	if protocol.CheckHostLabel(name) != nil {
		name = "NAME" // what a member chose must not be pasted into a shell
	}
	return fmt.Sprintf("%s: if `edgevpn status` on the machine that you mean shows that peer ID, "+
		"give the ID, or have an admin run `edgevpn members add %s --name %s`", e.Doubt(), e.Key.ID, name)
}

// Find returns the key that a peer ID or a name stands for. It is the one
// resolver of a managed network. A peer ID need not be known. A name stands for
// a member only on an admin's word, which is, the strongest first:
//
//  1. the policy in force was applied with that name for it, or grants it the name;
//  2. it is pinned under that name;
//  3. it goes by that name, no other member does, and it is an admin or this node.
//
// Otherwise the error is an *UnconfirmedError if one key goes by the name. Once
// the key that a name stood for is revoked, only a later word moves the name.
func (d *Directory) Find(word string) (Listing, error) {
	name, byID := d.read(word)
	if byID.ID != "" {
		return byID, nil
	}
	return d.findName(name)
}

func (d *Directory) findName(name string) (Listing, error) {
	n := d.index()[name]
	if n == nil {
		return Listing{}, fmt.Errorf("%w %.64q: `edgevpn members` lists them", ErrNoSuchName, name)
	}
	pinned := slices.DeleteFunc(slices.Clone(n.pinned), func(l Listing) bool { return l.Since.UnixMilli() <= n.revokedAt })
	switch {
	case n.bound.ID != "":
		return n.bound, nil
	case len(pinned) == 1:
		return pinned[0], nil
	case len(pinned) > 1:
		return Listing{}, ambiguous(name, pinned)
	case len(n.current) == 0:
		return n.revoked, nil
	case len(n.current) > 1:
		return Listing{}, ambiguous(name, n.current)
	}
	l := n.current[0]
	if n.former == "" && l.Membership == Admitted && (l.Admin || l.ID == d.Self() || d.namedByAdmin(l.ID)) {
		return l, nil
	}
	return Listing{}, &UnconfirmedError{name, l, n.former}
}

// FindToRemove is Find for a command that only takes rights away. The name that
// a key joined under will do, since no key can shed it or take it on later. A
// name that several keys go by will not, since the one to remove may be the impostor.
func (d *Directory) FindToRemove(word string) (Listing, error) {
	name, byID := d.read(word)
	n := d.index()[name]
	if byID.ID != "" || n == nil || len(n.current) == 0 {
		return d.Find(word)
	} else if len(n.current) > 1 {
		return Listing{}, ambiguous(name, n.current)
	}
	l, err := d.Find(word)
	if doubt, ok := errors.AsType[*UnconfirmedError](err); ok && n.revoked.ID != "" {
		doubt.Former = n.revoked.ID // the same command again must not remove its successor
	} else if ok && (doubt.Key.JoinedAs == "" || strings.EqualFold(doubt.Key.JoinedAs, name)) {
		return doubt.Key, nil
	}
	return l, err
}

// Names lists, in lower case, the names that may stand for a key. Find says whether each does.
func (d *Directory) Names() []string { return slices.Sorted(maps.Keys(d.index())) }

// PinnedName returns the name that an admin has given a member, or has pinned it under, or "".
func (d *Directory) PinnedName(id peer.ID) string {
	m, _ := d.roster.Known(id)
	if d.roster.Revocation(id) != nil || d.roster.Replaced(id) {
		return ""
	} else if m.Invite == (roster.ID{}) {
		return cmp.Or(m.HostName, m.Name)
	}
	return m.HostName
}

// Resolver is Find for a policy. A name that is not confirmed stands for the key
// that goes by it, and goes to unconfirmed: the policy must not be applied until an admin has seen to that.
func (d *Directory) Resolver(unconfirmed func(*UnconfirmedError)) policy.Resolver {
	all := d.ListWithDevices()
	return func(name string) (peer.ID, error) {
		l, err := d.findName(d.policy.BareName(name))
		doubt, inDoubt := errors.AsType[*UnconfirmedError](err)
		if inDoubt {
			l, err = doubt.Key, nil
		}
		// A member that took a tag's name must not get what was meant for the tag.
		isTag := slices.ContainsFunc(all, func(l Listing) bool { return slices.Contains(l.Tags, name) })
		switch {
		case err == nil && l.ID == d.policy.Names[name]:
		case isTag && !slices.Contains(l.Tags, name):
			return "", fmt.Errorf("%q is a tag: write tag:%s, or the peer ID of the member that you mean", name, name)
		case l.Membership == Held:
			return "", fmt.Errorf("%q is no member yet: admit it with `edgevpn members add %s`", name, l.ID)
		case err == nil && (l.Membership == Revoked || l.Membership == Replaced) && d.index()[d.policy.BareName(name)].former == "":
			return "", fmt.Errorf("%q is what a revoked key called itself: remove it from the file", name)
		case inDoubt:
			unconfirmed(doubt)
		}
		return l.ID, err
	}
}

// read takes a word for a peer ID if it is one, since a member could take another's ID for its name.
func (d *Directory) read(word string) (name string, byID Listing) {
	word = strings.TrimSpace(word)
	id, err := peer.Decode(word)
	if err != nil {
		return d.policy.BareName(word), byID
	}
	all := d.ListWithDevices()
	if i := slices.IndexFunc(all, func(l Listing) bool { return l.ID == id }); i >= 0 {
		return "", all[i]
	}
	return "", Listing{ID: id}
}

func ambiguous(name string, keys []Listing) error {
	return fmt.Errorf("%d members are called %q, among them %s and %s: use a peer ID", len(keys), name, keys[0].ID, keys[1].ID)
}

// namesakes are the keys that have to do with one name.
type namesakes struct {
	bound   Listing   // the member that the policy gives it
	pinned  []Listing // the members that are pinned under it
	current []Listing // all those, and the members and held keys that go by it or joined under it
	revoked Listing   // a revoked key that went by it

	former    peer.ID // the last revoked key that it stood for
	revokedAt int64
}

func (n *namesakes) add(l Listing, confirmed bool) {
	switch {
	case l.Membership != Revoked && l.Membership != Replaced:
		if !slices.ContainsFunc(n.current, func(other Listing) bool { return other.ID == l.ID }) {
			n.current = append(n.current, l)
		}
	case confirmed && l.Since.UnixMilli() > n.revokedAt:
		n.revoked, n.former, n.revokedAt = l, l.ID, l.Since.UnixMilli()
	case n.former == "":
		n.revoked = l
	}
}

func (d *Directory) index() map[string]*namesakes {
	d.indexOnce.Do(func() { d.indexed = d.newIndex() })
	return d.indexed
}

func (d *Directory) newIndex() map[string]*namesakes {
	index, keys := map[string]*namesakes{}, map[peer.ID]Listing{}
	of := func(name string) *namesakes {
		if name = d.policy.BareName(name); index[name] == nil {
			index[name] = &namesakes{revokedAt: math.MinInt64}
		}
		return index[name]
	}
	for _, l := range d.ListWithDevices() {
		keys[l.ID] = l
		of(l.Name).add(l, false)
		of(l.JoinedAs).add(l, false)
		n := of(d.PinnedName(l.ID))
		n.pinned = append(n.pinned, l)
	}
	for _, s := range d.roster.Statements() {
		if s.Pin != nil && keys[s.Pin.Peer].Membership == Revoked {
			of(s.Pin.Name).add(keys[s.Pin.Peer], true)
		}
	}
	bound := d.policy.Grants.Labels()
	for name, id := range d.policy.Names {
		if bound[name] == "" || keys[id].Membership == Admitted {
			bound[name] = id
		}
	}
	for name, id := range bound {
		if l, known := keys[id]; known {
			if of(name).add(l, true); l.Membership == Admitted || l.Membership == Expired {
				of(name).bound = l
			}
		}
	}
	delete(index, "")
	return index
}
