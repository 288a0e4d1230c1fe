package bench

import (
	"fmt"
	"net"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/mudler/edgevpn/internal/lab"
)

// build is a version of edgevpn, and its column in a table.
type build struct {
	column string
	binary func(*lab.Lab) string
}

var thisBuild = build{edgeVPN, (*lab.Lab).Binary}

// builds returns the released version if -against has it, that of -other, and this one.
func builds() (all []build) {
	if slices.Contains(strings.Split(*againstFlag, ","), "release") {
		all = append(all, build{lab.Release, (*lab.Lab).Released})
	}
	if *otherFlag != "" {
		all = append(all, build{otherBuild, func(*lab.Lab) string { return *otherFlag }})
	}
	return append(all, thisBuild)
}

// crowd is Lab.Crowd for any build.
func (v build) crowd(l *lab.Lab, count int, args ...string) (nodes []*lab.Daemon) {
	binary := l.Uncache(v.binary(l))
	for i := range count {
		d := l.Host(fmt.Sprint("node", i), l.Internet()).Daemon(slices.Concat(args, strings.Fields(*daemonFlag))...)
		if d.Binary = binary; i == 0 {
			d.Start()
		} else {
			d.Args = append(d.Args, nodes[0].Bootstrap())
		}
		nodes = append(nodes, d)
	}
	return nodes
}

// BenchmarkCrowd starts nodes all at once.
func BenchmarkCrowd(b *testing.B) {
	results := new(samples)
	for range *runsFlag {
		for _, v := range builds() {
			b.Run("run", func(b *testing.B) {
				nodes := v.crowd(lab.New(b, lab.Large), size(50))
				rush(b, nodes, v.column, results)
				killAll(nodes)
			})
		}
	}
	fmt.Printf("\n%d nodes at once. Median (range) of %d runs, and of their nodes:\n\n%s\n", size(50), *runsFlag, results.table())
}

// killAll ends the nodes together, or the last ones would keep the machine busy looking for the first.
func killAll(nodes []*lab.Daemon) {
	for _, d := range nodes {
		d.Signal(syscall.SIGSTOP)
	}
	for _, d := range nodes {
		d.Kill()
	}
}

// rush starts all of a lab's crowd, and times them until their automatic addresses
// are distinct and until they agree on the ledger. It looks seldom and at little,
// since it shares their processors.
func rush(tb testing.TB, nodes []*lab.Daemon, column string, results *samples) {
	results.add("CPU of the first node's start, alone, s", column, nodes[0].CPU().Seconds())
	start, busy := time.Now(), machineCPU(tb)
	for _, d := range nodes[1:] {
		d.Launch()
	}
	await := func(row string, done func(...*lab.Daemon) bool) {
		for poll := time.Tick(500 * time.Millisecond); !done(nodes...); <-poll {
			if time.Since(start) > settlePatience {
				tb.Fatalf("waited %v %s", settlePatience, row)
			}
		}
		results.add(row, column, time.Since(start).Seconds())
	}
	await("until all addresses are distinct, s", distinct)
	await("until all have one ledger and see each other, s", agreed)
	results.add("the cores were busy until then, %", column, 100*(machineCPU(tb)-busy).Seconds()/time.Since(start).Seconds()/float64(runtime.NumCPU()))

	var cpu time.Duration
	for _, d := range nodes {
		cpu += d.CPU()
		resident, _ := d.Memory()
		results.add("resident memory then, MB", column, float64(resident)/1e6)
		results.add("of that, not from files, MB", column, float64(d.OwnMemory())/1e6)
	}
	results.add("CPU of a node until then, s", column, cpu.Seconds()/float64(len(nodes)))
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
