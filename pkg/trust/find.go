package trust

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// Purpose is what is to be done with a member. It decides whose word for a name is enough.
type Purpose int

const (
	// ToGrant gives the member a right, or traffic. A name needs an admin's word
	// or, in an open network, a settled claim.
	ToGrant Purpose = iota
	// ToRemove only takes rights away. The name that a key joined under will do, since no key can shed it or
	// take it on later. A word that fits several keys will not, since the one to remove may be the impostor.
	ToRemove
	// ToInspect only looks at the member. A name stands for the one that programs would reach by it.
	ToInspect
)

var (
	// ErrNoSuchName means that no key goes by a name, or has an address.
	ErrNoSuchName = errors.New("no member is called")
	// ErrUnsettled means that a name has only just been claimed, and may yet turn out to be another's.
	ErrUnsettled = errors.New("the name is not settled yet")
)

// notFoundError is ErrNoSuchName in other words.
type notFoundError string

func (e notFoundError) Error() string        { return string(e) }
func (e notFoundError) Is(target error) bool { return target == ErrNoSuchName }

// AmbiguousError lists the keys that a word could mean.
type AmbiguousError string

func (e AmbiguousError) Error() string { return string(e) }

// DNS is the names that resolve. A *dns.Directory is one.
type DNS interface {
	// BareName takes the network's domain off a name that is one label below it.
	BareName(name string) string
	FindHost(name string) (peer.ID, bool)
	FindPublished(name string) (publisher peer.ID, leadsTo []netip.Addr)
}

// Finder finds the member that a user means. Every command and setting that takes
// a member asks one, because a member can call itself anything, and publish any name.
type Finder struct {
	Directory *Directory // nil in an open network
	Claims    []types.Claims
	DNS       DNS // may be nil

	once   sync.Once
	keys   map[peer.ID]Listing
	labels map[string]peer.ID
	doubts map[string]bool // the labels that have not settled
}

// Find returns the key that a word stands for: a peer ID, which need not be known; the start of one, or
// "…" and its end; an address; or a name, a label or a published name, with or without the network's domain.
//
// The error wraps ErrNoSuchName if nothing fits, and is an AmbiguousError if several keys do.
// It is an *UnconfirmedError if one key fits, but only on its own word.
func (f *Finder) Find(word string, to Purpose) (Listing, error) {
	f.once.Do(f.prepare)
	word = strings.TrimSpace(word)
	name := f.bareName(word)
	if id, err := peer.Decode(word); err == nil {
		if holder := f.labels[name]; holder != "" && to == ToRemove && word != id.String() { // an ID in base 36 fits a label
			return f.only(word, []peer.ID{id, holder})
		}
		return f.key(id), nil
	} else if name == "" {
		return Listing{}, f.noSuchName(word)
	}
	ids, missing := f.byIDOrAddress(word)
	switch {
	case missing == nil: // it is a name
	case len(ids) > 0 && to == ToRemove:
		// An admin may have read this in the column for names.
		return f.only(word, append(append(ids, f.labels[name]), f.goingBy(name)...))
	case len(ids) > 0:
		return f.only(word, ids)
	case to != ToRemove || len(f.goingBy(name)) == 0:
		return Listing{}, missing
	}
	switch {
	case to == ToInspect:
		return f.inspect(word, name)
	case f.Directory != nil:
		return f.findManaged(name, to)
	case to == ToRemove:
		return f.findOpenToRemove(name)
	}
	return f.findHolder(name)
}

func (f *Finder) prepare() {
	f.keys, f.labels, f.doubts = map[peer.ID]Listing{}, map[string]peer.ID{}, map[string]bool{}
	for _, c := range f.Claims {
		id := peer.ID(c.ID)
		f.keys[id] = Listing{ID: id, Name: cmp.Or(c.Names...)}
		for _, label := range c.Labels {
			f.labels[label], f.doubts[label] = id, slices.Contains(c.Unsettled, label)
		}
	}
	if f.Directory != nil {
		for _, l := range slices.Backward(f.Directory.ListWithDevices()) {
			f.keys[l.ID] = l
		}
	}
}

func (f *Finder) key(id peer.ID) Listing {
	l := f.keys[id]
	l.ID = id
	return l
}

func (f *Finder) bareName(word string) string {
	p := new(policy.Policy)
	if f.Directory != nil {
		p = f.Directory.policy
	}
	name := strings.TrimSuffix(p.BareName(word), "."+protocol.ConfirmedDomain)
	if f.DNS != nil {
		return f.DNS.BareName(name)
	}
	return name
}

const (
	// idStart begins every ID of an Ed25519 key, in lower case. What begins so is never read as a name.
	idStart = "12d3k"
	// minOtherIDStart is how much it takes of any other ID. Nobody can make a key whose ID spells a name that long.
	minOtherIDStart = 12
)

// byIDOrAddress returns the keys that have word as their address, or as part of their ID, and the
// error for when there are none. That is nil if the word is neither.
func (f *Finder) byIDOrAddress(word string) (ids []peer.ID, missing error) {
	if address, err := netip.ParseAddr(strings.Trim(word, "[]")); err == nil {
		return f.holders(address), notFoundError(fmt.Sprintf(
			"no member has the address %.64s: `edgevpn status` lists theirs, and a host behind a router is no member", text.Plain(address.String())))
	}
	part, fits := strings.ToLower(word), strings.HasPrefix
	end := strings.TrimLeft(part, ".…")
	isEnd := end != "" && (part == "…"+end || part == "..."+end) // as the audit trail prints it
	isID := isEnd || strings.HasPrefix(part, idStart)
	if isEnd {
		part, fits = end, strings.HasSuffix
	} else if part = strings.TrimRight(part, ".…"); !isID && len(part) < minOtherIDStart {
		return nil, nil
	}
	for id := range f.keys {
		if fits(strings.ToLower(id.String()), part) {
			ids = append(ids, id)
		}
	}
	if !isID && ids == nil {
		return nil, nil
	}
	return ids, notFoundError(fmt.Sprintf("%.64q is part of no member's peer ID: give the whole ID, which `edgevpn status` shows on its machine", word))
}

func (f *Finder) holders(addresses ...netip.Addr) (ids []peer.ID) {
	for _, c := range f.Claims {
		if slices.ContainsFunc(addresses, func(a netip.Addr) bool { return slices.Contains(c.Addresses, a.Unmap()) }) {
			ids = append(ids, peer.ID(c.ID))
		}
	}
	return ids
}

// goingBy returns the keys that have name in `members` or `status`, or joined under it, less the revoked.
func (f *Finder) goingBy(name string) (ids []peer.ID) {
	if f.Directory != nil {
		for _, l := range f.Directory.namesakes(name).current {
			ids = append(ids, l.ID)
		}
	}
	for _, c := range f.Claims {
		if slices.ContainsFunc(c.Names, func(own string) bool {
			return own != "" && (f.bareName(own) == name || protocol.PlainLabel(own) == name)
		}) {
			ids = append(ids, peer.ID(c.ID))
		}
	}
	return ids
}

// published returns who publishes name, and the members that it leads to.
func (f *Finder) published(name string) (publisher peer.ID, targets []peer.ID) {
	if f.DNS == nil {
		return "", nil
	}
	publisher, addresses := f.DNS.FindPublished(name)
	return publisher, f.holders(addresses...)
}

func (f *Finder) host(name string) (id peer.ID) {
	if f.DNS != nil {
		id, _ = f.DNS.FindHost(name)
	}
	return id
}

// claimants returns the keys that name could mean in DNS. A published name could mean its publisher, or the member that it leads to.
func (f *Finder) claimants(name string, to Purpose) []peer.ID {
	publisher, ids := f.published(name)
	ids = append(ids, publisher, f.host(name), f.labels[name])
	for id := range f.keys {
		if to == ToRemove && endsInID(name, id) {
			ids = append(ids, id) // even if it has given that label up, and another has taken it
		}
	}
	return present(ids)
}

func present(ids []peer.ID) []peer.ID {
	return slices.DeleteFunc(ids, func(id peer.ID) bool { return id == "" })
}

// endsInID reports whether name has the form of the label that a key gets when its plain one is taken.
func endsInID(name string, id peer.ID) bool {
	return strings.HasSuffix(name, protocol.LabelSuffix(id))
}

// maxCandidates is how many keys an error lists.
const maxCandidates = 16

// only returns the one key among ids, which may repeat it, or be empty.
func (f *Finder) only(word string, ids []peer.ID) (Listing, error) {
	slices.Sort(ids)
	switch ids = slices.Compact(present(ids)); len(ids) {
	case 0:
		return Listing{}, f.noSuchName(word)
	case 1:
		return f.key(ids[0]), nil
	}
	candidates := make([]string, len(ids))
	for i, id := range ids {
		candidates[i] = f.describe(id)
	}
	slices.Sort(candidates)
	return Listing{}, AmbiguousError(fmt.Sprintf("%.64q could mean %d members, so give the peer ID of one: %s", word, len(ids), text.FirstFew(candidates, maxCandidates)))
}

// describe gives what tells a key from its namesakes.
func (f *Finder) describe(id peer.ID) string {
	l := f.key(id)
	facts := []string{fmt.Sprintf("%.64q", l.Name)}
	if i := slices.IndexFunc(f.Claims, func(c types.Claims) bool { return peer.ID(c.ID) == id }); i >= 0 && len(f.Claims[i].Addresses) > 0 {
		facts = append(facts, "at "+f.Claims[i].Addresses[0].String())
	}
	if l.Membership != "" && l.Membership != Admitted {
		facts = append(facts, string(l.Membership))
	}
	return fmt.Sprintf("%s (%s)", id, strings.Join(facts, " "))
}

func (f *Finder) noSuchName(name string) error {
	if f.Directory != nil {
		return fmt.Errorf("%w %.64q: `edgevpn members` lists them", ErrNoSuchName, name)
	}
	return fmt.Errorf("%w %.64q: give a name from `edgevpn status`, or a peer ID", ErrNoSuchName, name)
}

// inspect takes a name as a program on this host would, and then as `status` and `members` print it.
func (f *Finder) inspect(word, name string) (Listing, error) {
	spelled := strings.ToLower(strings.Trim(word, "."))
	host := f.host(name)
	if f.Directory != nil && (host == "" || spelled == name || spelled == name+"."+protocol.ConfirmedDomain) {
		if l, confirmed := f.Directory.confirmed(name); confirmed {
			return l, nil
		}
	}
	publisher, targets := f.published(name)
	switch {
	case host != "":
		return f.key(host), nil
	case len(targets) > 0:
		return f.only(name, targets)
	case publisher != "":
		return Listing{}, notFoundError(fmt.Sprintf("%.64q is published by %s, and leads to no member: `edgevpn dns list` shows where", name, f.describe(publisher)))
	case f.labels[name] != "":
		return f.key(f.labels[name]), nil
	}
	return f.only(name, f.goingBy(name))
}

// findHolder is the rule of an open network, where the first to claim a label has it.
func (f *Finder) findHolder(name string) (Listing, error) {
	publisher, targets := f.published(name)
	holder := cmp.Or(f.labels[name], publisher)
	if holder == "" {
		return Listing{}, f.notHeld(name)
	}
	inside := strings.TrimSuffix(name, "."+protocol.Domain)
	if f.doubts[inside[strings.LastIndexByte(inside, '.')+1:]] {
		return Listing{}, fmt.Errorf("%w: %s has just claimed %.64q, so try again in a few seconds", ErrUnsettled, holder, name)
	}
	return f.only(name, append(targets, holder))
}

// notHeld is the error for a name that nobody holds, though some may go by it.
func (f *Finder) notHeld(name string) error {
	var claims []string
	for _, id := range present(append(f.goingBy(name), f.claimants(name, ToGrant)...)) {
		claims = append(claims, fmt.Sprintf("%s calls itself %.64q", id, name))
	}
	slices.Sort(claims)
	claims = slices.Compact(claims)
	message := text.FirstFew(claims, maxCandidates) + ", as any member can, and does not hold that name: " +
		"give the peer ID that `edgevpn status` shows on the machine that you mean"
	switch len(claims) {
	case 0:
		return f.noSuchName(name)
	case 1:
		return errors.New(message)
	}
	return AmbiguousError(message)
}

func (f *Finder) findOpenToRemove(name string) (Listing, error) {
	named := f.goingBy(name)
	l, err := f.only(name, slices.Concat(named, f.claimants(name, ToRemove)))
	if err == nil && len(named) == 0 && !endsInID(name, l.ID) {
		return Listing{}, f.unconfirmed(name, l, "")
	}
	return l, err
}

func (f *Finder) unconfirmed(name string, l Listing, former peer.ID) error {
	publisher, _ := f.published(name)
	return &UnconfirmedError{Name: name, Key: l, Former: former, Published: publisher == l.ID && f.host(name) == ""}
}

// Names lists, in lower case, the names that may stand for a key. Find says whether each does.
func (f *Finder) Names() []string {
	f.once.Do(f.prepare)
	names := slices.Collect(maps.Keys(f.labels))
	if f.Directory != nil {
		names = slices.AppendSeq(names, maps.Keys(f.Directory.index()))
	}
	slices.Sort(names)
	return slices.Compact(names)
}
