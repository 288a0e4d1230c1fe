package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aymanbagabas/go-udiff"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// policyVersion is a line of `policy history`.
type policyVersion struct {
	Version uint64      `json:"version"`
	Time    time.Time   `json:"time"`
	By      trust.Party `json:"by"`
	State   string      `json:"state"` // in force, replaced or void
	// Kept says whether this node has its text.
	Kept bool `json:"kept"`

	statement *roster.Statement
}

// versions lists the policies that were ever applied, oldest first.
func (d *adminClient) versions() ([]policyVersion, error) {
	journal, err := d.snapshot.OpenJournal(d.Roster())
	if err != nil {
		return nil, err
	}
	texts, all := slices.Concat(d.Roster().Statements(), journal.Former()), []policyVersion{}
	for _, e := range d.Audit(journal, nil) {
		if e.Action != trust.ActionPolicy {
			continue
		}
		v := policyVersion{Version: e.Version, Time: e.Time, By: e.By, State: "replaced"}
		if i := slices.IndexFunc(texts, func(s *roster.Statement) bool { return s.ID() == e.Statement }); i >= 0 {
			v.Kept, v.statement = true, texts[i]
		}
		if e.Void {
			v.State = "void"
		} else if v.Kept && v.statement == d.Roster().Policy() {
			v.State = "in force"
		}
		all = append(all, v)
	}
	return all, nil
}

func showHistory(d *adminClient, _ []string) error {
	versions, err := d.versions()
	if err != nil {
		return err
	}
	return show(d.cli, versions, func(t *table, versions []policyVersion) {
		t.row("VERSION", "TIME", "BY", "STATE")
		for _, v := range versions {
			if !v.Kept {
				v.State += "; this node lacks its text"
			}
			t.row(fmt.Sprint(v.Version), v.Time.Local().Format(time.DateTime), describeParty(v.By), v.State)
		}
	})
}

// findVersion returns the policy of that number, or for "" the one before the one in force.
func (d *adminClient) findVersion(word string) (*roster.Statement, error) {
	number, err := strconv.ParseUint(strings.TrimSpace(word), 10, 64)
	if word != "" && err != nil {
		return nil, fmt.Errorf("%q is no version: `edgevpn policy history` lists them", clip(word, 24))
	}
	versions, err := d.versions()
	if err != nil {
		return nil, err
	}
	versions = slices.DeleteFunc(versions, func(v policyVersion) bool { return v.State == "void" })
	for _, v := range versions {
		if word == "" && v.Version < d.Roster().Serial() {
			number = max(number, v.Version)
		}
	}
	// Of two that were applied at once, the later was in force.
	for _, v := range slices.Backward(versions) {
		if v.Version == number && v.Kept {
			return v.statement, nil
		} else if v.Version == number {
			return nil, fmt.Errorf("this node lacks the text of version %d: run `edgevpn policy show --version %[1]d` on a member that was on line then", number)
		}
	}
	return nil, errors.New("there is no such version that counts: `edgevpn policy history` lists them")
}

func rollBack(d *adminClient, args []string) error {
	earlier, err := d.findVersion(strings.Join(args, ""))
	if err != nil {
		return err
	}
	p, err := earlier.Parsed()
	if err != nil {
		return fmt.Errorf("this release cannot read version %d: %w", earlier.Policy.Serial, err)
	}
	// Its names stand for the keys that they stood for then.
	s, err := d.apply(earlier.Policy.Text, p)
	if err != nil {
		return err
	}
	d.say("applied version %d again, as version %d", earlier.Policy.Serial, s.Policy.Serial)
	describeAccess(d.out, d.accessChanges(p))
	return nil
}

// accessChange is a line of `policy diff`.
type accessChange struct {
	From   []string `json:"from"`
	To     []string `json:"to"`
	Gained []string `json:"gained"`
	Lost   []string `json:"lost"`
}

// accessChanges compares p with the policy in force.
func (d *adminClient) accessChanges(p *policy.Policy) []accessChange {
	before := &policy.Policy{Rules: []policy.Rule{{}}} // members accept nothing while they lack the policy
	if s := d.Roster().Policy(); s == nil && !d.Roster().Behind(d.Self()) {
		before = new(policy.Policy)
	} else if inForce, err := d.Policy(); err == nil && !d.Roster().Behind(d.Self()) {
		before = inForce
	}
	names := map[peer.ID]string{}
	for _, l := range d.ListWithDevices() {
		names[l.ID] = l.Name
	}
	name := func(ids []peer.ID) (words []string) {
		for _, id := range ids {
			if words = append(words, names[id]); names[id] == "" {
				words[len(words)-1] = id.String()
			}
		}
		return words
	}
	changes, members := []accessChange{}, d.export().subjects()
	for _, c := range policy.Diff(before, p.At(time.Now()), members, d.signedInUnder(p, members)) {
		to := name(c.To)
		if c.Routed != "" {
			to = []string{c.Routed}
		}
		changes = append(changes, accessChange{name(c.From), to, append([]string{}, c.Gained...), append([]string{}, c.Lost...)})
	}
	return changes
}

// signedInUnder returns the members as p would judge their sign-ins. One that it would put out has no ID.
func (d *adminClient) signedInUnder(p *policy.Policy, members []policy.Member) []policy.Member {
	later := slices.Clone(members)
	for i, m := range members {
		login := d.Roster().LoginOf(m.ID)
		if login == nil {
			continue
		}
		if t, err := d.Roster().JudgeBy(p.Login, login); err != nil || t.Until <= time.Now().UnixMilli() {
			later[i] = policy.Member{}
		} else {
			later[i].Tags, later[i].User = t.Tags, t.User
		}
	}
	return later
}

// noteSignOuts names the members whose sign-ins p does not accept.
func (d *adminClient) noteSignOuts(p *policy.Policy, outcome string) {
	members := d.export().subjects()
	for i, later := range d.signedInUnder(p, members) {
		if later.ID == "" {
			d.note("note: %s %s, whose sign-in the file's `login` does not accept", outcome, d.describe(members[i].ID))
		}
	}
}

func describeAccess(t *table, changes []accessChange) {
	if len(changes) == 0 {
		t.row("no member gains or loses any access")
		return
	}
	few := func(names []string) string { return text.FirstFew(names, 6) }
	t.row("ACCESS", "FROM", "TO", "WHAT")
	for _, c := range changes {
		if len(c.Gained) > 0 {
			t.row("gained", few(c.From), few(c.To), strings.Join(c.Gained, ", "))
		}
		if len(c.Lost) > 0 {
			t.row("lost", few(c.From), few(c.To), strings.Join(c.Lost, ", "))
		}
	}
}

func diffPolicy(d *adminClient, args []string) error {
	text, p, err := readPolicy(d.cli, args[0], d.notingResolver())
	if err != nil {
		return err
	}
	inForce := ""
	if s := d.Roster().Policy(); s != nil {
		inForce = s.Policy.Text
	}
	if lines := udiff.Unified(fmt.Sprint("version ", d.Roster().Serial()), args[0], inForce, text); lines != "" && !d.cli.Bool("json") {
		if err := printValue(d.cli.App.Writer, lines); err != nil {
			return err
		}
	}
	return show(d.cli, d.accessChanges(p), describeAccess)
}
