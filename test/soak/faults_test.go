//go:build soak

package soak

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/mudler/edgevpn/internal/lab"
)

// maxMoves is how many addresses the lab's Internet has to spare.
const maxMoves = 100

// fault begins a round's fault. The kinds take turns, and the seed chooses whom they strike.
func (n *network) fault(round int) (what string, end func()) {
	kinds := []func() (string, func()){n.kill, n.partition, n.move, n.killInIsolation, n.restart}
	what, undo := kinds[round%len(kinds)]()
	return what, func() {
		undo()
		for _, m := range n.members {
			m.faulted = false
		}
	}
}

// strike picks a member, from the first given on, that this round has not struck yet.
func (n *network) strike(first int) *member {
	m := n.spared(n.members[first:])
	m.faulted = true
	return m
}

func (n *network) spared(among []*member) *member {
	spared := slices.DeleteFunc(slices.Clone(among), func(m *member) bool { return m.faulted })
	return spared[n.rand.IntN(len(spared))]
}

func (n *network) kill() (string, func()) {
	m := n.strike(steady)
	n.write(m)
	m.Kill()
	return m.Host.Name + " killed", func() { m.Start() }
}

// killInIsolation leaves an acknowledged write nowhere but in the store of a killed node.
func (n *network) killInIsolation() (string, func()) {
	m := n.strike(steady)
	heal := n.Internet().Partition(m.edge)
	n.write(m)
	m.Kill()
	return m.Host.Name + " cut off and killed", func() { heal(); m.Start() }
}

func (n *network) restart() (string, func()) {
	m := n.strike(steady)
	m.Stop()
	return m.Host.Name + " stopped", func() { m.Start() }
}

func (n *network) partition() (string, func()) {
	var side []*lab.Host
	var names []string
	for range 1 + n.rand.IntN(members/2) {
		m := n.strike(1)
		side, names = append(side, m.edge), append(names, m.Host.Name)
	}
	return fmt.Sprint(names, " cut off"), n.Internet().Partition(side...)
}

// move changes a member's public address, or its router's. Once addresses have run out, a router forgets its mappings.
func (n *network) move() (string, func()) {
	if n.moves++; n.moves > maxMoves {
		m := n.strike(members - 2)
		m.router.ForgetMappings()
		return m.Host.Name + " unmapped", func() {}
	}
	m := n.strike(1)
	m.edge.Link().Renumber()
	return m.Host.Name + " moved", func() {}
}

// visit ends the older visitor, cleanly or not. A new identity then takes its
// seat, claims an address and a name, and sends a checksummed copy to a member.
func (n *network) visit() {
	d := n.seats[n.visitors%len(n.seats)]
	if d.Process != nil {
		if n.rand.IntN(2) == 0 {
			d.Stop()
		} else {
			d.Kill()
		}
		n.must(os.RemoveAll(d.StateDir))
		d.Args = d.Args[:len(d.Args)-1]
	}
	n.visitors++
	name := fmt.Sprint("visitor", n.visitors)
	d.StateDir, d.Args = filepath.Join(d.Host.Dir, name), append(d.Args, "--name="+name)
	d.Start()
	to := n.spared(n.members[:steady])
	d.Host.WaitPing(to.IPv4(), patience)
	d.Host.Copy(to.Host, to.IPv4(), 256<<10)
}
