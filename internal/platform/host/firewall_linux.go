package host

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/platform/nft"
	"github.com/mudler/edgevpn/internal/platform/underlay"
)

// formerExitChain is the name that underlay.ExitChain has in the table of an earlier release.
const formerExitChain = "departures"

// firewall keeps the tunnel's nftables table.
type firewall struct {
	tunnel string
	log    *zap.Logger
	table  *nft.Table
	older  *sockets // nil while there is no table
	warned bool
}

func tableOf(tunnel string) *nft.Table {
	return nft.NewTable(nftables.TableFamilyINet, "edgevpn-"+tunnel)
}

// anyBlocks reports whether the table of one of these tunnels holds traffic back for an exit.
func anyBlocks(tunnels []string) bool {
	return slices.ContainsFunc(tunnels, func(tunnel string) bool {
		return tableOf(tunnel).Rules(formerExitChain)+tableOf(tunnel).Rules(underlay.ExitChain) > 0
	})
}

func (f *firewall) remove() error {
	f.older = nil
	return f.table.Apply(nil)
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
	return f.table.Apply(newRuleset(p, f.tunnel, f.older, found))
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
