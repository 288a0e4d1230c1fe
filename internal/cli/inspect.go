package cli

import (
	"fmt"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
)

func ledgerWhy(c *cli.Context, daemon *client.Client, args []string) error {
	why, err := daemon.Why(c.Context, args[0], args[1])
	if err != nil {
		return err
	}
	names, err := memberNames(c.Context, daemon)
	if err != nil {
		return err
	}
	return show(c, why, func(t *table, why types.Explanation) { describeWhy(t, why, names) })
}

func describeWhy(t *table, why types.Explanation, names names) {
	rule := "open: any member may write it"
	if why.Owned {
		rule = "owned, expiry " + why.Expiry
	}
	t.row("key", fmt.Sprintf("%s in %s (%s)", why.Key, why.Bucket, rule))
	if len(why.Records) == 0 {
		t.row("entry", "none")
	}
	for _, r := range why.Records {
		t.row()
		t.row("entry", r.Standing)
		t.row("owner", names.withID(r.Owner))
		if r.Life != "" {
			t.row("liveness", fmt.Sprintf("%s, last heard %d s ago, lease %d s", r.Life, r.SilentSeconds, r.LeaseSeconds))
		}
		t.row("version", strconv.FormatUint(r.Version, 10)+", written "+r.UpdatedAt.Format(time.RFC3339))
		t.row("value", orDash(string(r.Value)))
	}
	if len(why.Refusals) > 0 {
		t.row()
	}
	for _, r := range why.Refusals {
		verdict := "refused"
		if r.Accepted {
			verdict = "observed"
		}
		t.row(verdict, r.Time.Format(time.RFC3339), "by "+names.of(r.Author), r.Reason+": "+r.Detail)
	}
}

func ledgerVerify(c *cli.Context, daemon *client.Client, _ []string) error {
	result, err := daemon.Verify(c.Context)
	if err != nil {
		return err
	}
	if err := show(c, result, describeVerification); err != nil || len(result.Bad) == 0 {
		return err
	}
	return fmt.Errorf("%d stored entries have a bad signature: stop the daemon, delete %s in its state folder, and start it with --ownership enforce to refill it from peers",
		len(result.Bad), blockchain.StoreFile)
}

func describeVerification(t *table, v types.Verification) {
	for _, r := range v.Bad {
		t.row("bad", r.Bucket, r.Key, r.Owner.String())
	}
	if len(v.Bad) == 0 && v.Unsigned == 0 {
		t.row(fmt.Sprintf("%d entries checked, all good", v.Checked))
	} else {
		t.row(fmt.Sprintf("%d entries checked: %d bad, %d unsigned", v.Checked, len(v.Bad), v.Unsigned))
	}
}
