package ledger

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestWritesReachPeersAndJoiners(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	a, b := member(l, lan, 1), member(l, lan, 2)
	settle(l, a, b)
	watch := b.Host.Spawn("edgevpn", "ledger", "watch", notes)
	watch.WaitLog("watching", lab.Patience)

	a.CLI("ledger", "put", notes, "kept", "first")
	a.CLI("ledger", "put", notes, "dropped", "soon")
	waitNotes(t, l, map[string]string{"kept": "first", "dropped": "soon"}, b)
	watch.WaitLog("soon", lab.Patience)

	// An open bucket is anyone's to change.
	b.CLI("ledger", "put", notes, "kept", "second")
	b.CLI("ledger", "delete", notes, "dropped")
	want := map[string]string{"kept": "second"}
	waitNotes(t, l, want, a)

	b.Stop()
	joiner := member(l, lan, 3).Start()
	waitNotes(t, l, want, joiner)
	if got := joiner.CLI("ledger", "get", notes, "kept"); got != "second" {
		t.Errorf("ledger get prints %q", got)
	}
	refused(t, joiner, "ledger", "get", notes, "dropped")
	if got := joiner.CLI("ledger", "why", "--json", notes, "kept"); !strings.Contains(got, b.ID()) {
		t.Errorf("ledger why does not name the author, %s:\n%s", b.ID(), got)
	}
	joiner.CLI("ledger", "verify")
}

// The partition outlasts the lease, so each side also reaps the other.
func TestTwentyNodesHealAfterAPartition(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Large)
	nodes := l.Cluster(20, shortLease)
	for _, d := range nodes {
		d.IPv4()
	}
	common := map[string]string{"deleted-left": "old", "deleted-right": "old", "contested": "old"}
	for key, value := range common {
		check(t, put(nodes[0], key, value))
	}
	waitNotes(t, l, common, nodes...)
	l.WaitSettled(lab.Patience, nodes...)
	addresses := entries(t, nodes[0], machines)
	if len(addresses) != len(nodes) {
		t.Fatalf("%d nodes have %d addresses", len(nodes), len(addresses))
	}

	left, right := nodes[:10], nodes[10:]
	var cut []*lab.Host
	for _, d := range left {
		cut = append(cut, d.Host)
	}
	heal := l.Internet().Partition(cut...)

	merged := map[string]string{"contested": "right"} // the later write
	for i, side := range [][]*lab.Daemon{left, right} {
		name, want := []string{"left", "right"}[i], maps.Clone(common)
		for _, d := range side {
			check(t, put(d, d.Host.Name, name))
			want[d.Host.Name], merged[d.Host.Name] = name, name
		}
		side[1].CLI("ledger", "delete", notes, "deleted-"+name)
		delete(want, "deleted-"+name)
		check(t, put(side[2], "contested", name))
		want["contested"] = name
		waitNotes(t, l, want, side...)
	}
	for _, side := range [][]*lab.Daemon{left, right} {
		l.Wait("a side to reap the other, and no more", lease+lab.Patience, func() bool {
			return !slices.ContainsFunc(side, func(d *lab.Daemon) bool { return len(entries(t, d, machines)) != len(side) })
		})
	}

	heal()
	t.Log("healed in", l.WaitSettled(2*lab.Patience, nodes...))
	waitNotes(t, l, merged, nodes...)
	for address, before := range addresses {
		waitOwner(t, l, machines, address, before.Owner, nodes...)
	}
	for i, d := range left {
		d.Host.WaitPing(right[i].IPv4(), lab.Patience)
	}
}
