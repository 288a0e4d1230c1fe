package cli

import (
	"cmp"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/trust"
)

func auditCommand() *cli.Command {
	return &cli.Command{
		Name: "audit", Usage: "list who invited, joined, was tagged or revoked, or changed the policy, and when",
		Description: "It checks every signature itself. TIME is the signer's word, and SEEN is when this node first saw it.",
		UsageText:   "sudo edgevpn audit --json",
		Flags:       clientFlags(jsonFlag()), Action: asAdmin(0, 0, audit),
	}
}

func (d *adminClient) events() ([]trust.Event, error) {
	journal, err := d.snapshot.OpenJournal(d.Roster())
	if err != nil {
		return nil, err
	}
	departures, damaged, err := trust.ReadDepartures(d.slot, d.Roster().Network())
	if damaged > 0 {
		_, _ = fmt.Fprintf(d.cli.App.ErrWriter, "note: %d lines of the record of ephemeral members are damaged, and left out\n", damaged)
	}
	return append([]trust.Event{}, d.Audit(journal, departures)...), err
}

func audit(d *adminClient, _ []string) error {
	events, err := d.events()
	if err != nil {
		return err
	}
	return show(d.cli, events, func(t *table, events []trust.Event) {
		t.row("TIME", "SEEN", "BY", "ACTION", "MEMBER", "DETAIL")
		for _, e := range events {
			action, seen := string(e.Action), "-"
			if e.Void {
				action += " (void)"
			}
			if !e.Seen.IsZero() {
				seen = e.Seen.Local().Format(time.DateTime)
			}
			t.row(e.Time.Local().Format(time.DateTime), seen, describeParty(e.By), action, describeParty(e.Member), orDash(e.Detail))
		}
	})
}

// describeParty adds the end of the key, since members choose their own names.
func describeParty(p trust.Party) string {
	if p.ID == "" {
		return "-"
	}
	id := p.ID.String()
	return clip(cmp.Or(p.Name, "?"), 40) + " …" + id[max(len(id)-6, 0):]
}
