package host

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"
)

// batchBuffer holds the largest ruleset, and the kernel's answer to each of its rules.
const batchBuffer = 32 << 20

// firewall keeps the tunnel's nftables table.
type firewall struct {
	tunnel  string
	log     *zap.Logger
	applied []*chain
	older   *sockets // nil while there is no table
	warned  bool
}

func (f *firewall) table() *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamilyINet, Name: "edgevpn-" + f.tunnel}
}

// anyBlocks reports whether the table of one of these tunnels holds traffic back for an exit.
func anyBlocks(tunnels []string) bool {
	return slices.ContainsFunc(tunnels, func(tunnel string) bool {
		rules, _ := new(nftables.Conn).GetRules((&firewall{tunnel: tunnel}).table(), &nftables.Chain{Name: blockChain}) // none without the table
		return len(rules) > 0
	})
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

func (f *firewall) remove() error {
	f.older = nil
	return f.replace(nil)
}

// intact reports whether the table still has all its rules. Reloading the host's firewall often empties every table.
func (f *firewall) intact() bool {
	return !slices.ContainsFunc(f.applied, func(c *chain) bool {
		rules, err := new(nftables.Conn).GetRules(f.table(), &nftables.Chain{Name: c.name})
		return err != nil || len(rules) != len(c.rules)
	})
}

func (f *firewall) apply(p *Plan, found *parameters) error {
	onHost, err := new(nftables.Conn).ListChains()
	if err != nil {
		return err
	}
	for _, c := range onHost {
		drops := c.Hooknum != nil && *c.Hooknum == *nftables.ChainHookForward && c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop
		if drops && p.forwards() && !f.warned {
			f.warned = true
			f.log.Warn("the host's firewall drops forwarded packets by default; unless it lets the tunnel's through, no member can use this router",
				zap.String("table", c.Table.Name), zap.String("chain", c.Name), zap.String("interface", f.tunnel))
		}
	}
	if f.older == nil {
		f.older = readSockets()
	}
	if chains := newRuleset(p, f.tunnel, f.older, found); !reflect.DeepEqual(chains, f.applied) || !f.intact() {
		return f.replace(chains)
	}
	return nil
}

// WatchFirewall calls changed after each change to any nftables table, until stop has returned.
func WatchFirewall(changed func()) (stop func(), err error) {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{Groups: 1 << (unix.NFNLGRP_NFTABLES - 1)})
	if err != nil {
		return nil, explainFirewall(err)
	}
	var done sync.WaitGroup
	done.Go(func() {
		for {
			if _, err := conn.Receive(); err != nil && !errors.Is(err, unix.ENOBUFS) { // an overflow is a notice too
				return
			}
			changed()
		}
	})
	return func() { _ = conn.Close(); done.Wait() }, nil
}

func explainFirewall(err error) error {
	return fmt.Errorf("set up nftables (%w): routes need CAP_NET_ADMIN and a kernel with nf_tables and NAT, 5.2 or later", err)
}
