package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/zones"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

func zoneHandoverCommand() *cli.Command {
	return &cli.Command{
		Name: "handover", ArgsUsage: "ZONE MEMBER", Usage: "give a zone to another member, as its owner or as an admin, and start to replace its keys",
		Flags: adminFlags(jsonFlag(),
			&cli.StringFlag{Name: "recovery-file", TakesFile: true, Usage: "open the signing key with the recovery secret in `FILE` (- for standard input), if no member has it"},
			&cli.BoolFlag{Name: "new-key", Usage: "go ahead although the signing key is lost; validators reject the zone until its parent has the new DS record"}),
		Action: viaDaemon(2, 2, handOverZone),
	}
}

func zoneAcceptCommand() *cli.Command {
	return &cli.Command{
		Name: "accept", ArgsUsage: "ZONE", Usage: "become the owner of a zone that its owner has offered to this node", Flags: clientFlags(jsonFlag()),
		Action: viaDaemon(1, 1, func(c *cli.Context, daemon *client.Client, args []string) error {
			info, err := daemon.AcceptZone(c.Context, args[0])
			return showZone(c, daemon, info, err)
		}),
	}
}

func zoneRolloverCommand() *cli.Command {
	return &cli.Command{Name: "rollover", Usage: "replace a zone's signing key while it goes on validating", Subcommands: []*cli.Command{{
		Name: "start", ArgsUsage: "ZONE", Usage: "add a new key beside the old, and print its DS record", Flags: clientFlags(jsonFlag()),
		Action: viaDaemon(1, 1, func(c *cli.Context, daemon *client.Client, args []string) error {
			info, err := daemon.StartZoneRollover(c.Context, args[0])
			return showZone(c, daemon, info, err)
		}),
	}, {
		Name: "finish", ArgsUsage: "ZONE", Usage: "destroy the old key, once the parent has had the new DS record for the old one's TTL",
		Flags: clientFlags(jsonFlag(), &cli.BoolFlag{Name: "force", Usage: "do not wait for caches to drop what only the old key has signed"}),
		Action: viaDaemon(1, 1, func(c *cli.Context, daemon *client.Client, args []string) error {
			info, err := daemon.FinishZoneRollover(c.Context, args[0], c.Bool("force"))
			return showZone(c, daemon, info, err)
		}),
	}}}
}

// adminClientIfManaged returns nil in an open network.
func adminClientIfManaged(c *cli.Context) (*adminClient, error) {
	d, err := newAdminClient(c)
	if hasStatus(err, http.StatusConflict) {
		return nil, nil
	}
	return d, err
}

func hasStatus(err error, status int) bool {
	refusal, ok := errors.AsType[*client.Error](err)
	return ok && refusal.Status == status
}

func handOverZone(c *cli.Context, daemon *client.Client, args []string) error {
	before, err := daemon.Zone(c.Context, args[0])
	if err != nil {
		return err
	}
	d, err := adminClientIfManaged(c)
	if err != nil {
		return err
	}
	if d == nil || before.Owner == types.PeerID(d.Self()) && !before.Frozen && d.Roster().Appointment(d.Self()) == nil && !c.IsSet("admin-key") {
		info, err := daemon.OfferZone(c.Context, before.Name, args[1])
		return showZone(c, daemon, info, err)
	}
	wanted := types.ZoneHandover{Member: args[1], NewKey: c.Bool("new-key")}
	if wanted.Reserve, err = d.openReserve(before.Name); err != nil {
		return err
	}
	if err := d.endorse(func() (roster.ID, error) { return daemon.PrepareZoneHandover(c.Context, before.Name, wanted) }); err != nil {
		return err
	}
	info, err := awaitTakeover(c.Context, daemon, before.Name)
	if err := showZone(c, daemon, info, err); err != nil || c.Bool("json") || info.DS == before.DS || info.Rollover != nil {
		return err
	}
	_, err = fmt.Fprintln(c.App.Writer, "The zone has another key now: give its parent the DS record above at once.")
	return err
}

// awaitTakeover gives a new owner that is on line a moment, so that the command can show the new DS record.
func awaitTakeover(ctx context.Context, daemon *client.Client, zone string) (types.Zone, error) {
	const patience, pause = 10 * time.Second, 50 * time.Millisecond
	for deadline := time.Now().Add(patience); ; time.Sleep(pause) {
		if info, err := daemon.Zone(ctx, zone); err != nil || info.OfferedTo == "" || time.Now().After(deadline) {
			return info, err
		}
	}
}

// openReserve returns a zone's signing keys for the daemon, if a key that opens them is at hand.
// If none is, the daemon says whether they were needed.
func (d *adminClient) openReserve(zone string) (*protocol.Sealed, error) {
	reserve, err := d.daemon.ZoneReserve(d.cli.Context, zone)
	if err != nil {
		return nil, err
	}
	if d.cli.IsSet("recovery-file") {
		secret, err := readSecret(d.cli)
		if err != nil {
			return nil, err
		}
		opened, err := zones.OpenReserve(reserve, d.Self(), secret.Key())
		if err != nil {
			err = fmt.Errorf("this recovery secret does not open the keys of %s (%w): leave --recovery-file out", zone, err)
		}
		return opened, err
	}
	var opened *protocol.Sealed
	if key, _, _ := trust.ReadAdminKey(cmp.Or(d.cli.String("admin-key"), trust.AdminKeyPath(d.slot)), d.Roster()); key != nil {
		opened, _ = zones.OpenReserve(reserve, d.Self(), key)
	}
	return opened, nil
}

func deleteZone(c *cli.Context, daemon *client.Client, args []string) error {
	refusal := daemon.DeleteZone(c.Context, args[0])
	if !hasStatus(refusal, http.StatusForbidden) {
		return refusal
	}
	// An admin deletes only what no owner can.
	if info, err := daemon.Zone(c.Context, args[0]); err != nil || !info.Frozen {
		return refusal
	}
	d, err := newAdminClient(c)
	if err != nil {
		return err
	}
	return d.endorse(func() (roster.ID, error) { return daemon.PrepareZoneDeletion(c.Context, args[0]) })
}

// errNothingToEndorse ends a declaration whose preparation was all that there was to do.
var errNothingToEndorse = errors.New("there is nothing to endorse")

// endorse has the daemon prepare something, once it is clear that an admin's key is at hand, and vouches for it.
func (d *adminClient) endorse(prepare func() (roster.ID, error)) error {
	_, err := d.declare(func(admin roster.Admin) (*roster.Statement, error) {
		hash, err := prepare()
		if err != nil || hash == (roster.ID{}) {
			return nil, cmp.Or(err, errNothingToEndorse)
		}
		return admin.Endorse([]roster.ID{hash})
	})
	if err != nil && !errors.Is(err, errNothingToEndorse) {
		return err
	}
	return nil
}

// keepZones follows each of an admin's decisions, which may have taken the rights of a zone's owner or
// writer. It vouches for what they had written as this node has it. The decision stands if this fails.
func (d *adminClient) keepZones(admin roster.Admin) {
	ctx := context.WithoutCancel(d.cli.Context)
	due, err := d.daemon.PreserveZones(ctx)
	if err == nil && len(due.Hashes) > 0 {
		var s *roster.Statement
		if s, err = admin.Endorse(due.Hashes); err == nil {
			err = d.daemon.Submit(ctx, s.Text())
		}
	}
	notes := newTable(d.cli.App.ErrWriter)
	for _, zone := range due.Frozen {
		notes.row(fmt.Sprintf("the zone %s is frozen, and still served: `edgevpn zone handover %[1]s MEMBER` gives it a new owner", zone))
	}
	if err != nil && !hasStatus(err, http.StatusNotFound) {
		notes.row(fmt.Sprintf("members that join later may lack some zones' records (%v): an admin's node tries again by itself", err))
	}
	_ = notes.flush() // there is nowhere else to say it
}

// describeSuccession adds to a zone's description what is to be done about its owner and its keys.
func describeSuccession(t *table, z types.Zone, offeredTo string) {
	if z.Frozen {
		t.row("frozen", "Its owner is no member, or has no grant for it. An admin can run `edgevpn zone handover`.")
	}
	if z.OfferedTo != "" {
		t.row("offered to", offeredTo+", which takes up an admin's offer when it is on line, and an owner's with `edgevpn zone accept`")
	}
	for _, name := range z.Replace {
		t.row("replace key", fmt.Sprintf("%s, which a former holder knows: on the owner, run `edgevpn zone key add %s %[1]s`", name, z.Name))
	}
	if r := z.Rollover; r != nil {
		t.row("new key", r.DS)
		t.row("step 1", fmt.Sprintf("After %s, and once each of the zone's name servers publishes the new key, give the parent this DS record in place of the old.", r.ReplaceAfter.Format(time.RFC3339)))
		t.row("step 2", fmt.Sprintf("When the old record's TTL has passed too, and after %s, run `edgevpn zone rollover finish %s` on the owner.", r.FinishAfter.Format(time.RFC3339), z.Name))
	}
}
