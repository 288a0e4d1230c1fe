package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/pkg/trust"
)

// confirmed passes on what a trust.Finder returned, once the admin has confirmed a name that needs it.
func (d *adminClient) confirmed(l trust.Listing, err error) (trust.Listing, error) {
	if doubt, ok := errors.AsType[*trust.UnconfirmedError](err); ok {
		return doubt.Key, d.confirmNames(doubt)
	}
	return l, err
}

// confirmNames asks the admin at a terminal whether these keys are the ones
// meant. With no terminal, the error says how to confirm each beforehand.
func (d *adminClient) confirmNames(doubts ...*trust.UnconfirmedError) error {
	var refusals []error
	for _, doubt := range doubts {
		refusals = append(refusals, doubt)
	}
	in, isFile := d.cli.App.Reader.(io.Writer)
	if len(doubts) == 0 || !isFile || !isTerminal(in) || !isTerminal(d.cli.App.ErrWriter) {
		return errors.Join(refusals...)
	}
	out, answers := d.cli.App.ErrWriter, bufio.NewScanner(d.cli.App.Reader)
	for _, doubt := range doubts {
		_, _ = fmt.Fprintf(out, "%s.\n%s\nIs that the one you mean? [y/N] ", text.Plain(doubt.Doubt()), text.Plain(describeAdmission(doubt.Key)))
		if !agrees(d.cli.Context, answers) {
			return fmt.Errorf("nothing was changed: in place of %.64q, give the peer ID of the member that you mean", doubt.Name)
		}
	}
	return nil
}

// agrees reads one answer. An interrupt is a no.
func agrees(ctx context.Context, answers *bufio.Scanner) bool {
	answer, _ := await(ctx, func() (string, error) {
		answers.Scan()
		return strings.ToLower(strings.TrimSpace(answers.Text())), nil
	})
	return answer == "y" || answer == "yes"
}

// describeAdmission gives an admin what it takes to tell whether a key is the one meant.
func describeAdmission(l trust.Listing) string {
	return fmt.Sprintf("It was admitted on %s%s. `edgevpn status` on a machine shows its peer ID.", l.Since.Local().Format("2006-01-02 15:04"), describeJoin(l))
}

func describeJoin(l trust.Listing) (how string) {
	if l.JoinedAs != "" {
		how = fmt.Sprintf(" as %.64q", l.JoinedAs)
	}
	if l.Invite != "" {
		how += " with invite " + l.Invite
	}
	return how
}

// nameToPin returns the name that `members add` signs for a key, which it found
// by word. A pin confirms its name, so that is never one that only the member gave.
func (d *adminClient) nameToPin(who trust.Listing, word string) string {
	name := strings.TrimSpace(d.cli.String("name"))
	if name == "" {
		name = d.PinnedName(who.ID)
	}
	if name == "" && strings.EqualFold(strings.TrimSpace(word), who.Name) && who.Name != who.ID.String() {
		name = who.Name
	}
	if other, err := d.finder.Find(name, trust.ToGrant); err == nil && other.ID != who.ID && other.Membership == trust.Admitted {
		d.say("note: %q stands for %s too, or instead: give one of the two another name, or revoke it", name, other.ID)
	}
	return name
}
