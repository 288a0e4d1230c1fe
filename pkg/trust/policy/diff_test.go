package policy

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
)

func randomRules(t *testing.T, r *rand.Rand) *Policy {
	t.Helper()
	pick := func(words ...string) string { return words[r.IntN(len(words))] }
	var rules []string
	for range 1 + r.IntN(4) {
		first := 1 + r.IntN(8)
		rules = append(rules, fmt.Sprintf("{from: '%s', to: '%s', ports: %d-%d/%s, services: %s}", pick("any", "tag:a", "tag:b", "m0", "user:u@example.com"),
			pick("any", "tag:a", "tag:b", "m1", "self"), first, first+r.IntN(4), pick("tcp", "udp"), pick("wiki", "mail")))
	}
	p, err := Parse(fmt.Sprintf("tags: {b: [%s]}\nrules: [%s]", pick("m0", "m1", "m2"), strings.Join(rules, ", ")), func(name string) (peer.ID, error) { return peer.ID(name), nil })
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestADiffListsExactlyTheDecisionsThatChange(t *testing.T) {
	members := []Member{{ID: "m0", Tags: []string{"a"}}, {ID: "m1"}, {ID: "m2", User: "u@example.com"}, {ID: "m3", User: "u@example.com"}, {ID: "m4", User: "v@example.com"}}
	targets := []Target{{Kind: Service, Name: "wiki"}, {Kind: Service, Name: "mail"}}
	for port := range uint16(13) {
		targets = append(targets, Target{Protocol: TCP, Port: port}, Target{Protocol: UDP, Port: port})
	}
	for seed := range uint64(200) {
		r := rand.New(rand.NewPCG(seed, 0))
		before, after := randomRules(t, r), randomRules(t, r)
		changes := Diff(before, after, members, members)
		for i := range len(members) * len(members) {
			from, to := members[i/len(members)], members[i%len(members)]
			var c Change
			if at := slices.IndexFunc(changes, func(c Change) bool { return slices.Contains(c.From, from.ID) && slices.Contains(c.To, to.ID) }); at >= 0 {
				c = changes[at]
			}
			for _, target := range targets {
				allows := func(p *Policy) bool {
					return Decide(p.Rules, Request{From: p.Tagged(from), To: p.Tagged(to), Target: target}).Allowed
				}
				lists := func(words []string) bool {
					return slices.ContainsFunc(words, func(word string) bool { listed, _ := parseTraffic(word); return listed.Covers(target) })
				}
				if from.ID != to.ID && (lists(c.Gained) != (allows(after) && !allows(before)) || lists(c.Lost) != (allows(before) && !allows(after))) {
					t.Fatalf("seed %d: %s to %s:%s is allowed before: %t, and after: %t, but the change is %+v", seed, string(from.ID), string(to.ID), target, allows(before), allows(after), c)
				}
			}
		}
	}
}

func TestADiffShowsRoutedNetworksAndTheFirstRule(t *testing.T) {
	p, err := Parse("rules: [{from: any, to: [10.0.0.0/8], ports: 22/tcp}, {from: 'tag:nobody', to: any}]", nil)
	if err != nil {
		t.Fatal(err)
	}
	members := []Member{{ID: "a"}, {ID: "b"}}
	var got []string
	for _, c := range Diff(new(Policy), p, members, members) {
		got = append(got, fmt.Sprint(c.Routed, c.Gained, c.Lost))
	}
	want := []string{"[] [all packets service/* file/* egress]", "10.0.0.0/8[] [all other packets]", "internet[] [all packets]", "any other network[] [all packets]"}
	if unheld := p.UnheldTags(members); !slices.Equal(got, want) || !slices.Equal(unheld, []string{"nobody"}) {
		t.Errorf("the changes are %q, and nobody has %q", got, unheld)
	}
}

func TestADiffShowsWhatSignInsGainAndLose(t *testing.T) {
	p, err := Parse("rules: [{from: 'tag:ops', to: 'tag:db', ports: 22/tcp}]", nil)
	if err != nil {
		t.Fatal(err)
	}
	db, ops := Member{ID: "db", Tags: []string{"db"}}, []string{"ops"}
	var got []string
	for _, c := range Diff(p, p, []Member{db, {ID: "out", Tags: ops}, {ID: "promoted"}}, []Member{db, {}, {ID: "promoted", Tags: ops}}) {
		got = append(got, fmt.Sprint(string(c.From[0]), c.Gained, c.Lost))
	}
	if want := []string{"out[] [22/tcp]", "promoted[22/tcp] []"}; !slices.Equal(got, want) {
		t.Errorf("the changes are %q", got)
	}
}
