package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/internal/wake"
)

const (
	// helpPatience is how long a node that only a person can help is given to hear that one has.
	helpPatience = 10 * time.Second
	// quietWait is how long a person waits before being told for what.
	quietWait = 2 * time.Second
)

// startError is why a node has ended while `edgevpn up` waited for it.
type startError struct{ error }

func (e startError) Unwrap() error { return e.error }

var errUnnamed = errors.New("the node has no name in DNS yet")

// awaitUp waits until the node works or has a reason not to, and says which. An uninvited node has
// no way to ask for admission. complaint returns what the daemon has ended with, if it has.
func awaitUp(c *cli.Context, daemon *client.Client, uninvited bool, complaint func() error) error {
	told := ""
	for start := time.Now(); ; {
		status, obstacle := examine(c.Context, daemon, complaint)
		if _, ended := errors.AsType[startError](obstacle); ended {
			return obstacle
		}
		patience := c.Duration("wait")
		if errors.Is(obstacle, errUnnamed) || needsAPerson(status, uninvited) {
			patience = min(patience, helpPatience)
		}
		late := time.Since(start) > patience
		if obstacle == nil || late && errors.Is(obstacle, errUnnamed) {
			return announceUp(c, status)
		}
		if time.Since(start) > quietWait && told != obstacle.Error() && isTerminal(c.App.ErrWriter) {
			told = obstacle.Error()
			_, _ = fmt.Fprintln(c.App.ErrWriter, "Waiting:", text.Plain(told))
		}
		if late || !wake.Sleep(c.Context, statePoll) {
			return fmt.Errorf("the node does not work yet, and keeps trying until `%s`: %w", commandFor(c, "down"), obstacle)
		}
	}
}

// examine returns the node's status, and the first thing that keeps it from working.
func examine(ctx context.Context, daemon *client.Client, complaint func() error) (status types.Status, obstacle error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	switch settings, err := daemon.Settings(ctx); {
	case err != nil:
		if cause := complaint(); cause != nil {
			return status, startError{cause}
		}
		return status, err
	case settings.State == types.NodeDown:
		return status, startError{fmt.Errorf("the node is down again: %s", cmp.Or(settings.Failure, "somebody has run `edgevpn down`"))}
	case settings.State != types.NodeUp:
		return status, fmt.Errorf("the node is %s", settings.State)
	}
	unready := daemon.Ready(ctx)
	status, err := daemon.Status(ctx)
	if err = cmp.Or(err, unready); err != nil {
		return status, withAddressFault(err, status)
	}
	for _, w := range status.Warnings {
		if w.Code == "exit-unavailable" {
			return status, errors.New(w.Message)
		}
	}
	if status.Self.DNSName == "" && len(status.Self.Addresses) > 0 {
		return status, errUnnamed
	}
	return status, nil
}

// withAddressFault adds why a node has no address, which its probe does not tell.
func withAddressFault(unready error, status types.Status) error {
	for _, w := range status.Warnings {
		if strings.HasPrefix(w.Code, "address-") || strings.HasPrefix(w.Code, "subnet-") {
			return fmt.Errorf("%w; %s", unready, w.Message)
		}
	}
	return unready
}

func needsAPerson(status types.Status, uninvited bool) bool {
	final := []string{"revoked", "replaced", "membership-expired", "admission-void", "release-outdated", "policy-unreadable", "subnet-overlap", "subnet-full"}
	for _, w := range status.Warnings {
		if slices.Contains(final, w.Code) || strings.HasPrefix(w.Code, "invite-") || uninvited && w.Code == "not-a-member" {
			return true
		}
	}
	return false
}

func announceUp(c *cli.Context, status types.Status) error {
	t, self := newTable(c.App.Writer), status.Self
	headline := self.Name + " is up"
	if len(self.Addresses) > 0 {
		headline += ", at " + self.Addresses[0].String()
	}
	if self.DNSName != "" {
		headline += " and as " + strings.TrimSuffix(self.DNSName, ".")
	}
	t.row(headline + ". Try next:")
	t.row("  "+commandFor(c, "status"), "lists the other members")
	t.row("  "+commandFor(c, "ping")+" NAME", "reaches one of them")
	t.row("  "+commandFor(c, "set"), "shows what you can change")
	if isTerminal(c.App.Writer) { // most pass within moments, and a script can ask `status`
		for _, w := range status.Warnings {
			t.row("warning (" + w.Code + "): " + w.Message)
		}
	}
	return t.flush()
}
