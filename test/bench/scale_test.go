package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

// settlePatience is far past every target, so that a miss is a figure and not a failure.
const settlePatience = 5 * time.Minute

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1e3 }

// BenchmarkWrite times each write from its request to one node until the last
// node's change feed shows it.
func BenchmarkWrite(b *testing.B) {
	const writes = 500
	l := lab.New(b, lab.Large)
	nodes := l.Cluster(size(20))
	l.WaitSettled(settlePatience, nodes...)

	ctx, cancel := context.WithTimeout(b.Context(), settlePatience)
	defer cancel()
	var feeds []*json.Decoder
	for _, d := range nodes {
		feed, err := d.Stream(ctx, http.MethodGet, "/api/changes?bucket=bench", "")
		check(b, err)
		b.Cleanup(func() { _ = feed.Close() })
		feeds = append(feeds, json.NewDecoder(feed))
	}

	var delays []float64
	for i := range writes {
		key, start := strconv.Itoa(i), time.Now()
		_, err := nodes[i%len(nodes)].Request(http.MethodPut, "/api/ledger/bench/"+key+"/value", "")
		check(b, err)
		for _, feed := range feeds {
			for change := (struct{ Key string }{}); change.Key != key; {
				check(b, feed.Decode(&change))
			}
		}
		delays = append(delays, milliseconds(time.Since(start)))
	}
	fmt.Printf("\n%s\n", markdown(
		[]string{fmt.Sprint(writes, " writes, one at a time"), "median", "p99", "slowest"},
		[]string{fmt.Sprintf("visible on all of %d nodes, ms", len(nodes)),
			figure(median(delays)), figure(percentile(delays, 99)), figure(percentile(delays, 100))}))
}

// BenchmarkIdle watches a network do nothing.
func BenchmarkIdle(b *testing.B) {
	sizes := []int{10, 100}
	if *nodesFlag > 0 {
		sizes = []int{*nodesFlag}
	}
	for _, count := range sizes {
		results := new(samples)
		for _, v := range builds() {
			b.Run(strconv.Itoa(count), func(b *testing.B) {
				nodes := v.crowd(lab.New(b, lab.Large), count)
				if rush(b, nodes, v.column, results); *idleFlag > 0 {
					// Joining leaves connections and discovery that take a while to die down.
					time.Sleep(*idleFlag / 2)
					watchIdle(nodes, v.column, results)
					pingPairs(nodes, v.column, results)
				}
				killAll(nodes)
			})
		}
		fmt.Printf("\n%d nodes, idle for %v. Median (range) over the nodes:\n\n%s\n", count, *idleFlag, results.table())
	}
}

func watchIdle(nodes []*lab.Daemon, column string, results *samples) {
	var (
		traffic []lab.Traffic
		cpu     []time.Duration
	)
	for _, d := range nodes {
		traffic, cpu = append(traffic, d.Host.Link().Traffic()), append(cpu, d.CPU())
	}
	time.Sleep(*idleFlag)
	days := idleFlag.Hours() / 24
	for i, d := range nodes {
		resident, _ := d.Memory()
		results.add("traffic, both directions with Ethernet headers, MB/day", column, float64(d.Host.Link().Traffic().Since(traffic[i]).Bytes())/1e6/days)
		results.add("CPU, % of a core", column, 100*(d.CPU()-cpu[i]).Seconds()/idleFlag.Seconds())
		results.add("resident memory, MB", column, float64(resident)/1e6)
		results.add("resident memory not from files, MB", column, float64(d.OwnMemory())/1e6)
	}
}

// pingPairs has every node ping one other, and fails unless all are answered.
func pingPairs(nodes []*lab.Daemon, column string, results *samples) {
	order := rand.New(rand.NewPCG(1, 1)).Perm(len(nodes))
	for i, from := range order {
		to := nodes[order[(i+1)%len(order)]].IPv4()
		results.add("first ping to a random peer, ms", column, milliseconds(nodes[from].Host.WaitPing(to, lab.Patience)))
	}
}

// BenchmarkStart times a node from its exec until a peer on its LAN answers a ping.
func BenchmarkStart(b *testing.B) {
	l := lab.New(b, lab.Large)
	lan := l.LAN()
	l.Host("peer", lan).Start("--address", overlayPrefix(0))

	results := new(samples)
	for run := 1; run <= *runsFlag; run++ {
		d := l.Host(fmt.Sprint("node", run), lan).Daemon("--address", overlayPrefix(run))
		for _, row := range []string{"first start to first ping, ms", "later start to first ping, ms"} {
			pinger := d.Host.StartPing(overlay(0), 2*time.Millisecond)
			d.Launch()
			pinger.WaitReplies(1, lab.Patience)
			results.add(row, edgeVPN, milliseconds(d.Uptime()))
			pinger.Stop()
			d.Stop()
		}
	}
	fmt.Printf("\nMedian (range) of %d starts:\n\n%s\n", *runsFlag, results.table())
}
