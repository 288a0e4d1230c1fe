package policy

import (
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	ledgerpolicy "github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func nameAsID(name string) (peer.ID, error) { return peer.ID(name), nil }

func TestWhoMayWriteAndPublish(t *testing.T) {
	p, err := Parse(`
settings: {dns: {suffixes: [office.example]}}
grants:
  names: {db: db1}
  buckets: {config: tag:ops, "app-*": any, "app-secret*": db1, "*": []}
  publish: {Wiki: tag:web, "*.apps.office.example.": tag:web, pay.apps.edgevpn.internal: db1, corp.example: tag:ops}
`, nameAsID)
	if err != nil || p.Needs != protocol.FormatTeams {
		t.Fatalf("%v, %+v", err, p)
	}
	members := map[string]Member{"ops": {ID: "o", Tags: []string{"ops"}}, "web": {ID: "w", Tags: []string{"web"}}, "db1": {ID: "db1"}}
	for _, c := range []struct{ bucket, name, allowed string }{
		{bucket: "config", allowed: "ops"},
		{bucket: "Config"},
		{bucket: "app-1", allowed: "ops web db1"},
		{bucket: "app-secrets", allowed: "db1"},
		{name: "wiki.edgevpn.internal", allowed: "web"},
		{name: "a.wiki.office.example", allowed: "web"},
		{name: "shop.apps.edgevpn.internal", allowed: "web"},
		{name: "pay.apps.office.example", allowed: "db1"},
		{name: "*.apps.edgevpn.internal"},
		{name: "*.shop.apps.edgevpn.internal", allowed: "web"},
		{name: "replica.db.edgevpn.internal", allowed: "db1"},
		{name: "www.corp.example", allowed: "ops"},
		{name: "notcorp.example"},
	} {
		for who, m := range members {
			got := c.bucket != "" && p.Grants.MayWrite(m, c.bucket) || c.name != "" && p.MayPublish(m, c.name)
			if got != strings.Contains(c.allowed, who) {
				t.Errorf("%s may write %s%s: %t", who, c.bucket, c.name, got)
			}
		}
	}

	if p, err = Parse("rules: []", nameAsID); err != nil || p.Needs != 0 || !p.Grants.MayWrite(Member{}, "config") || !p.MayPublish(Member{}, "a.example") {
		t.Errorf("a policy without such grants restricts writes, or needs a later release: %v", err)
	}
}

func TestMistakesInWriteGrants(t *testing.T) {
	for text, want := range map[string]string{
		`buckets: {machines: any}`:                         "no open bucket",
		`buckets: {dns: any}`:                              "grants.publish",
		`buckets: {"a*b": any}`:                            "may only come last",
		`publish: {"a b.example": any}`:                    "no domain",
		`publish: {wiki: any, wiki.edgevpn.internal: any}`: "granted twice",
	} {
		if _, err := Parse("grants: {"+text+"}", nameAsID); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestEveryOwnedBucketHasItsOwnRules(t *testing.T) {
	for name, row := range ledgerpolicy.Builtin(protocol.NetworkID{}) {
		if HasOwnRules(name) != row.Owned {
			t.Errorf("%s is owned: %t", name, row.Owned)
		}
	}
}

func TestOnlyARuleThatNamesAGuestGivesItAccess(t *testing.T) {
	members := []Member{{ID: "web"}, {ID: "partner", Tags: []string{protocol.GuestTag}}}
	joined := func(id peer.ID) Member {
		return members[slices.IndexFunc(members, func(m Member) bool { return m.ID == id })]
	}
	none, _ := Parse("rules: []", nameAsID)
	for text, allowed := range map[string]bool{
		"rules: []": false, "rules: [{from: any, to: any}]": false, "rules: [{from: any, to: any}, {from: partner, to: any}]": true,
	} {
		p, err := Parse(text, nameAsID)
		if err != nil {
			t.Fatal(err)
		}
		if d, err := p.Check("partner", "web:22", nameAsID, joined); err != nil || d.Allowed != allowed {
			t.Errorf("under %s the guest is %v, %v", text, d, err)
		}
		if changes := Diff(none, p, members, members); slices.ContainsFunc(changes, func(c Change) bool { return slices.Contains(c.From, "partner") }) != allowed {
			t.Errorf("%s changes %v", text, changes)
		}
	}
}
