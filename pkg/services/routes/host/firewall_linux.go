package host

import (
	"errors"
	"reflect"
	"slices"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"go.uber.org/zap"
)

// batchBuffer holds the largest ruleset, and the kernel's answer to each of its rules.
const batchBuffer = 32 << 20

// firewall keeps the tunnel's nftables table.
type firewall struct {
	tunnel  string
	log     *zap.Logger
	applied []*chain
	warned  bool
}

func (f *firewall) table() *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamilyINet, Name: "edgevpn-" + f.tunnel}
}

// replace swaps the table for one with these chains, or for none, in one transaction.
func (f *firewall) replace(chains []*chain) error {
	conn, err := nftables.New(nftables.WithSockOptions(func(c *netlink.Conn) error {
		return errors.Join(c.SetReadBuffer(batchBuffer), c.SetWriteBuffer(batchBuffer))
	}))
	if err != nil {
		return err
	}
	table := f.table()
	conn.DelTable(conn.AddTable(table)) // deleting an absent table would be an error
	if chains != nil {
		conn.AddTable(table)
	}
	for _, c := range chains {
		added := conn.AddChain(&nftables.Chain{Table: table, Name: c.name, Type: c.kind, Hooknum: c.hook, Priority: c.priority})
		for _, rule := range c.rules {
			conn.AddRule(&nftables.Rule{Table: table, Chain: added, Exprs: rule})
		}
	}
	if err := conn.Flush(); err != nil {
		return err
	}
	f.applied = chains
	return nil
}

func (f *firewall) remove() error { return f.replace(nil) }

func (f *firewall) apply(p *Plan, apart map[string][]string) error {
	onHost, err := new(nftables.Conn).ListChains()
	if err != nil {
		return err
	}
	ours := func(c *nftables.Chain) bool { return c.Table.Name == f.table().Name }
	for _, c := range onHost {
		drops := c.Hooknum != nil && *c.Hooknum == *nftables.ChainHookForward && c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop
		if drops && p.forwards() && !f.warned {
			f.warned = true
			f.log.Warn("the host's firewall drops forwarded packets by default; unless it lets the tunnel's through, no member can use this router",
				zap.String("table", c.Table.Name), zap.String("chain", c.Name), zap.String("interface", f.tunnel))
		}
	}
	// Reloading the host's firewall often empties every table.
	if chains := newRuleset(p, f.tunnel, apart); !slices.ContainsFunc(onHost, ours) || !reflect.DeepEqual(chains, f.applied) {
		return f.replace(chains)
	}
	return nil
}
