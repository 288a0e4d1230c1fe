package api

import (
	"fmt"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// The page must never say otherwise than the filter does.
func TestAccessListsTheRulesThatDecide(t *testing.T) {
	p, err := policy.Parse(`rules:
  - {from: tag:dev, to: [db, 192.168.7.0/24], ports: 5432/tcp}
  - {from: any, to: self, ports: 22/tcp}
  - {from: "user:a@example.com", to: any, ports: 80/tcp}
`, func(name string) (peer.ID, error) { return peer.ID(name), nil })
	if err != nil {
		t.Fatal(err)
	}
	members := []policy.Member{
		{ID: "db"}, {ID: "laptop", Tags: []string{"dev"}, User: "a@example.com"}, {ID: "phone", User: "a@example.com"}, {ID: "desk", User: "b@example.com"},
	}
	for _, from := range members {
		for _, to := range members {
			var got, want []int
			for _, rule := range (accessQuery{[]policy.Member{from}, []policy.Member{to}, true, true}).describe(p.Rules) {
				got = append(got, rule.Line)
			}
			for _, port := range []uint16{5432, 22, 80} {
				if d := policy.Decide(p.Rules, policy.Request{From: from, To: to, Target: policy.Target{Protocol: policy.TCP, Port: port}}); d.Allowed {
					want = append(want, d.Line)
				}
			}
			if !slices.Equal(got, want) {
				t.Errorf("%s to %s: lines %v, want %v", string(from.ID), string(to.ID), got, want)
			}
		}
	}
	var got []string
	for _, r := range (accessQuery{from: members, to: members}).describe(p.Rules) {
		got = append(got, fmt.Sprint(r.From.Words, r.From.Count, r.To.Words, r.To.Count, r.What))
	}
	want := []string{"[tag:dev] 1 [192.168.7.0/24] 1 [5432/tcp]", "[any] 4 [self] 3 [22/tcp]", "[user:a@example.com] 2 [any] 4 [80/tcp]"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
