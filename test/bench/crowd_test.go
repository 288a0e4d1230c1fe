package bench

import (
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/mudler/edgevpn/internal/lab"
)

// BenchmarkCrowd starts nodes all at once.
func BenchmarkCrowd(b *testing.B) {
	results := new(samples)
	for range *runsFlag {
		b.Run("run", func(b *testing.B) {
			nodes := lab.New(b, lab.Large).Crowd(size(50))
			rush(b, nodes, results)
			for _, d := range nodes {
				d.Kill()
			}
		})
	}
	fmt.Printf("\n%d nodes at once. Median (range) of %d runs:\n\n%s\n", size(50), *runsFlag, results.table())
}

// rush starts all of a lab's crowd, and times them until their automatic addresses
// are distinct and until they agree on the ledger. It looks seldom and at little,
// since it shares their processors.
func rush(tb testing.TB, nodes []*lab.Daemon, results *samples) {
	start := time.Now()
	for _, d := range nodes[1:] {
		d.Launch()
	}
	await := func(row string, done func(...*lab.Daemon) bool) {
		for poll := time.Tick(500 * time.Millisecond); !done(nodes...); <-poll {
			if time.Since(start) > settlePatience {
				tb.Fatalf("waited %v %s", settlePatience, row)
			}
		}
		results.add(row, edgeVPN, time.Since(start).Seconds())
	}
	await("until all addresses are distinct, s", distinct)
	await("until all have one ledger and see each other, s", agreed)

	var cpu time.Duration
	for _, d := range nodes {
		cpu += d.CPU()
	}
	results.add("CPU of a node until then, s", edgeVPN, cpu.Seconds()/float64(len(nodes)))
	if !distinct(nodes...) {
		tb.Error("the nodes agree, yet two have one address")
	}
}

// distinct reports whether each node's interface has an IPv4 address that no other's has.
func distinct(nodes ...*lab.Daemon) bool {
	var taken []net.IP
	for _, d := range nodes {
		var addrs []netlink.Addr
		_ = d.Host.Do(func() error { // which fails until the interface is there
			link, err := netlink.LinkByName("edgevpn0")
			if err == nil {
				addrs, err = netlink.AddrList(link, netlink.FAMILY_V4)
			}
			return err
		})
		if len(addrs) == 0 || slices.ContainsFunc(taken, addrs[0].IP.Equal) {
			return false
		}
		taken = append(taken, addrs[0].IP)
	}
	return true
}

func agreed(nodes ...*lab.Daemon) bool {
	var root string
	for i, d := range slices.Backward(nodes) {
		s, _ := d.TryStatus()
		live := slices.DeleteFunc(s.Peers, func(p lab.Peer) bool { return !p.Live })
		if len(live) != len(nodes)-1 || i < len(nodes)-1 && s.Ledger.Root != root {
			return false
		}
		root = s.Ledger.Root
	}
	return true
}
