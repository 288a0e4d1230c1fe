// Package upgrade makes networks with the released version, and replaces it node by node while they carry traffic.
package upgrade

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m, lab.Release) }

// network is three members that each serve the zone.
type network struct {
	*lab.Lab
	t      *testing.T
	nodes  []*lab.Daemon
	zone   *zone
	writes int
	// shown lists commands whose output no upgrade may change.
	shown [][]string
}

func newNetwork(t *testing.T) *network {
	t.Parallel()
	return &network{Lab: lab.New(t), t: t}
}

// daemon prepares a node of the released version. Its link is slow, so that endless copies leave time for the rest.
func (n *network) daemon(name string, args ...string) *lab.Daemon {
	h := n.Host(name, n.Internet())
	h.Link().Shape(20e6)
	d := h.Daemon(append(args, "--zone-listen", ":53")...)
	d.Binary = n.Released()
	return d
}

func (n *network) settle() {
	n.t.Helper()
	n.WaitDistinct(lab.Patience, n.nodes...)
	n.WaitSettled(lab.Patience, n.nodes...)
}

// stored returns all that a node has kept, as it shows it.
func (n *network) stored(d *lab.Daemon) string {
	n.t.Helper()
	d.IPv4()
	self := d.Status().Self
	text := fmt.Appendln(nil, self.ID, self.Name, self.Addresses, d.Listen())
	for _, command := range n.shown {
		text = fmt.Appendf(text, "$ %s\n%s\n", strings.Join(command, " "), d.CLI(command...))
	}
	return string(text) + n.zone.transfer(d)
}

// upgrade replaces the nodes' program in that order. After each, all must work together, and mixed is called.
func (n *network) upgrade(order []int, mixed func()) {
	n.shown = append(n.shown, []string{"ledger", "get", "notes"}, []string{"zone", "export", origin})
	n.writeEverywhere()
	var copies []*lab.Transfer
	for i, from := range n.nodes {
		to := n.nodes[(i+1)%len(n.nodes)]
		from.Host.WaitPing(to.IPv4(), lab.Patience)
		copies = append(copies, from.Host.StartCopy(to.Host, []netip.Addr{to.IPv4(), to.IPv6()}[i%2], lab.Endless))
	}
	for _, i := range order {
		d := n.nodes[i]
		before := n.stored(d)
		d.Stop()
		// Cut off from the members, it cannot fetch from them what it fails to read.
		heal := n.Internet().Partition(d.Host, n.zone.client)
		d.Binary = n.Binary()
		d.Start().CLI("ledger", "verify")
		if after := n.stored(d); after != before {
			n.t.Errorf("%s had\n%s\nand after the upgrade has\n%s", d.Host.Name, before, after)
		}
		heal()

		n.writeEverywhere()
		for _, c := range copies {
			c.WaitBytes(1<<20, 2*lab.Patience)
		}
		mixed()
	}
	for _, c := range copies {
		c.Finish()
	}
	for _, d := range n.nodes {
		for _, w := range d.Status().Warnings {
			if strings.Contains(w.Code, "conflict") || strings.HasPrefix(w.Code, "store-") || strings.HasPrefix(w.Code, "policy-") {
				n.t.Errorf("%s warns: %v", d.Host.Name, w)
			}
		}
	}
}

// writeEverywhere has each node write and delete, in the ledger and the zone, and requires the result of all.
func (n *network) writeEverywhere() {
	n.t.Helper()
	n.settle()
	n.writes++
	text := fmt.Sprint("round-", n.writes)
	for _, d := range n.nodes {
		d.CLI("ledger", "put", "notes", d.Host.Name, text)
		d.CLI("ledger", "put", "notes", "gone", text)
		d.CLI("ledger", "delete", "notes", "gone")
		n.zone.update(d, d.Host.Name, text)
		n.settle()
	}
	for _, d := range n.nodes {
		for _, writer := range n.nodes {
			if got := d.CLI("ledger", "get", "notes", writer.Host.Name); got != text {
				n.t.Errorf("%s has %q from %s, want %q", d.Host.Name, got, writer.Host.Name, text)
			}
			n.zone.waitValid(d, writer.Host.Name, text)
			n.wantName(d, writer.Host.Name, writer.IPv4())
		}
		if d.Try("ledger", "get", "notes", "gone").OK() {
			n.t.Errorf("a deleted key is back on %s", d.Host.Name)
		}
	}
}

func (n *network) wantName(on *lab.Daemon, label string, want netip.Addr) {
	n.t.Helper()
	n.Wait(fmt.Sprintf("%s to be %v on %s", label, want, on.Host.Name), lab.Patience, func() bool {
		return strings.HasSuffix(on.Host.Run("dig", "@127.0.0.1", "-p", "15353", "+short", label+".edgevpn.internal"), want.String())
	})
}
