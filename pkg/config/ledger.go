package config

import (
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
)

// Ledger says how a node treats the ownership of ledger entries.
type Ledger struct {
	Mode  blockchain.Mode
	Lease time.Duration // zero for the default
}

// LedgerFlags are the flags of Ledger.
func LedgerFlags() []cli.Flag {
	const category = "Ledger"
	return []cli.Flag{
		&cli.StringFlag{
			Name: "ownership", Category: category, EnvVars: []string{"EDGEVPNOWNERSHIP"}, Value: blockchain.Enforce.String(),
			Usage: "`MODE` for writes to what another member owns: enforce drops them, observe logs and accepts them, off signs and checks nothing",
		},
		&cli.StringFlag{
			Name: "ownership-ttl", Category: category, EnvVars: []string{"EDGEVPNOWNERSHIPTTL"}, DefaultText: "4m",
			Usage: "keep this node's address and names for `TIME` after its last sign of life: 10s to 24h, or seconds",
		},
	}
}

// ReadLedger reads LedgerFlags.
func ReadLedger(c *cli.Context) (Ledger, error) {
	mode, err := blockchain.ParseMode(c.String("ownership"))
	if err != nil {
		return Ledger{}, invalid("ownership", c.String("ownership"), "enforce, observe or off")
	}
	lease, ok := parseLease(c.String("ownership-ttl"))
	if !ok {
		return Ledger{}, invalid("ownership-ttl", c.String("ownership-ttl"), "a time from 10s to 24h, such as 90s or 5m")
	}
	return Ledger{mode, lease}, nil
}

// parseLease reads a duration or, as EdgeVPN 0.35 does, a number of seconds in which 0 is the default.
func parseLease(typed string) (time.Duration, bool) {
	typed = strings.ToLower(strings.TrimSpace(typed))
	if typed == "" {
		return 0, true
	}
	if _, err := strconv.Atoi(typed); err == nil {
		typed += "s"
	}
	lease, err := time.ParseDuration(typed)
	return lease, err == nil && (lease == 0 || blockchain.CheckLease(lease) == nil)
}

// Options returns the settings as options for a node.
func (l Ledger) Options() []node.Option {
	return []node.Option{node.WithOwnership(l.Mode), node.WithOwnershipTTL(l.Lease)}
}
