package cli

import (
	"cmp"
	"fmt"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/config"
)

// acceptLegacyFlags lets every command that may run a node take the flags of EdgeVPN 0.35.
func acceptLegacyFlags(app *cli.App) {
	app.Flags = config.WithLegacyFlags(app.Flags)
	for _, command := range app.Commands {
		if findFlag(&cli.Command{Flags: command.VisibleFlags()}, "ownership") != nil {
			command.Flags = config.WithLegacyFlags(command.Flags)
		}
	}
}

// noteIgnoredFlags says, once, which of them were given in vain.
func noteIgnoredFlags(c *cli.Context, log *zap.Logger) {
	if ignored := config.IgnoredFlags(c); len(ignored) > 0 {
		log.Info("these flags of EdgeVPN 0.35 have no effect, and can be dropped", zap.Strings("flags", ignored))
	}
}

// describeRollout answers whether it is safe to enforce, and lists who is in the way.
func describeRollout(t *table, s types.Status) {
	r := s.Rollout
	if r == nil {
		return
	}
	verdict := "safe to enforce"
	switch enforcing := s.Ownership == blockchain.Enforce.String(); {
	case enforcing && r.SafeToEnforce:
		verdict = "enforcing"
	case enforcing:
		verdict = "enforcing too early"
	case !r.SafeToEnforce:
		verdict = "not safe to enforce yet"
	}
	t.row("rollout", fmt.Sprintf("%s; peers on EdgeVPN 0.35: %d", verdict, len(r.Peers)))
	for _, b := range r.InTheWay {
		t.row("in the way", fmt.Sprintf("%s (%s): %s", cmp.Or(b.Name, "a peer"), b.ID, b.Reason))
	}
}
