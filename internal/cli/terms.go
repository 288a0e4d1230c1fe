package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

func userFlag() cli.Flag {
	return &cli.StringFlag{Name: "user", Usage: "make it a device of the person with the address `EMAIL`, or with none, nobody's"}
}

func untilFlag() cli.Flag {
	return &cli.StringFlag{Name: "until", Usage: "end the membership at `TIME`: 12h, 30d, friday, 2027-03-05, \"2027-03-05 17:00\" or never"}
}

// readTerms returns t with what --user and --until say.
func readTerms(c *cli.Context, t roster.Terms) (_ roster.Terms, err error) {
	if word := c.String("user"); strings.EqualFold(strings.TrimSpace(word), "none") {
		t.User = ""
	} else if c.IsSet("user") {
		if t.User, err = policy.ParseUser(word); err != nil {
			return t, fmt.Errorf("--user: %w", err)
		}
	}
	if c.IsSet("until") {
		t.Until, err = parseUntil(c.String("until"), time.Now())
	} else if t.Until != 0 && t.Until <= time.Now().UnixMilli() {
		err = fmt.Errorf("that membership expired at %s: give --until with a later time, or never", localTime(time.UnixMilli(t.Until)))
	}
	return t, err
}

// parseUntil returns a time to come in Unix milliseconds, or 0 for "never". A day lasts to its end, in now's zone.
func parseUntil(text string, now time.Time) (int64, error) {
	spelled := strings.ToUpper(strings.Join(strings.Fields(text), " "))
	if spelled == "NEVER" {
		return 0, nil
	} else if lifetime, err := parseLifetime(spelled); err == nil {
		return now.Add(lifetime).UnixMilli(), nil
	}
	for ahead := range 7 {
		day := now.AddDate(0, 0, ahead)
		if name := strings.ToUpper(day.Weekday().String()); spelled == name || spelled == name[:3] {
			spelled = day.Format(time.DateOnly)
		}
	}
	at, layout := parseMoment(spelled, now.Location())
	if layout == time.DateOnly {
		at = at.AddDate(0, 0, 1)
	}
	switch {
	case layout == "":
		return 0, fmt.Errorf("--until %q is no time: give one such as 12h, 30d, friday, 2027-03-05 or \"2027-03-05 17:00\", or never", clip(text, 40))
	case !at.After(now):
		return 0, fmt.Errorf("--until %q has passed: it is now %s here", clip(text, 40), localTime(now))
	}
	return at.UnixMilli(), nil
}

// parseMoment reads a date in upper case, with or without a time and a zone. The layout is empty if it is none.
func parseMoment(spelled string, zone *time.Location) (_ time.Time, layout string) {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.ParseInLocation(layout, strings.Replace(spelled, " ", "T", 1), zone); err == nil {
			return at, layout
		}
	}
	return time.Time{}, ""
}

// describeTerms gives the person and the end of a membership, each after a semicolon.
func describeTerms(t roster.Terms) (text string) {
	if t.User != "" {
		text = "; user: " + t.User
	}
	if t.Until != 0 {
		text += "; until " + localTime(time.UnixMilli(t.Until))
	}
	return text
}

// describeEnd continues a member's state with how it ends.
func describeEnd(ephemeral bool, until time.Time) (text string) {
	if ephemeral {
		text = ", ephemeral"
	}
	if !until.IsZero() {
		text += ", until " + until.Local().Format("2006-01-02 15:04")
	}
	return text
}

// pinnedTerms returns those that `members add` gives a key under a name.
func (d *adminClient) pinnedTerms(who trust.Listing, name string) (t roster.Terms, err error) {
	if t = d.Terms(who.ID); t.HostName != "" && !strings.EqualFold(name, t.HostName) {
		return t, fmt.Errorf("an admin has named that member %s: use `edgevpn members rename`", t.HostName)
	} else if who.Membership == trust.Held {
		t.Lease = 0
	}
	if d.cli.IsSet("tag") && d.cli.Bool("no-tags") {
		return t, errors.New("give --tag or --no-tags, not both")
	} else if d.cli.IsSet("tag") || d.cli.Bool("no-tags") {
		if t.Tags, err = readTags(d.cli); err != nil {
			return t, err
		}
	}
	return readTerms(d.cli, t)
}

// note tells the operator something beside a command's output.
func (d *adminClient) note(format string, args ...any) {
	notes := newTable(d.cli.App.ErrWriter)
	notes.row(fmt.Sprintf(format, args...))
	_ = notes.flush() // there is nowhere else to say it
}

// readNewcomer sets what an invite makes of its newcomers, beside the tags that it was given.
func (d *adminClient) readNewcomer(terms *trust.InviteTerms) (err error) {
	if d.cli.IsSet("replace") {
		if terms.Member, err = d.successorTerms(d.cli.String("replace")); err != nil {
			return err
		} else if !d.cli.IsSet("tag") {
			terms.Tags = terms.Member.Tags
		}
	}
	if d.cli.Bool("ephemeral") {
		p, _ := d.Policy()
		terms.Member.Lease = min(cmp.Or(p.Settings.Lease, roster.DefaultLease), roster.DefaultLease).Milliseconds()
	}
	terms.Member, err = readTerms(d.cli, terms.Member)
	return err
}

// reportInvite follows the making of an invite on those terms.
func (d *adminClient) reportInvite(t roster.Terms) error {
	if t.Until != 0 {
		d.note("whoever joins on this invite is a member until %s", localTime(time.UnixMilli(t.Until)))
	}
	if t.Replaces == nil {
		return nil
	}
	d.note("the machine that joins on this invite becomes %s at %s, and %s is then out for good", orDash(t.HostName), cmp.Or(t.Address, "an address of its own"), predecessor(t))
	return d.withdrawRivals(t)
}
