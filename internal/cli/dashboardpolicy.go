package cli

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/aymanbagabas/go-udiff"

	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// pagePolicy is the policy in force.
type pagePolicy struct {
	// ID tells it from any other. Its version does not, since two admins can apply the same number at once.
	ID      roster.ID `json:"id"`
	Version uint64    `json:"version"`
	Text    string    `json:"text"`
	By      string    `json:"by,omitempty"`
	Time    time.Time `json:"time,omitzero"`
	Warning string    `json:"warning,omitempty"`
}

func (d *adminClient) pagePolicy() pagePolicy {
	p := pagePolicy{Text: noPolicyText + "\n"}
	if s := d.Roster().Policy(); s != nil {
		author, _ := d.finder.Find(s.Policy.Author.String(), trust.ToInspect) // a peer ID need not be known
		p = pagePolicy{ID: s.ID(), Version: s.Policy.Serial, Text: s.Policy.Text, By: author.Name, Time: time.UnixMilli(s.Time)}
	}
	if d.Roster().Behind(d.Self()) {
		p.Warning = errNoPolicy.Error()
	}
	return p
}

func (a pageActions) policy(ctx context.Context, _ struct{}) (pagePolicy, error) {
	d, _, err := a.admin(ctx)
	if err != nil {
		return pagePolicy{}, err
	}
	return d.pagePolicy(), nil
}

// policyEdit is a policy as it stands in the page's editor.
type policyEdit struct {
	Text string    `json:"text"`
	Base roster.ID `json:"base"` // the policy that the edit started from
	// Reviewed, to apply it, is the Fingerprint of the review that the admin has seen.
	Reviewed roster.ID `json:"reviewed"`
}

// policyMistake is why a policy cannot be applied.
type policyMistake struct {
	Line    int    `json:"line,omitempty"`
	Message string `json:"message"`
}

// policyReview is the mistakes of an edit, or else what applying it would do.
type policyReview struct {
	Mistakes []policyMistake `json:"mistakes,omitempty"`

	Summary     string         `json:"summary,omitempty"`
	Diff        string         `json:"diff,omitempty"`
	Changes     []accessChange `json:"changes,omitempty"`
	Notes       []string       `json:"notes,omitempty"`
	Doubts      []string       `json:"doubts,omitempty"` // names that applying it would confirm
	Fingerprint roster.ID      `json:"fingerprint"`
}

// readEdit makes the checks of `policy apply`, once it is sure that no other edit would be overwritten.
func (d *adminClient) readEdit(edit policyEdit) (policyDraft, error) {
	if now := d.pagePolicy(); now.ID != edit.Base {
		return policyDraft{}, fmt.Errorf("the policy has changed since this edit began, so nothing was applied: version %d is in force now", now.Version)
	}
	d.cli.App.Reader = strings.NewReader(edit.Text)
	return d.readDraft("-")
}

// fingerprint covers what an admin agrees to: the text, the keys that its names stand for, and the access that changes.
func (p policyDraft) fingerprint(base roster.ID, changes []accessChange) roster.ID {
	return sha256.Sum256(fmt.Appendf(nil, "%s %q %q %q", base, p.text, p.Names, changes)) // fmt sorts a map
}

func (a pageActions) reviewPolicy(ctx context.Context, edit policyEdit) (policyReview, error) {
	d, printed, err := a.admin(ctx)
	if err != nil {
		return policyReview{}, err
	}
	draft, err := d.readEdit(edit)
	if err != nil {
		return policyReview{Mistakes: mistakesIn(err)}, nil
	} else if err := d.noteEffects(draft.Policy, "this would put out", "this would remove"); err != nil {
		return policyReview{}, err
	}
	changes := d.accessChanges(draft.Policy)
	review := policyReview{
		Summary: summarise(draft.Policy), Diff: udiff.Unified("in force", "edited", d.pagePolicy().Text, draft.text),
		Changes: changes, Notes: printed.outcome().Lines, Fingerprint: draft.fingerprint(edit.Base, changes),
	}
	for _, doubt := range draft.doubts {
		review.Doubts = append(review.Doubts, doubt.Doubt()+". "+describeAdmission(doubt.Key))
	}
	return review, nil
}

// mistakesIn takes an error apart by the lines that it names.
func mistakesIn(err error) (mistakes []policyMistake) {
	type joined interface {
		error
		Unwrap() []error
	}
	if several, ok := errors.AsType[joined](err); ok {
		for _, one := range several.Unwrap() {
			mistakes = append(mistakes, mistakesIn(one)...)
		}
		return mistakes
	} else if at, ok := errors.AsType[*policy.Error](err); ok {
		return []policyMistake{{at.Line, at.Err.Error()}}
	}
	return []policyMistake{{Message: strings.TrimPrefix(err.Error(), "-: ")}}
}

func (a pageActions) applyPolicy(ctx context.Context, edit policyEdit) (outcome, error) {
	d, printed, err := a.admin(ctx)
	if err != nil {
		return outcome{}, err
	}
	draft, err := d.readEdit(edit)
	if err != nil {
		return outcome{}, err
	} else if draft.fingerprint(edit.Base, d.accessChanges(draft.Policy)) != edit.Reviewed {
		return outcome{}, errors.New("the text or the members have changed since the review, so nothing was applied: read the review again")
	}
	err = errors.Join(d.applyDraft(draft), d.out.flush())
	return printed.outcome(), err
}
