package policy

import (
	"errors"
	"fmt"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.yaml.in/yaml/v3"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// Test is one expectation that a policy file holds about itself.
type Test struct {
	Line     int
	From, To string // as written
	Request  Request
	Allow    bool
}

func (p *parser) test(n *yaml.Node) {
	f := p.fields(n, "from", "allow", "deny", "name")
	if f["from"] == nil || f["allow"] == nil && f["deny"] == nil {
		p.fail(n, "a test needs `from`, and `allow` or `deny`")
	}
	var senders []string
	p.someWords(f["from"], func(from string) (err error) {
		words := []string{from}
		if p.isGroup(from) {
			words, err = p.groupWords(from)
		}
		senders = append(senders, words...)
		return err
	})
	for _, from := range senders {
		for _, expected := range []string{"allow", "deny"} {
			p.list(f[expected], func(item *yaml.Node) {
				p.words(item, func(to string) error {
					request, err := p.request(from, to)
					p.policy.Tests = append(p.policy.Tests, Test{item.Line, from, to, request, expected == "allow"})
					return err
				})
			})
		}
	}
}

// request reads FROM and TO:TARGET.
func (n *namer) request(from, to string) (q Request, err error) {
	// A service's name may hold colons, as a tag and an IPv6 address do.
	colon := strings.LastIndex(strings.SplitN(to, "/", 2)[0], ":")
	if colon < 0 || strings.EqualFold(to[:colon], "tag") || strings.EqualFold(to[:colon], "user") && strings.Contains(to, "@") {
		return q, fmt.Errorf("%q names no port: write it as in %s:22, or with :53/udp, :icmp, :service/NAME, :file/NAME or :egress", to, to)
	}
	if q.Target, err = parseTarget(to[colon+1:]); err != nil {
		return q, err
	}
	if q.From, err = n.example(from); err != nil {
		return q, err
	}
	network, isAddress := parseNetwork(to[:colon])
	switch {
	case n.isSelf(to[:colon]):
		q.To.User, n.people = selfWord, true
	case strings.EqualFold(to[:colon], internet) && !n.isBound(internet):
		q.Internet, n.people = true, true // a release that knows no people would take it for a member
	case !isAddress:
		q.To, err = n.example(to[:colon])
	default:
		q.Routed = network.Addr()
	}
	if (q.Internet || q.Routed.IsValid()) && q.Kind != Packet {
		err = fmt.Errorf("%s has only ports: name the member instead", to[:colon])
	}
	return q, err
}

// example returns the member that word names. A tag stands for a member with
// that tag alone, a person for a device of theirs, and "any" for one with neither.
func (n *namer) example(word string) (Member, error) {
	var g Group
	if n.isGroup(word) {
		return Member{}, fmt.Errorf("%q may be several people: name one, as in user:name@example.com", word)
	} else if err := n.add(&g, word); err != nil || g.IDs == nil {
		return Member{Tags: g.Tags, User: strings.Join(g.Users, "")}, err
	}
	return Member{ID: g.IDs[0]}, nil
}

// Tagger returns a member as it is apart from the policy: with the tags from its invite, and its person.
type Tagger func(peer.ID) Member

func (p *Policy) decide(q Request, joined Tagger) Decision {
	for _, m := range []*Member{&q.From, &q.To} {
		if at, isDevice := protocol.GatewayOf(m.ID); isDevice {
			if *m, isDevice = p.Device(m.ID, p.Tagged(joined(at))); !isDevice {
				return Decision{}
			}
		} else if m.ID != "" {
			*m = p.Tagged(joined(m.ID))
		}
	}
	if q.To.User == selfWord {
		q.To.User = q.From.User
	}
	if len(p.Rules) == 0 && (q.From.IsGuest() || q.To.IsGuest()) {
		return Decision{}
	}
	return Decide(p.Rules, q)
}

// Check decides a request that is written as in a test: FROM and TO:TARGET.
func (p *Policy) Check(from, to string, resolve Resolver, joined Tagger) (Decision, error) {
	names := newNamer(resolve)
	names.declared, names.groups = p.declared, p.groups
	q, err := names.request(from, to)
	if err != nil {
		return Decision{}, err
	}
	return p.decide(q, joined), nil
}

// RunTests returns an error with a line for each of the file's tests that fails.
func (p *Policy) RunTests(joined Tagger) error {
	var failures []error
	for _, test := range p.Tests {
		if d := p.decide(test.Request, joined); d.Allowed != test.Allow {
			failures = append(failures, &Error{test.Line, fmt.Errorf("test failed: %s to %s is %s", test.From, test.To, d)})
		}
	}
	return errors.Join(failures...)
}

// String says which rule decided.
func (d Decision) String() string {
	switch {
	case d.Rule > 0:
		return fmt.Sprintf("allowed by rule %d (line %d)", d.Rule, d.Line)
	case d.Allowed:
		return "allowed: the policy has no rules"
	}
	return "denied: no rule allows it"
}
