package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.yaml.in/yaml/v3"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/pkg/protocol"
)

type parser struct {
	reader
	*namer
	policy Policy
}

// Parse reads a policy. A mistake in it is an error that names its line. Parse
// does not run the file's tests.
func Parse(text string, resolve Resolver) (*Policy, error) { return parse(text, newNamer(resolve)) }

// ParseApplied reads a policy whose names were bound to keys when it was applied.
func ParseApplied(text string, names map[string]peer.ID) (*Policy, error) {
	n := newNamer(func(name string) (peer.ID, error) {
		if id, bound := names[name]; bound {
			return id, nil
		}
		return "", fmt.Errorf("the name %q stands for no key", name)
	})
	n.bound = names
	return parse(text, n)
}

func parse(text string, names *namer) (*Policy, error) {
	root, err := document(text)
	if err != nil {
		return nil, err
	}
	p := &parser{namer: names}
	file := p.fields(root, "tags", "groups", "rules", "grants", "settings", "login", "tests")
	p.tags(file["tags"])
	p.defineGroups(file["groups"])
	p.settings(file["settings"])
	p.list(file["rules"], p.rule)
	if rules := file["rules"]; rules != nil && isEmpty(rules) {
		p.fail(rules, "no rules follow: to let every member reach every other, write `rules: []`")
	}
	p.grants(file["grants"])
	p.list(file["login"], p.login)
	p.list(file["tests"], p.test)
	if p.err != nil {
		return nil, p.err
	}
	p.policy.Names, p.policy.declared, p.policy.groups = p.resolved, p.declared, p.groups
	if p.people || slices.ContainsFunc(p.policy.Rules, func(r Rule) bool { return !r.Expires.IsZero() }) {
		p.policy.Needs = protocol.FormatTeams
	}
	return &p.policy, nil
}

func (p *parser) tags(n *yaml.Node) {
	p.policy.Tags = map[peer.ID][]string{}
	p.pairs(n, func(key string, at, _ *yaml.Node) {
		tag, err := ParseTag(key)
		if p.check(at, err); p.declared[tag] {
			p.fail(at, "the tag %q is given twice: merge the two", tag)
		}
		p.declared[tag] = true
	})
	// Here a bare word is a member's name even if a tag has the same, as in `db: [db]`.
	members := &namer{resolve: p.resolve, resolved: p.resolved, bound: p.bound}
	p.pairs(n, func(key string, _, value *yaml.Node) {
		tag, _ := ParseTag(key)
		p.words(value, func(word string) error {
			id, err := members.member(word)
			p.policy.Tags[id] = append(p.policy.Tags[id], tag)
			return err
		})
	})
}

func (p *parser) group(n *yaml.Node) (g Group) {
	p.words(n, func(word string) error { return p.add(&g, word) })
	return g
}

func (p *parser) rule(n *yaml.Node) {
	f := p.fields(n, "from", "to", "protocol", "ports", "services", "files", "egress", "name", "expires")
	if f["from"] == nil || f["to"] == nil {
		p.fail(n, "a rule needs both `from` and `to`: use `any` for every member")
	}
	rule := Rule{Line: n.Line}
	p.someWords(f["from"], func(word string) error { return p.add(&rule.From, word) })
	p.someWords(f["to"], func(word string) error { return p.destination(&rule, word) })
	p.packets(&rule.Traffic, f["protocol"], f["ports"])
	p.someWords(f["services"], appendName(&rule.Services))
	p.someWords(f["files"], appendName(&rule.Files))
	p.word(f["egress"], func(word string) error {
		rule.Egress = true
		if !slices.Contains([]string{"true", "yes", "on"}, strings.ToLower(word)) {
			return errors.New("rules only allow: write `egress: true`, or list the rule's ports and services instead")
		}
		return nil
	})
	p.word(f["expires"], func(word string) (err error) {
		rule.Expires, err = parseExpiry(word)
		return err
	})
	if !rule.Packets && rule.Ports == nil && rule.Services == nil && rule.Files == nil && !rule.Egress {
		rule.Traffic = Everything()
	}
	p.policy.Rules = append(p.policy.Rules, rule)
}

func appendName(names *[]string) func(string) error {
	return func(word string) error {
		if isAny(word) {
			word = "*"
		}
		*names = append(*names, word)
		return nil
	}
}

func (p *parser) destination(rule *Rule, word string) error {
	network, isAddress := parseNetwork(word)
	switch subnet := p.policy.Settings.Subnet; {
	case strings.EqualFold(word, internet):
		rule.Internet = true
	case p.isSelf(word):
		rule.Self, p.people = true, true
	case !isAddress:
		return p.add(&rule.To, word)
	case iprange.Within(network, subnet):
		return fmt.Errorf("%s is in the members' own subnet, and members are known by their keys: use a name or a tag", word)
	default:
		rule.Networks = append(rule.Networks, network)
		return checkNetwork(network)
	}
	return nil
}

func checkNetwork(network netip.Prefix) error {
	if network != network.Masked() {
		return fmt.Errorf("%s could mean one host or its network: write %s or %s", network, network.Addr(), network.Masked())
	}
	return nil
}

func (p *parser) packets(t *Traffic, protocolList, portList *yaml.Node) {
	var protocols []Protocol
	p.someWords(protocolList, func(word string) error {
		if isAny(word) {
			t.Packets = portList == nil
			protocols = append(protocols, TCP, UDP, SCTP)
			return nil
		}
		named, err := parseProtocol(word)
		if portList == nil || !named.HasPorts() {
			t.Ports = append(t.Ports, everyPort(named))
		}
		protocols = append(protocols, named)
		return err
	})
	if protocolList == nil {
		protocols = []Protocol{TCP, UDP}
	}
	slices.Sort(protocols)
	protocols = slices.Compact(protocols)
	p.someWords(portList, func(word string) error {
		ports, err := parsePorts(word, protocols)
		if err == nil && protocolList != nil && !slices.Contains(protocols, ports[0].Protocol) {
			err = fmt.Errorf("%q is not of the rule's protocol: remove `protocol`, or add this one to it", word)
		}
		t.Ports = append(t.Ports, ports...)
		return err
	})
}
