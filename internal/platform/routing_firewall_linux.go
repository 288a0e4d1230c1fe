package platform

import (
	"fmt"
	"slices"

	"github.com/google/nftables"

	"github.com/mudler/edgevpn/internal/platform/nft"
)

// formerExitChain is the name that exitChain has in the table of an earlier release.
const formerExitChain = "departures"

// tunnelFirewall keeps the tunnel's nftables table.
type tunnelFirewall struct {
	tunnel string
	table  *nft.Table
	older  *connections // nil while there is no table
}

func tableOf(tunnel string) *nft.Table {
	return nft.NewTable(nftables.TableFamilyINet, "edgevpn-"+tunnel)
}

// anyBlocks reports whether the table of one of these tunnels holds traffic back for an exit.
func anyBlocks(tunnels []string) bool {
	return slices.ContainsFunc(tunnels, func(tunnel string) bool {
		return tableOf(tunnel).Rules(formerExitChain)+tableOf(tunnel).Rules(exitChain) > 0
	})
}

func (f *tunnelFirewall) remove() error {
	f.older = nil
	return f.table.Apply(nil)
}

func (f *tunnelFirewall) apply(p *Plan, found *parameters, firewalld bool) error {
	if f.older == nil {
		f.older = readConnections()
	}
	return f.table.Apply(newRuleset(p, f.tunnel, f.older, found, firewalld))
}

func explainFirewall(err error) error {
	return fmt.Errorf("set up nftables (%w): routes need CAP_NET_ADMIN and a kernel with nf_tables and NAT, 5.2 or later", err)
}
