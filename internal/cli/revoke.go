package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

func revokeCommand() *cli.Command {
	return &cli.Command{
		Name: "revoke", ArgsUsage: "MEMBER|user:EMAIL", Description: memberHelp,
		Usage: "remove a member, or all of a person's devices and invites, from a managed network, for good",
		UsageText: `sudo edgevpn revoke laptop
sudo edgevpn revoke user:name@example.com`,
		Flags:  adminFlags(&cli.BoolFlag{Name: "keep-invite", Usage: "leave the invite that it joined on open, as an ephemeral one is anyway"}),
		Action: asAdmin(1, 1, revoke),
	}
}

func revoke(d *adminClient, args []string) error {
	if strings.HasPrefix(strings.ToLower(strings.TrimSpace(args[0])), policy.UserPrefix) {
		return revokeUser(d, args[0])
	}
	who, err := d.member(args[0], trust.ToRemove)
	switch {
	case errors.Is(err, trust.ErrNoSuchName) && policy.IsUser(args[0]):
		return fmt.Errorf("%w, and user:EMAIL stands for all of a person's devices", err)
	case err != nil:
		return err
	case who.Membership == trust.Revoked:
		d.say("%s is revoked already", describeKey(who))
		return nil
	case who.ID == d.Self():
		return errors.New("that is this node, which could then tell nobody: revoke it from another")
	}
	s, err := d.declare(func(admin roster.Admin) (*roster.Statement, error) {
		if d.cli.Bool("keep-invite") && !who.Ephemeral {
			return admin.RevokeAlone(who.ID, who.Name)
		}
		return admin.Revoke(who.ID, who.Name)
	})
	if err == nil {
		d.say("revoked %s", describeKey(who))
		if who.Ephemeral {
			who.Invite = "" // the others on it may be hundreds
		}
		d.reportChanges(s, who)
		d.reportOpenInvites(d.Roster().With(s), who.ID)
	}
	return err
}

// isOpen reports whether an invite can still admit somebody.
func isOpen(i roster.InviteStatus) bool {
	return !i.Withdrawn && i.Taken < i.Uses && time.Now().UnixMilli() <= i.Expires
}

// revokeUser removes all of a person's devices and invites.
func revokeUser(d *adminClient, word string) error {
	user, err := policy.ParseUser(word)
	if err != nil {
		return err
	} else if d.Terms(d.Self()).User == user {
		return errors.New("this node is one of that person's devices, and could then tell nobody: run this on another")
	}
	keys := map[peer.ID]trust.Listing{}
	for _, l := range d.List() {
		keys[l.ID] = l
	}
	var all []*roster.Statement
	var signer roster.Admin
	if _, err := d.declare(func(admin roster.Admin) (_ *roster.Statement, err error) {
		signer = admin
		if all, err = admin.RevokeUser(user, func(id peer.ID) string { return keys[id].Name }); err != nil {
			return nil, err
		}
		return all[0], nil
	}); err != nil {
		return err
	}
	for _, s := range all[1:] {
		if err := d.daemon.Submit(d.cli.Context, s.Text()); err != nil {
			return fmt.Errorf("the devices are out, but not all for good, so run this again: %w", err)
		}
		d.say("revoked %s", describeKey(keys[s.Revoke.Peer]))
	}
	d.keepZones(signer)
	open := 0
	for _, i := range d.Roster().Invites() {
		if i.User == user && isOpen(i) {
			open++
		}
	}
	if len(all) == 1 && open == 0 {
		return fmt.Errorf("this node knows of no device or open invite of %s: check the address against `edgevpn members`. Any that it has not heard of are out", user)
	}
	d.say("%s is out; devices revoked: %d, open invites withdrawn: %d", user, len(all)-1, open)
	return nil
}

// reportOpenInvites names the invites on which a member's holder could join again under another key.
func (d *adminClient) reportOpenInvites(r *roster.Roster, id peer.ID) {
	for _, i := range r.Invites() {
		used := slices.ContainsFunc(i.Used, func(u roster.Use) bool { return u.Peer == id })
		if used && isOpen(i) {
			d.say("invite %s stays open, and whoever holds it can join again: `edgevpn invite withdraw %[1]s` closes it", trust.ShortID(i.ID))
		}
	}
}
