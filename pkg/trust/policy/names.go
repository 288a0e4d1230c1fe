package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// Resolver finds the member that has a name, given in lower case.
type Resolver func(name string) (peer.ID, error)

// BareName returns a member's name in lower case, and without a domain of the network.
func (p *Policy) BareName(word string) string {
	name := canonicalDomain(strings.TrimSpace(word))
	if label, domain, _ := strings.Cut(name, "."); domain == protocol.Domain || slices.Contains(p.Settings.Suffixes, domain) {
		return label
	}
	return name
}

// IsKeyword reports whether a rule in this policy would read a word as something else than a member's name.
func (p *Policy) IsKeyword(word string) bool {
	return isAny(word) || p.declared[word] || slices.Contains([]string{internet, selfWord, "null"}, word)
}

// Labels returns the member to which each name is granted.
func (g Grants) Labels() map[string]peer.ID {
	labels := map[string]peer.ID{}
	for at, owner := range g.Owners {
		if at.Bucket == protocol.NamesBucket {
			labels[at.Key] = owner
		}
	}
	return labels
}

// namer reads the words that stand for members.
type namer struct {
	resolve  Resolver
	resolved map[string]peer.ID
	declared map[string]bool // the file's own tags, which need no "tag:"

	bound    map[string]peer.ID  // the names with which the file was applied, if it has been
	groups   map[string][]string // the words of each of the file's groups
	expanded int                 // how many of those have been written out
	people   bool                // the file speaks of them
}

func newNamer(resolve Resolver) *namer {
	return &namer{resolve: resolve, resolved: map[string]peer.ID{}, declared: map[string]bool{}}
}

// ParseTag returns a tag in its one spelling: lower case, without "tag:".
func ParseTag(word string) (string, error) {
	tag := strings.TrimSpace(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(word)), "tag:"))
	if protocol.CheckHostLabel(tag) != nil || isAny(tag) || tag == internet {
		return "", fmt.Errorf("%q is no tag: use up to %d letters, digits, '-' and '_', and neither \"any\" nor %q", word, protocol.MaxLabelLength, internet)
	}
	return tag, nil
}

const internet = "internet"

func (n *namer) isTag(word string) bool {
	word = strings.ToLower(word)
	return n.declared[word] || strings.HasPrefix(word, "tag:")
}

// add puts the members that word stands for in g.
func (n *namer) add(g *Group, word string) error {
	switch {
	case isAny(word):
		g.Any = true
		return nil
	case n.isTag(word):
		tag, err := ParseTag(word)
		g.Tags = append(g.Tags, tag)
		return err
	case n.isUser(word) || n.isGroup(word):
		return n.addPeople(g, word)
	}
	id, err := n.member(word)
	g.IDs = append(g.IDs, id)
	return err
}

// member reads a peer ID or a name.
func (n *namer) member(word string) (peer.ID, error) {
	if id, err := peer.Decode(word); err == nil {
		return id, nil
	}
	if _, isAddress := parseNetwork(word); isAddress {
		return "", fmt.Errorf("%s is an address, and members are known by their keys: use a name or a peer ID", word)
	}
	name := strings.TrimSuffix(canonicalDomain(word), "."+protocol.Domain)
	if n.isSelf(name) {
		return "", errSelf
	} else if isAny(name) || n.isTag(name) || n.isUser(name) || n.isGroup(name) {
		return "", fmt.Errorf("%q is not one member: use a name or a peer ID", word)
	}
	if id, known := n.resolved[name]; known {
		return id, nil
	}
	id, err := n.resolve(name)
	if err == nil {
		n.resolved[name] = id
	}
	return id, err
}

// parseNetwork reads a prefix, or an address as the prefix that holds it alone.
func parseNetwork(word string) (netip.Prefix, bool) {
	if a, err := netip.ParseAddr(strings.Trim(word, "[]")); err == nil {
		return netip.PrefixFrom(a.Unmap(), a.Unmap().BitLen()), true
	}
	p, err := netip.ParsePrefix(word)
	return p, err == nil
}
