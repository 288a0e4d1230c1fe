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

// UnconfirmedError means that only a member's own word says that a name is its.
type UnconfirmedError struct {
	Name string
	Key  Listing
	// Former is the revoked key that the name stood for, if there is one.
	Former peer.ID
	// Published says that the member publishes the name, beside its own.
	Published bool
}

// Doubt says who goes by the name, and why that is not enough.
func (e *UnconfirmedError) Doubt() string {
	if e.Former != "" {
		return fmt.Sprintf("%.64q stood for %s, which is revoked, and now %s calls itself that", e.Name, e.Former, e.Key.ID)
	} else if e.Published {
		return fmt.Sprintf("%s, which calls itself %.64q, publishes %.64q as any member can", e.Key.ID, e.Key.Name, e.Name)
	}
	return fmt.Sprintf("%s calls itself %.64q, and no admin has confirmed that name", e.Key.ID, e.Name)
}

func (e *UnconfirmedError) Error() string {
	if gateway, isDevice := protocol.GatewayOf(e.Key.ID); isDevice {
		return fmt.Sprintf("%s: if you mean that device of the gateway %s, give its ID", e.Doubt(), gateway)
	} else if e.Published {
		return e.Doubt() + ": if that is the member you mean, give its peer ID"
	}
	name := e.Name
	if protocol.CheckHostLabel(name) != nil {
		name = "NAME" // what a member chose must not be pasted into a shell
	}
	return fmt.Sprintf("%s: if `edgevpn status` on the machine that you mean shows that peer ID, "+
		"give the ID, or have an admin run `edgevpn members add %s --name %s`", e.Doubt(), e.Key.ID, name)
}

// findManaged is the rule of a managed network. A name stands for a member only on an admin's word, which is, the strongest first:
//
//  1. the policy in force was applied with that name for it, or grants it the name;
//  2. it is pinned under that name;
//  3. it goes by that name, no other member does, and it is an admin or this node.
//
// Once the key that a name stood for is revoked, only a later word moves the name.
func (f *Finder) findManaged(name string, to Purpose) (Listing, error) {
	d := f.Directory
	n := d.namesakes(name)
	for _, id := range f.claimants(name, to) {
		n.add(f.key(id), false)
	}
	if to == ToRemove || len(n.current) == 0 && n.revoked.ID == "" {
		for _, id := range f.goingBy(name) { // `status` still shows what a member that an admin has renamed calls itself
			n.add(f.key(id), false)
		}
	}
	candidates := n.chosen()
	confirmed := len(candidates) > 0
	if !confirmed || to == ToRemove {
		candidates = n.current
	}
	if len(candidates) == 0 && n.revoked.ID != "" {
		return n.revoked, nil
	}
	var ids []peer.ID
	for _, l := range candidates {
		ids = append(ids, l.ID)
	}
	l, err := f.only(name, ids)
	switch {
	case err != nil || confirmed:
		return l, err
	case n.former == "" && l.Membership == Admitted && (d.namedByAdmin(l) || d.namedHere(l.ID)):
		return l, nil
	case to != ToRemove:
		return Listing{}, f.unconfirmed(name, l, n.former)
	case n.revoked.ID != "": // the same command again must not remove its successor
		return Listing{}, f.unconfirmed(name, l, n.revoked.ID)
	case endsInID(name, l.ID) || slices.Contains(d.spellings(cmp.Or(l.JoinedAs, l.Name)), name):
		return l, nil
	}
	return Listing{}, f.unconfirmed(name, l, "")
}

// confirmed returns the member for which an admin has confirmed a name. What this node calls itself is not enough here.
func (d *Directory) confirmed(name string) (Listing, bool) {
	n := d.namesakes(name)
	candidates := n.chosen()
	if candidates == nil && n.former == "" && len(n.current) == 1 && d.namedByAdmin(n.current[0]) {
		candidates = n.current
	}
	if len(candidates) != 1 || candidates[0].Membership != Admitted {
		return Listing{}, false
	}
	return candidates[0], true
}

// ConfirmedNames returns each member's labels that stand for it on an admin's word, sorted. An open
// network has none. current is what members call themselves now, which the guard may have yet to note.
func (g *Guard) ConfirmedNames(current map[peer.ID]string) map[peer.ID][]string {
	d, err := g.Directory()
	if err != nil {
		return nil
	}
	maps.Copy(d.names, current)
	names := map[peer.ID][]string{}
	for _, name := range slices.Sorted(maps.Keys(d.index())) {
		if l, ok := d.confirmed(name); ok && protocol.CheckHostLabel(name) == nil && !strings.HasPrefix(name, idStart) {
			names[l.ID] = append(names[l.ID], name)
		}
	}
	return names
}

// RosterNames returns the name that an admin has given a key, and the one under which it joined or was revoked. It takes no lock.
func (g *Guard) RosterNames(id peer.ID) (given, joined string) {
	if g.managed == nil {
		return "", ""
	}
	r := g.managed.view.Load().roster
	m, _ := r.Known(id)
	if s := r.Revocation(id); s != nil {
		return m.HostName, cmp.Or(s.Revoke.Name, m.Name)
	}
	return m.HostName, m.Name
}

// Self returns the ID of the node that the guard is for.
func (g *Guard) Self() peer.ID { return g.self }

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

// Resolver is Find for a managed network's policy. A name that is not confirmed stands for the key
// that goes by it, and goes to unconfirmed: the policy must not be applied until an admin has seen to that.
func (f *Finder) Resolver(unconfirmed func(*UnconfirmedError)) policy.Resolver {
	d := f.Directory
	all := d.ListWithDevices()
	return func(name string) (peer.ID, error) {
		l, err := f.Find(name, ToGrant)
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
		case err == nil && (l.Membership == Revoked || l.Membership == Replaced) && d.namesakes(f.bareName(name)).former == "":
			return "", fmt.Errorf("%q is what a revoked key called itself: remove it from the file", name)
		case inDoubt:
			unconfirmed(doubt)
		}
		return l.ID, err
	}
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

// chosen returns the members for which the policy or a pin has the name.
func (n *namesakes) chosen() (keys []Listing) {
	if n.bound.ID != "" {
		return []Listing{n.bound}
	}
	for _, l := range n.pinned {
		if l.Since.UnixMilli() > n.revokedAt {
			keys = append(keys, l)
		}
	}
	return keys
}

// namesakes returns a copy, which the caller may add to.
func (d *Directory) namesakes(name string) namesakes {
	n := d.index()[name]
	if n == nil {
		return namesakes{revokedAt: math.MinInt64}
	}
	own := *n
	own.current = slices.Clip(own.current)
	return own
}

// spellings returns a member's name as `members` prints it, and as DNS has it.
func (d *Directory) spellings(name string) []string {
	if name == "" {
		return nil
	}
	return []string{d.policy.BareName(name), protocol.PlainLabel(name)}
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
		for _, name := range slices.Concat(d.spellings(l.Name), d.spellings(l.JoinedAs)) {
			of(name).add(l, false)
		}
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
