package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.yaml.in/yaml/v3"

	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// UserPrefix marks a word as a person's address.
	UserPrefix  = "user:"
	groupPrefix = "group:"
	selfWord    = "self"

	maxUserLength = 254
)

var errSelf = errors.New("`self` stands for the sender's own devices, and goes only in `to`: for a member of that name, write its peer ID")

// ParseUser returns a person's email address in its one spelling: lower case, without "user:".
func ParseUser(word string) (string, error) {
	user := strings.Map(lowerKeepingScript, strings.TrimSpace(word))
	user = strings.TrimPrefix(strings.Trim(strings.TrimPrefix(user, UserPrefix), " <>"), "mailto:")
	local, domain, _ := strings.Cut(user, "@")
	unfit := func(r rune) bool {
		return !unicode.IsPrint(r) || r == utf8.RuneError || strings.ContainsRune(` @,:;/\<>()[]"*`, r)
	}
	if local == "" || domain == "" || len(user) > maxUserLength || strings.ContainsFunc(local+domain, unfit) {
		return "", fmt.Errorf("%.80q is no email address: write one such as name@example.com", word)
	}
	return user, nil
}

// lowerKeepingScript leaves alone the few letters, such as the kelvin sign, that would turn into another person's ASCII.
func lowerKeepingScript(r rune) rune {
	if lower := unicode.ToLower(r); r < utf8.RuneSelf || lower >= utf8.RuneSelf {
		return lower
	}
	return r
}

// IsUser reports whether a word is meant as a person.
func IsUser(word string) bool { return hasPrefixFold(word, UserPrefix) || strings.Contains(word, "@") }

func hasPrefixFold(word, prefix string) bool {
	return strings.HasPrefix(strings.ToLower(strings.TrimSpace(word)), prefix)
}

// isBound reports whether the policy was applied with word as a member's name,
// as releases that know no people allow.
func (n *namer) isBound(word string) bool {
	_, bound := n.bound[strings.TrimSuffix(canonicalDomain(word), "."+protocol.Domain)]
	return bound
}

func (n *namer) isUser(word string) bool { return IsUser(word) && !n.isBound(word) }
func (n *namer) isGroup(word string) bool {
	return hasPrefixFold(word, groupPrefix) && !n.isBound(word)
}

func (n *namer) isSelf(word string) bool {
	return strings.EqualFold(word, selfWord) && !n.isTag(word) && !n.isBound(word)
}

func groupName(word string) string {
	return strings.TrimSpace(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(word)), groupPrefix))
}

// groupWords returns what the file lists for a group.
func (n *namer) groupWords(word string) ([]string, error) {
	words, defined := n.groups[groupName(word)]
	if !defined {
		return nil, fmt.Errorf("%q is no group: list its people under `groups`", word)
	} else if n.expanded += len(words); n.expanded > maxItems {
		return nil, fmt.Errorf("the policy has over %d items with its groups written out: use tags instead", maxItems)
	}
	return words, nil
}

// addPeople is add for a person or a group.
func (n *namer) addPeople(g *Group, word string) error {
	n.people = true
	if !n.isGroup(word) {
		user, err := ParseUser(word)
		g.Users = append(g.Users, user)
		return err
	}
	words, err := n.groupWords(word)
	for _, word := range words {
		err = errors.Join(err, n.add(g, word))
	}
	return err
}

func (p *parser) defineGroups(n *yaml.Node) {
	p.groups, p.people = map[string][]string{}, n != nil
	p.pairs(n, func(key string, at, value *yaml.Node) {
		name := groupName(key)
		if _, twice := p.groups[name]; twice {
			p.fail(at, "the group %q is given twice: merge the two", name)
		} else if protocol.CheckHostLabel(name) != nil {
			p.fail(at, "%q is no name for a group: use up to %d letters, digits, '-' and '_'", key, protocol.MaxLabelLength)
		}
		p.groups[name] = nil
		p.words(value, func(word string) error {
			if p.isGroup(word) {
				return errors.New("a group cannot hold a group: list its people here too")
			}
			p.groups[name] = append(p.groups[name], word)
			return p.add(new(Group), word)
		})
	})
}

// Reaches reports whether the rule's destinations include the member to, for traffic that from sends.
func (r Rule) Reaches(from, to Member) bool {
	return r.To.Has(to) || r.Self && from.User != "" && from.User == to.User
}

// Assigned returns the policy with what admins have assigned outside the file.
// An heir gets the names and grants of the member that it replaces. A key of
// owners goes to its member, unless the file grants that key, or gives that member an address.
func (p *Policy) Assigned(heirs map[peer.ID]peer.ID, owners map[LedgerKey]peer.ID) *Policy {
	if len(heirs)+len(owners) == 0 {
		return p
	}
	next, addressed := *p, map[peer.ID]bool{}
	next.Names, next.Grants.Owners = inherited(p.Names, heirs), inherited(p.Grants.Owners, heirs)
	for key, owner := range next.Grants.Owners {
		addressed[owner] = addressed[owner] || key.Bucket == protocol.MachinesBucket
	}
	for key, owner := range owners {
		if _, granted := next.Grants.Owners[key]; !granted && (key.Bucket != protocol.MachinesBucket || !addressed[owner]) {
			next.Grants.Owners[key] = owner
		}
	}
	return &next
}

func inherited[K comparable](owners map[K]peer.ID, heirs map[peer.ID]peer.ID) map[K]peer.ID {
	next := make(map[K]peer.ID, len(owners))
	maps.Copy(next, owners)
	for key, owner := range owners {
		if heir, replaced := heirs[owner]; replaced {
			next[key] = heir
		}
	}
	return next
}

// is reports whether id stands for m.
func (m Member) is(id peer.ID) bool { return id == m.ID || slices.Contains(m.Replaces, id) }
