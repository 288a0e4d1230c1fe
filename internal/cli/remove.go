package cli

import (
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

func removeCommand() *cli.Command {
	return &cli.Command{
		Name: "remove", ArgsUsage: "BUCKET KEY", Usage: "remove any member's entry, as an admin of a managed network",
		Description: "The owner of an address, a name, an offer or any other owned key cannot claim it again until an admin runs this with --undo.",
		Flags:       adminFlags(&cli.BoolFlag{Name: "undo", Usage: "let those from whom the key was removed claim it again"}),
		Action:      asAdmin(2, 2, removeEntry),
	}
}

func removeEntry(d *adminClient, args []string) error {
	bucket, key := args[0], args[1]
	if d.cli.Bool("undo") {
		return allowAgain(d, bucket, key)
	}
	why, err := d.daemon.Why(d.cli.Context, bucket, key)
	if err != nil {
		return err
	} else if len(why.Records) == 0 || why.Records[0].Deleted || why.Records[0].Standing == "lapsed" {
		return fmt.Errorf("there is no key %q in bucket %q: `edgevpn ledger list` shows what there is", key, bucket)
	}
	held := why.Records[0]
	removal := roster.Remove{Bucket: bucket, Key: key, Owner: peer.ID(held.Owner), Version: held.Version, Barred: why.Owned}
	if _, err := d.declare(func(admin roster.Admin) (*roster.Statement, error) { return admin.Remove(removal) }); err != nil {
		return err
	}
	if why.Owned {
		d.say("removed %s/%s; %s cannot claim it again until an admin runs this with --undo", bucket, key, d.describe(removal.Owner))
	} else {
		d.say("removed %s/%s, which %s wrote; grants.buckets in the policy says who may write it again", bucket, key, d.describe(removal.Owner))
	}
	return nil
}

func allowAgain(d *adminClient, bucket, key string) error {
	barred := d.Barred(bucket, key)
	if barred == nil {
		return fmt.Errorf("no member is kept from key %q in bucket %q", key, bucket)
	}
	for _, removal := range barred {
		removal.Barred = false
		if _, err := d.declare(func(admin roster.Admin) (*roster.Statement, error) { return admin.Remove(removal) }); err != nil {
			return err
		}
		d.say("%s may claim %s/%s again", d.describe(removal.Owner), bucket, key)
	}
	return nil
}

func (d *adminClient) describe(id peer.ID) string {
	l, _ := d.finder.Find(id.String(), trust.ToGrant) // a peer ID need not be known
	return describeKey(l)
}

// noteRemovals prints the entries that a policy would take out of the ledger, with their values.
func (d *adminClient) noteRemovals(p *policy.Policy, outcome string) error {
	if p.Grants.Buckets == nil && p.Grants.Publish == nil {
		return nil
	}
	entries, err := d.daemon.Entries(d.cli.Context)
	if err != nil {
		return err
	}
	forbids, notes := d.WouldRemove(p), newTable(d.cli.App.ErrWriter)
	for _, e := range entries {
		if forbids(peer.ID(e.Owner), e.Bucket, e.Key) {
			notes.row(fmt.Sprintf("note: %s %s/%s, which %s may not write: %s", outcome, e.Bucket, e.Key, d.describe(peer.ID(e.Owner)), e.Value))
		}
	}
	return notes.flush()
}
