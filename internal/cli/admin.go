package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// adminClient carries out the commands of a managed network. They sign here, with
// keys that they read from disk, and the daemon only publishes.
type adminClient struct {
	*trust.Directory
	snapshot trust.Snapshot
	finder   *trust.Finder
	cli      *cli.Context
	daemon   *client.Client
	slot     state.Slot
	out      *table
}

func adminFlags(own ...cli.Flag) []cli.Flag {
	return clientFlags(append(own, &cli.StringFlag{
		Name: "admin-key", EnvVars: []string{"EDGEVPNADMINKEY"}, TakesFile: true, DefaultText: "in the state directory",
		Usage: "read the network's first admin key from `FILE`, if this node is no admin or that is not enough",
	})...)
}

func newAdminClient(c *cli.Context) (*adminClient, error) {
	found, err := findDaemon(c, state.RoleVPN, state.RoleNode, state.RoleClient)
	if err != nil {
		return nil, err
	}
	answer, err := found.client.Roster(c.Context)
	if err != nil {
		return nil, err
	}
	var snapshot trust.Snapshot
	if err := json.Unmarshal(answer, &snapshot); err != nil {
		return nil, fmt.Errorf("read the daemon's answer: %w", err)
	}
	directory, err := snapshot.Open()
	if err != nil {
		return nil, err
	}
	finder, err := newFinder(c.Context, found.client, directory)
	return &adminClient{directory, snapshot, finder, c, found.client, state.Slot{Folder: filepath.Dir(found.socket)}, newTable(c.App.Writer)}, err
}

// asAdmin makes the action of a command that takes between least and most operands.
func asAdmin(least, most int, action func(*adminClient, []string) error) cli.ActionFunc {
	return withOperands(least, most, func(c *cli.Context, given []string) error {
		d, err := newAdminClient(c)
		if err != nil {
			return err
		}
		return errors.Join(action(d, given), d.out.flush())
	})
}

func (d *adminClient) say(format string, args ...any) { d.out.row(fmt.Sprintf(format, args...)) }

// declare has an admin sign a statement and puts that into effect. The node's
// own key signs if it may, so that the first admin key can stay off line.
func (d *adminClient) declare(sign func(roster.Admin) (*roster.Statement, error)) (*roster.Statement, error) {
	key, err := d.slot.ReadIdentity()
	if err != nil {
		return nil, err
	}
	var s *roster.Statement
	admin, err := d.Roster().Admin(key, time.Now())
	if err == nil {
		s, err = sign(admin)
	}
	if errors.Is(err, roster.ErrNotAdmin) || errors.Is(err, roster.ErrNotRoot) {
		if admin, err = d.firstAdmin(err); err == nil {
			s, err = sign(admin)
		}
	}
	if err != nil {
		return nil, err
	}
	if err = d.daemon.Submit(d.cli.Context, s.Text()); err == nil {
		d.noteRetiredRoot(s)
		d.keepZones(admin)
		d.vouchForGuests(admin)
	}
	return s, err
}

// firstAdmin returns the first admin key's hand, or else why it was needed.
func (d *adminClient) firstAdmin(why error) (roster.Admin, error) {
	given := d.cli.String("admin-key")
	key, r, err := trust.ReadAdminKey(cmp.Or(given, trust.AdminKeyPath(d.slot)), d.Roster())
	switch {
	case err != nil:
		return roster.Admin{}, err
	case key != nil && r.Root() != d.Roster().Root():
		return roster.Admin{}, errors.New("this node has not heard yet that the first admin key was replaced: let it reach a member that has")
	case key != nil:
		return d.Roster().Admin(key, time.Now())
	case given != "":
		return roster.Admin{}, fmt.Errorf("--admin-key %q is no file: name the one that `edgevpn network create` made", clip(given, 64))
	case errors.Is(why, roster.ErrNotAdmin):
		return roster.Admin{}, fmt.Errorf("%w: run this on an admin's node, or give the first admin key with --admin-key", why)
	}
	return roster.Admin{}, fmt.Errorf("%w: give it with --admin-key", why)
}

// token returns the network's token, with the recovery key if the network has gained one.
func (d *adminClient) token() (token.Network, error) {
	network, err := trust.ReadToken(d.slot)
	if s := d.Roster().Rotation(); err == nil && s != nil && s.Time > network.Rotated {
		return network, errors.New("this node has yet to get the network's new token: let it reach a member that has it, or run `edgevpn network rotate`")
	}
	network.Login = d.signIns()
	if key := d.Roster().Recovery(); key != network.Recovery() {
		network.GainedRecovery = key.String()
	}
	return network, err
}

// reportChanges says whom a statement removes, beside its subject.
func (d *adminClient) reportChanges(s *roster.Statement, subject trust.Listing) {
	after := d.Roster().With(s)
	for _, l := range d.List() {
		_, stays := after.Member(l.ID)
		switch {
		case l.ID == subject.ID:
		case l.Membership == trust.Admitted && !stays:
			d.say("%s is no longer a member: `edgevpn members add %s` brings it back", describeKey(l), l.ID)
		case l.Membership == trust.Held && l.Invite == subject.Invite:
			d.say("%s, which was held, stays out: `edgevpn members add %s` admits it", describeKey(l), l.ID)
		case l.Membership == trust.Admitted && l.Invite != "" && l.Invite == subject.Invite:
			d.say("%s joined on the same invite, and stays", describeKey(l))
		}
	}
	if after.Behind("") {
		d.say("members accept no traffic until an admin runs `edgevpn policy apply`")
	}
}

func describeKey(l trust.Listing) string {
	if l.Name == "" {
		return l.ID.String()
	}
	return fmt.Sprintf("%s (%s)", l.Name, l.ID)
}
