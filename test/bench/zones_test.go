package bench

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

const (
	benchZone = "bench.example"
	nsd       = "NSD"
)

var recordsFlag = flag.Int("records", 100_000, "the size of the zone in BenchmarkZoneQueries and BenchmarkZoneSize")

func zoneFile(records int) string {
	var file strings.Builder
	file.WriteString("$TTL 300\n@ SOA ns hostmaster 1 300 60 1209600 60\n@ NS ns\nns A 192.0.2.53\n")
	for i := range records {
		fmt.Fprintf(&file, "host%d A 10.%d.%d.%d\n", i, i>>16, i>>8&255, i&255)
	}
	return file.String()
}

// importZone has no deadline, unlike a command of the lab.
func importZone(b *testing.B, d *lab.Daemon, file string) {
	answer, err := d.Stream(b.Context(), http.MethodPut, "/api/zones/"+benchZone+"/file", file)
	check(b, err)
	check(b, answer.Close())
}

// BenchmarkZoneQueries has dnsperf ask NSD and a node, in turn, for random names of one zone.
func BenchmarkZoneQueries(b *testing.B) {
	l := lab.New(b, lab.Large)
	l.Require("dnsperf")
	lan, file := l.LAN(), zoneFile(*recordsFlag)
	client, theirs, ours := l.Host("client", lan), l.Host("nsd", lan), l.Host("edgevpn", lan)
	theirs.NSD(runtime.NumCPU(), fmt.Sprintf("zone:\n\tname: %s\n\tzonefile: %q\n", benchZone, theirs.WriteFile("zone", file)))
	importZone(b, ours.Start(append(strings.Fields(*daemonFlag), "--zone-listen", ours.IPv4().String())...), file)

	results := new(samples)
	for range *runsFlag {
		for _, load := range []struct{ row, label, rcode string }{
			{"names that exist, queries/s", "host", "NOERROR"}, {"names that do not, queries/s", "absent", "NXDOMAIN"},
		} {
			var queries strings.Builder
			for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(*recordsFlag) {
				fmt.Fprintf(&queries, "%s%d.%s A\n", load.label, i, benchZone)
			}
			path := client.WriteFile("queries", queries.String())
			results.add(load.row, nsd, dnsperf(b, client, theirs, path, load.rcode))
			results.add(load.row, edgeVPN, dnsperf(b, client, ours, path, load.rcode))
		}
	}
	fmt.Printf("\nA zone of %d records, over UDP. Median (range) of %d runs of %d s:\n\n%s\n", *recordsFlag, *runsFlag, *secondsFlag, results.table())
}

// dnsperf returns the answers a second, all of which must have that response code.
func dnsperf(tb testing.TB, client, server *lab.Host, queries, rcode string) float64 {
	report := client.Run("dnsperf", "-s", server.IPv4().String(), "-d", queries, "-e", "-c", "8", "-t", "1", "-l", strconv.Itoa(*secondsFlag))
	match := regexp.MustCompile(`(?s)Response codes: +` + rcode + ` \d+ \(100.00%\)\n.*Queries per second: +([\d.]+)`).FindStringSubmatch(report)
	if match == nil {
		tb.Fatalf("dnsperf against %s:\n%s", server.Name, report)
	}
	rate, err := strconv.ParseFloat(match[1], 64)
	check(tb, err)
	return rate
}

// BenchmarkZoneSize imports a zone into a new network of two nodes, and then has a third join.
func BenchmarkZoneSize(b *testing.B) {
	results := new(samples)
	for range *runsFlag {
		for _, v := range builds() {
			b.Run("run", func(b *testing.B) { spreadZone(b, v, results) })
		}
	}
	fmt.Printf("\nA zone of %d records. Median (range) of %d runs:\n\n%s\n", *recordsFlag, *runsFlag, results.table())
}

func spreadZone(b *testing.B, v build, results *samples) {
	l := lab.New(b, lab.Large)
	nodes, file := v.crowd(l, 3, "--zone-listen", "127.0.0.1"), zoneFile(*recordsFlag)
	owner, second, third := nodes[0], nodes[1].Start(), nodes[2]
	l.WaitSettled(lab.Patience, owner, second)
	idle, _ := second.Memory()
	await := func(who string, d *lab.Daemon, start time.Time) {
		l.Wait("the zone to replicate", settlePatience, func() bool {
			info, _ := d.Request(http.MethodGet, "/api/zones/"+benchZone, "")
			return strings.Contains(info, fmt.Sprintf(`"records":%d,`, *recordsFlag+3))
		})
		results.add("until "+who+" serves all, s", v.column, time.Since(start).Seconds())
		now, peak := d.Memory()
		results.add("the extra memory of "+who+" then, MB", v.column, float64(now-idle)/1e6)
		results.add("the extra memory of "+who+" at its peak, MB", v.column, float64(peak-idle)/1e6)
	}

	start := time.Now()
	importZone(b, owner, file)
	results.add("import, s", v.column, time.Since(start).Seconds())
	await("the second node", second, start)
	second.Stop()
	await("a newcomer", third.Launch(), time.Now())
	third.Stop()
	owner.Stop()

	results.add("start with the zone, s", v.column, second.Start().Uptime().Seconds())
	if got := second.Host.Run("dig", "@127.0.0.1", "+short", "host257."+benchZone); got != "10.0.1.1" {
		b.Fatalf("host257 is %q", got)
	}
}
