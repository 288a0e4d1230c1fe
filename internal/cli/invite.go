package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

func tagFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "tag", Usage: "give it `TAG`, which the policy's rules can name"}
}

func inviteCommand() *cli.Command {
	return &cli.Command{
		Name: "invite", Usage: "print an invite, which a new member of a managed network uses as its token",
		UsageText: `sudo edgevpn invite --tag dev --expires 12h
sudo edgevpn --token-file invite            # on the newcomer, from a file`,
		Flags: adminFlags(append(guestFlags(), tagFlag(),
			&cli.StringFlag{Name: "expires", Value: "1d", Usage: "let the invite expire after `TIME`, such as 30m, 12h or 7d"},
			&cli.IntFlag{Name: "uses", Value: 1, Usage: "let `N` members join with it"},
			userFlag(), untilFlag(),
			&cli.BoolFlag{Name: "ephemeral", Usage: "let its members vanish, with their names and addresses, within five minutes of going off line"},
			&cli.StringFlag{Name: "replace", Usage: "let the newcomer take over the name, address, tags and zones of `MEMBER`"},
		)...),
		Action: asAdmin(0, 0, invite),
		Subcommands: []*cli.Command{
			{Name: "list", Usage: "list the invites and their uses", Flags: clientFlags(jsonFlag()), Action: asAdmin(0, 0, listInvites)},
			{Name: "withdraw", ArgsUsage: "ID|INVITE", Usage: "admit nobody else on an invite", Flags: adminFlags(), Action: asAdmin(1, 1, withdraw)},
		},
	}
}

func readTags(c *cli.Context) (tags []string, err error) {
	for _, word := range c.StringSlice("tag") {
		tag, err := policy.ParseTag(word)
		if err != nil {
			return nil, fmt.Errorf("--tag: %w", err)
		}
		tags = append(tags, tag)
	}
	return tags, nil
}

// parseLifetime reads a Go duration, or a number of days.
func parseLifetime(text string) (time.Duration, error) {
	if d := policy.ParseDuration(text); d > 0 {
		return d, nil
	}
	return 0, fmt.Errorf("--expires %q is not valid: give a time with its unit, such as 30m, 12h or 7d", clip(text, 24))
}

func invite(d *adminClient, _ []string) (err error) {
	terms := trust.InviteTerms{Uses: d.cli.Int("uses")}
	if terms.Tags, err = readTags(d.cli); err != nil {
		return err
	}
	if err := d.readNewcomer(&terms); err != nil {
		return err
	}
	lifetime, err := parseLifetime(d.cli.String("expires"))
	if err != nil {
		return err
	}
	network, err := d.token()
	if err != nil {
		return err
	}
	if terms.Peers, err = d.daemon.InviteAddrs(d.cli.Context); err != nil {
		return err
	}
	if err := d.inviteAsGuest(&terms); err != nil {
		return err
	}
	terms.Expires = time.Now().Add(lifetime)
	if _, err := d.declare(func(admin roster.Admin) (s *roster.Statement, err error) {
		network, s, err = trust.NewInvite(admin, network, terms)
		return s, err
	}); err != nil {
		return err
	}
	d.say("%s", network.Base64())
	return d.reportInvite(terms.Member)
}

// inviteRow is a line of `invite list`.
type inviteRow struct {
	ID        string    `json:"id"`
	State     string    `json:"state"`
	Tags      []string  `json:"tags"`
	Expires   time.Time `json:"expires"`
	Uses      int       `json:"uses"`
	UsedBy    []string  `json:"used_by"` // less the ephemeral members that have vanished
	Taken     int       `json:"taken"`
	User      string    `json:"user,omitempty"`
	Ephemeral bool      `json:"ephemeral,omitempty"`
}

func listInvites(d *adminClient, _ []string) error {
	rows := []inviteRow{}
	for _, i := range d.Roster().Invites() {
		row := inviteRow{trust.ShortID(i.ID), "open", append([]string{}, i.Tags...), time.UnixMilli(i.Expires).UTC(), i.Uses, []string{}, i.Taken, i.User, i.Ephemeral()}
		switch {
		case i.Contested != nil:
			row.State = "contested"
		case i.Withdrawn:
			row.State = "withdrawn"
		case i.Taken >= i.Uses:
			row.State = "used up"
		case time.Now().After(row.Expires):
			row.State = "expired"
		}
		for _, use := range i.Used {
			row.UsedBy = append(row.UsedBy, cmp.Or(trust.ShownName(use.Name), use.Peer.String()))
		}
		rows = append(rows, row)
	}
	return show(d.cli, rows, func(t *table, rows []inviteRow) {
		t.row("ID", "STATE", "TAGS", "EXPIRES", "USES", "USED BY")
		for _, r := range rows {
			if r.User != "" {
				r.Tags = append(r.Tags, policy.UserPrefix+r.User)
			}
			t.row(r.ID, r.State+describeEnd(r.Ephemeral, time.Time{}), orDash(strings.Join(r.Tags, ",")), r.Expires.Local().Format(time.DateTime),
				fmt.Sprintf("%d of %d", max(len(r.UsedBy), r.Taken), r.Uses), orDash(clip(strings.Join(r.UsedBy, ", "), 60)))
		}
	})
}

func withdraw(d *adminClient, args []string) error {
	var id roster.ID
	invites := d.Roster().Invites()
	if whole, err := token.Parse([]byte(args[0])); err == nil && whole.Invite != nil && whole.ID() == d.Roster().Network().ID {
		id = roster.IDOf([]byte(whole.Invite.Terms))
	} else if i := slices.IndexFunc(invites, func(i roster.InviteStatus) bool { return strings.EqualFold(trust.ShortID(i.ID), args[0]) }); i >= 0 {
		id = invites[i].ID
	} else {
		return fmt.Errorf("%q is no invite of this network: `edgevpn invite list` shows their IDs", clip(args[0], 12))
	}
	s, err := d.declare(func(admin roster.Admin) (*roster.Statement, error) { return admin.Withdraw(id) })
	if err == nil {
		d.say("withdrew invite %s", trust.ShortID(id))
		d.reportChanges(s, trust.Listing{Invite: trust.ShortID(id)})
	}
	return err
}
