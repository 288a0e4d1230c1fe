package policy

import (
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

const team = `
groups:
  Eng: [Ana@Example.com, "user:cy@example.com", tag:contractor]
rules:
  - {from: any, to: self, ports: 22}
  - {from: group:eng, to: db, ports: 5432}
  - {from: user:BO@example.com, to: db, ports: 443, expires: 2030-03-05}
tests:
  - {from: group:eng, allow: [db:5432], deny: [db:443]}
  - {from: phone, allow: [self:22], deny: ["user:bo@example.com:22"]}
`

func TestRulesNamePeopleGroupsAndSelf(t *testing.T) {
	p, err := Parse(team, byName)
	if err != nil {
		t.Fatal(err)
	} else if err := p.RunTests(joined); err != nil || len(p.Tests) != 8 {
		t.Errorf("%d tests: %v", len(p.Tests), err)
	}
	for question, want := range map[string]int{
		"phone tablet:22": 1, "phone desktop:22": 0, "db visitor:22": 0, "phone db:22": 0, "db self:22": 0,
		"tablet db:5432": 2, "visitor db:5432": 2, "desktop db:5432": 0, "desktop db:443": 3, "bo@example.com db:443": 3,
	} {
		from, to, _ := strings.Cut(question, " ")
		if got, err := p.Check(from, to, byName, joined); err != nil || got.Rule != want {
			t.Errorf("%s is %v, %v", question, got, err)
		}
	}
	own, _ := ParseInbound("22@self")
	if !own.Reaches(joined("phone"), joined("tablet")) || own.Reaches(joined("desktop"), joined("tablet")) || own.Networks != nil {
		t.Errorf("22@self is %+v", own)
	}
}

func TestTheLastRuleToExpireOpensNothing(t *testing.T) {
	end := time.Date(2030, 3, 5, 16, 0, 0, 0, time.UTC)
	for _, spelled := range []string{"2030-03-05T16:00:00Z", "2030-03-05 17:00 +01:00", "'2030-03-05 16:00 utc'", "2030-03-05t11:00-0500"} {
		p, err := Parse("rules:\n- from: a\n  to: b\n  expires: "+spelled, byName)
		if err != nil {
			t.Fatal(err)
		}
		for at, want := range map[time.Time]bool{end.Add(-time.Millisecond): true, end: false} {
			if got, _ := p.At(at).Check("a", "b:22", byName, joined); got.Allowed != want {
				t.Errorf("with %s, at %v it is %v", spelled, at, got)
			}
		}
	}
	if at, _ := parseExpiry("2030-03-05"); !at.Equal(end.Add(8 * time.Hour)) {
		t.Errorf("a day ends at %v", at)
	}
}

func TestMistakesAboutPeopleAndTimesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"rules: [{from: self, to: a}]":                           "goes only in `to`",
		"rules: [{from: group:eng, to: a}]":                      "is no group",
		"rules: [{from: user:ana, to: a}]":                       "is no email address",
		"rules: [{from: 'user:*@example.com', to: a}]":           "is no email address",
		"rules: [{from: a, to: b, expires: friday}]":             "no time that every member reads alike",
		"rules: [{from: a, to: b, expires: 2030-03-05 17:00}]":   "no time that every member reads alike",
		"rules: [{from: a, to: b, expires: }]":                   "has no value",
		"groups: {a: [group:b], b: [x@example.com]}":             "cannot hold a group",
		"groups: {a: [x@example.com], 'group:A': [y@example.c]}": "given twice",
		"tags: {a: [x@example.com]}":                             "not one member",
		"tests: [{from: a, allow: ['user:x@example.com']}]":      "names no port",
	} {
		if _, err := Parse(text, byName); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v", text, err)
		}
	}
}

func TestAPolicySaysWhichReleaseCanReadIt(t *testing.T) {
	names := map[string]peer.ID{"self": "1", "a@b": "2"}
	for text, want := range map[string]int{
		"rules: [{from: any, to: any}]": 0, "tags: {self: []}\nrules: [{from: self, to: self}]": 0,
		"rules: [{from: any, to: self}]": protocol.FormatTeams, "rules: [{from: a@b, to: any}]": protocol.FormatTeams,
		"rules: [{from: any, to: any, expires: 2030-01-01}]": protocol.FormatTeams, "groups: {}": protocol.FormatTeams,
		"tests: [{from: any, allow: ['self:22']}]": protocol.FormatTeams,
	} {
		if p, err := ParseApplied(text, nil); err != nil || p.Needs != want {
			t.Errorf("%s gives %+v, %v", text, p, err)
		}
	}
	// The first release has applied this for members of those names.
	if p, err := ParseApplied("rules: [{from: a@b, to: Self}]", names); err != nil || p.Needs != 0 || p.Rules[0].Self || p.Rules[0].To.IDs[0] != "1" {
		t.Errorf("%+v, %v", p, err)
	}
}

func TestAnHeirHasWhatTheFileGivesItsPredecessor(t *testing.T) {
	p, err := Parse("tags: {db: [old]}\nrules: [{from: old, to: any}]\ngrants: {addresses: {10.1.0.5: old}, zones: {corp.example: old}}", byName)
	if err != nil {
		t.Fatal(err)
	}
	granted, other := LedgerKey{protocol.MachinesBucket, "10.1.0.5"}, LedgerKey{protocol.MachinesBucket, "10.1.0.2"}
	next := p.Assigned(map[peer.ID]peer.ID{"old": "new"}, map[LedgerKey]peer.ID{other: "new"})
	heir := next.Tagged(Member{ID: "new", Replaces: []peer.ID{"old"}})
	if len(heir.Tags) != 1 || !next.Rules[0].From.Has(heir) || !next.Grants.MayOwnZone(heir, "corp.example") || next.Names["old"] != "new" ||
		next.Grants.Owners[granted] != "new" || next.Grants.Owners[other] != "" || p.Grants.Owners[granted] != "old" {
		t.Errorf("%+v under %+v", heir, next)
	}
}

func TestAnAddressHasOneSpelling(t *testing.T) {
	for word, want := range map[string]string{
		"  User:Ana@Example.COM  ": "ana@example.com", "<mailto:ana+ci@example.com>": "ana+ci@example.com", "JÖRG@example.com": "jörg@example.com",
		"\u212aim@example.com": "\u212aim@example.com", "ana": "", "a@b@c": "", "ana@example.com\x1b[2J": "", "a\u200bna@example.com": "",
	} {
		if got, _ := ParseUser(word); got != want {
			t.Errorf("%q is read as %q", word, got)
		}
	}
}

func FuzzUserAndExpiry(f *testing.F) {
	f.Add("user:Ana@example.com")
	f.Add("2030-03-05 17:00 +01:00")
	f.Fuzz(func(t *testing.T, word string) {
		if user, err := ParseUser(word); err == nil {
			if again, _ := ParseUser(UserPrefix + user); again != user {
				t.Errorf("%q is read as %q, and that as %q", word, user, again)
			}
		}
		if at, err := parseExpiry(word); err == nil && at.IsZero() {
			t.Errorf("%q is read as no expiry", word)
		}
	})
}
