package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

func membersCommand() *cli.Command {
	return &cli.Command{
		Name: "members", Usage: "list the members of a managed network",
		UsageText: `sudo edgevpn members
sudo edgevpn members add laptop --tag dev`,
		Flags:  clientFlags(jsonFlag(), &cli.BoolFlag{Name: "all", Usage: "list the revoked and the replaced too"}),
		Action: viaDaemon(0, 0, listMembers),
		Subcommands: []*cli.Command{{
			Name: "add", ArgsUsage: "MEMBER", Description: memberHelp, Usage: "admit a peer ID without an invite, or set a member's tags, person or expiry",
			Flags: adminFlags(tagFlag(), &cli.BoolFlag{Name: "no-tags", Usage: "take its tags away, apart from those that the policy gives it"},
				userFlag(), untilFlag(), &cli.StringFlag{Name: "name", Usage: "confirm that `NAME` stands for it"}),
			Action: asAdmin(1, 1, pin),
		}, {
			Name: "rename", ArgsUsage: "MEMBER NEW", Description: memberHelp, Usage: "give a member another name, in DNS too",
			Flags: adminFlags(), Action: asAdmin(2, 2, rename),
		}},
	}
}

func listMembers(c *cli.Context, daemon *client.Client, _ []string) error {
	members, err := daemon.Members(c.Context)
	if err != nil {
		return err
	}
	members = slices.DeleteFunc(members, func(m types.Member) bool {
		return (m.Membership == string(trust.Revoked) || m.Membership == string(trust.Replaced)) && !c.Bool("all")
	})
	return show(c, members, func(t *table, members []types.Member) {
		hasUsers := slices.ContainsFunc(members, func(m types.Member) bool { return m.User != "" })
		row := func(user string, cells ...string) {
			if hasUsers {
				cells = slices.Insert(cells, 3, orDash(user))
			}
			t.row(cells...)
		}
		row("USER", "NAME", "ID", "ADDRESS", "TAGS", "STATE")
		for _, m := range members {
			name, state := orDash(m.Name), m.Membership
			if m.JoinedAs != "" {
				name += " (joined as " + m.JoinedAs + ")"
			}
			if m.Membership == string(trust.Admitted) {
				state = string(stateOrLease(m.State, m.Live)) + describeEnd(m.Ephemeral, m.Until)
			}
			if m.Gateway != "" {
				state += ", device"
			}
			if m.Admin {
				state += ", admin"
			}
			row(m.User, name, m.ID.String(), join(m.Addresses), orDash(strings.Join(m.Tags, ",")), state)
		}
	})
}

func pin(d *adminClient, args []string) error {
	who, err := d.member(args[0], trust.ToGrant)
	if err != nil {
		return err
	} else if _, isDevice := protocol.GatewayOf(who.ID); isDevice {
		return fmt.Errorf("%s is a WireGuard device: give it tags in the policy, under grants.gateways or tags", describeKey(who))
	} else if !protocol.HasPublicKey(who.ID) {
		return fmt.Errorf("%s is no EdgeVPN node's ID: `edgevpn status` on that node shows it", who.ID)
	}
	name := d.nameToPin(who, args[0])
	terms, err := d.pinnedTerms(who, name)
	if err != nil {
		return err
	}
	who.Name = cmp.Or(name, who.Name)
	if _, err = d.declare(func(admin roster.Admin) (*roster.Statement, error) { return admin.PinOn(who.ID, name, terms) }); err == nil {
		d.say("%s is a member; tags: %s%s", describeKey(who), orDash(strings.Join(terms.Tags, ", ")), describeTerms(terms))
		if terms.Until != 0 {
			d.reportOpenInvites(d.Roster(), who.ID)
		}
	}
	return err
}

func adminCommand() *cli.Command {
	return &cli.Command{
		Name: "admin", Usage: "appoint and dismiss a managed network's admins, and recover from a theft",
		UsageText: `sudo edgevpn admin add laptop --admin-key admin.key
sudo edgevpn admin remove --undo laptop --since 2d --admin-key admin.key
sudo edgevpn admin recover laptop --since 2d`,
		Subcommands: []*cli.Command{{
			Name: "add", ArgsUsage: "MEMBER", Description: memberHelp, Usage: "let a member invite, revoke and apply policies",
			Flags: adminFlags(), Action: asAdmin(1, 1, appoint),
		}, {
			Name: "remove", ArgsUsage: "MEMBER", Description: memberHelp, Usage: "make an admin a plain member, and close its invites",
			Flags:  adminFlags(append(theftFlags(), &cli.BoolFlag{Name: "undo", Usage: "it was stolen: revoke it, and void what the thief did"})...),
			Action: asAdmin(1, 1, dismiss),
		}, recoverCommand()},
	}
}

func appoint(d *adminClient, args []string) error {
	who, err := d.member(args[0], trust.ToGrant)
	if _, isDevice := protocol.GatewayOf(who.ID); err == nil && isDevice {
		err = fmt.Errorf("%s is a WireGuard device, which cannot be an admin: name a node", describeKey(who))
	} else if err == nil && who.Membership != trust.Admitted {
		err = fmt.Errorf("%s is no member: invite it first", describeKey(who))
	}
	if err == nil && !who.Admin {
		_, err = d.declare(func(admin roster.Admin) (*roster.Statement, error) { return admin.Appoint(who.ID) })
	}
	if err == nil {
		d.say("%s is an admin", describeKey(who))
	}
	return err
}

func dismiss(d *adminClient, args []string) error {
	who, err := d.member(args[0], trust.ToRemove)
	if err != nil {
		return err
	}
	if d.cli.Bool("undo") {
		return undo(d, who)
	} else if flag := givenTheftFlag(d.cli); flag != "" {
		return fmt.Errorf("--%s is for a theft: give --undo too", flag)
	}
	s, err := d.declare(func(admin roster.Admin) (*roster.Statement, error) { return admin.Dismiss(who.ID) })
	if err == nil {
		d.say("%s is no admin any more", describeKey(who))
		d.reportChanges(s, trust.Listing{ID: who.ID})
	}
	return err
}
