package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/state"
)

func identityCommand() *cli.Command {
	return &cli.Command{
		Name: "identity", Usage: "manage this node's key",
		UsageText: "sudo edgevpn identity reset",
		Subcommands: []*cli.Command{{
			Name: "reset", Usage: "become a new member, as a machine that was cloned must",
			Description: "Stop the daemon first. The old key and ledger are kept in a folder beside the new ones.",
			Flags:       clientFlags(),
			Action:      withOperands(0, 0, resetIdentity),
		}},
	}
}

func resetIdentity(c *cli.Context, _ []string) error {
	root, slots, err := listSlots(c)
	if err != nil {
		return err
	}
	if len(slots) == 0 {
		return fmt.Errorf("there is no identity in %s: give the daemon's --state-dir", root)
	}
	if _, err := first(root, slots); err != nil {
		return err
	}
	// A clone shares the identity of every slot, not only the VPN's.
	resets, err := state.Reset(slots, time.Now(), node.KnownPeersFile, config.KeptFile)
	if errors.Is(err, state.ErrInUse) {
		return fmt.Errorf("the identity in %s is %w: stop edgevpn, reset, and start it again", root, err)
	}
	t := newTable(c.App.Writer)
	for _, reset := range resets {
		t.row(fmt.Sprintf("new identity %s; the old one is kept in %s", reset.ID, reset.Backup))
	}
	return errors.Join(err, t.flush())
}
