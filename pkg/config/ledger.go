package config

import (
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
)

func ledgerFlags() []cli.Flag {
	return under("Ledger",
		presetFlag("ownership", "EDGEVPNOWNERSHIP", blockchain.Enforce.String(),
			"`MODE` for writes to what another member owns: enforce drops them, observe logs and accepts them, off signs and checks nothing"),
		optionalFlag("ownership-ttl", "EDGEVPNOWNERSHIPTTL", "4m",
			"keep this node's address and names for `TIME` after its last sign of life: 10s to 24h, or seconds"),
	)
}

func readLedger(c *cli.Context, s *edgevpn.Config) error {
	mode, err := merge.ParseMode(c.String("ownership"))
	if err != nil {
		return invalid("ownership", c.String("ownership"), "enforce, observe or off")
	}
	s.Ledger.Ownership = map[blockchain.Mode]edgevpn.Ownership{
		blockchain.Enforce: edgevpn.OwnershipEnforce, blockchain.Observe: edgevpn.OwnershipObserve, blockchain.Off: edgevpn.OwnershipOff,
	}[mode]
	if s.Ledger.Lease, err = parseLease(c.String("ownership-ttl")); err != nil {
		return invalid("ownership-ttl", c.String("ownership-ttl"), "a time from 10s to 24h, such as 90s or 5m")
	}
	return nil
}

// parseLease reads a duration or, as EdgeVPN 0.35 does, a number of seconds in which 0 is the default.
func parseLease(typed string) (time.Duration, error) {
	typed = strings.ToLower(strings.TrimSpace(typed))
	if typed == "" {
		return 0, nil
	}
	if _, err := strconv.Atoi(typed); err == nil {
		typed += "s"
	}
	return time.ParseDuration(typed)
}
