package bench

import (
	"flag"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/lab"
)

var (
	linksFlag = flag.String("links", "^[^(]*$",
		"a regular `expression` for the rows of BenchmarkLinks, which are named like \"100M 40ms 0.1% relayed\" and \"1000M 150ms 0% tcp (before)\"")
	congestionFlag = flag.String("congestion", "bbr", "the TCP congestion `control` of all hosts in BenchmarkLinks")
	streamsFlag    = flag.Int("streams", 1, "how many TCP streams fill each link in BenchmarkLinks")
	reorderFlag    = flag.Float64("reorder", 0, "the `percentage` of packets that come 5 ms late in BenchmarkLinks")
)

// route is how the two ends of a row reach each other.
type route string

const (
	bareRoute    route = "bare"
	directRoute  route = "direct"
	relayedRoute route = "relayed"
	// UDP is blocked at the host with the emulated link. It sends, except in tcpRelayDown.
	tcpRoute     route = "tcp"
	tcpRelayUp   route = "tcp-relay-up"
	tcpRelayDown route = "tcp-relay-down"
)

func (r route) overTCP() bool { return strings.HasPrefix(string(r), string(tcpRoute)) }

// setting is all that a row needs hosts of its own for.
type setting struct {
	megabits  int64 // 0 for a plain link, with no emulator
	roundTrip time.Duration
	route     route
	before    bool // the nodes are of the release
}

type linkRow struct {
	setting
	lossPercent float64
}

func (r linkRow) String() string {
	name := fmt.Sprintf("%dM %dms %g%% %s", r.megabits, r.roundTrip.Milliseconds(), r.lossPercent, r.route)
	if r.megabits == 0 {
		name = "unlimited " + string(r.route)
	}
	if r.before {
		name += " (before)"
	}
	return name
}

// baseline is the bare link, or where nothing but the processor limits, the direct path.
func (r linkRow) baseline() linkRow {
	if r.before, r.route = false, bareRoute; r.megabits == 0 {
		r.route = directRoute
	}
	return r
}

// weight is the share of the machine that a row needs. Under loss only BBR comes near the rate.
func (r linkRow) weight() float64 {
	switch {
	case r.lossPercent > 0 && *congestionFlag != "bbr":
		return 1.0 / 16
	case r.megabits == 100 && r.route == bareRoute:
		return 1.0 / 8
	case r.megabits == 100:
		return 1.0 / 4
	default:
		return 1
	}
}

func chooseLinkRows(chosen *regexp.Regexp, megabits int64) (rows []linkRow) {
	conditions := []linkRow{{}}
	if megabits > 0 {
		conditions = nil
		for _, loss := range []float64{0, 0.1, 1} {
			for _, roundTrip := range []time.Duration{40 * time.Millisecond, 150 * time.Millisecond} {
				conditions = append(conditions, linkRow{setting{megabits: megabits, roundTrip: roundTrip}, loss})
			}
		}
	}
	for _, row := range conditions {
		for _, row.route = range []route{bareRoute, directRoute, relayedRoute, tcpRoute, tcpRelayUp, tcpRelayDown} {
			for _, row.before = range []bool{false, true} {
				if !chosen.MatchString(row.String()) || row.before && row.route == bareRoute {
					continue
				}
				if !slices.Contains(rows, row.baseline()) && row != row.baseline() {
					rows = append(rows, row.baseline())
				}
				rows = append(rows, row)
			}
		}
	}
	return rows
}

// lane is the hosts of one setting, on a network of their own.
type lane struct {
	link     *lab.Link
	from, to *lab.Host
	address  netip.Addr    // to's, as from uses it
	daemons  []*lab.Daemon // at the emulated link, at the other end, and the relay if there is one
}

func newLane(l *lab.Lab, s setting, number int) *lane {
	n := l.Routed()
	host := func(name string, opts ...lab.HostOption) *lab.Host {
		h := l.Host(fmt.Sprint(name, number), n, append(opts, lab.IPv4Only)...)
		h.Sysctl("net.ipv4.tcp_wmem", "4096 16384 67108864") // the usual 4 MB cannot fill the longer links
		h.Sysctl("net.ipv4.tcp_rmem", "4096 131072 134217728")
		h.Sysctl("net.ipv4.tcp_no_metrics_save", "1")
		h.Run("sh", "-c", `ip route change $(ip route show default) congctl "$0"`, *congestionFlag)
		return h
	}
	a := new(lane)
	if s.megabits > 0 {
		a.from = host("near", lab.Emulated)
		a.from.Link().Emulate(linkRow{setting: s}.conditions(0))
	} else {
		a.from = host("near")
	}
	a.link, a.to = a.from.Link(), host("far")
	if a.address = a.to.IPv4(); s.route == bareRoute {
		return a
	}
	hosts, blocked := []*lab.Host{a.from, a.to}, "meta l4proto udp"
	if s.route.overTCP() {
		a.link.Drop(blocked)
		blocked = ""
	}
	if s.route != directRoute && s.route != tcpRoute {
		hosts = append(hosts, host("relay"))
		a.link.Drop(fmt.Sprintf("ip saddr %v %s", a.address, blocked))
		a.link.Drop(fmt.Sprintf("ip daddr %v %s", a.address, blocked))
	}
	a.launch(l, hosts, s.before)
	if a.address = overlay(1); s.route == tcpRelayDown {
		a.from, a.to, a.address = a.to, a.from, overlay(0)
	}
	return a
}

// launch makes the last host the others' bootstrap peer.
func (a *lane) launch(l *lab.Lab, hosts []*lab.Host, before bool) {
	for i, h := range hosts {
		d := h.Daemon("--address", overlayPrefix(i))
		if before {
			d.Binary = l.Released()
		}
		a.daemons = append(a.daemons, d)
	}
	bootstrap := a.daemons[len(hosts)-1].Start().Bootstrap()
	for _, d := range a.daemons[:len(hosts)-1] {
		d.Args = append(d.Args, bootstrap)
		d.Launch()
	}
}

func (a *lane) waitReady(s setting) {
	if s.route == bareRoute {
		return
	}
	path := map[route]string{directRoute: "direct", relayedRoute: "relay"}[s.route]
	if s.route.overTCP() {
		path = "stream"
	}
	a.daemons[1].WaitReady()
	a.daemons[0].WaitReady()
	a.daemons[0].WaitPath(a.daemons[1], path, lab.Patience)
	a.daemons[1].WaitPath(a.daemons[0], path, lab.Patience)
	if len(a.daemons) > 2 && !s.before {
		a.daemons[2].WaitFor("envelopes", lab.Patience, func(s lab.Status) bool { return s.Counters["tunnel_relayed_bytes"] > 4*mtu })
	}
}

func (r linkRow) conditions(seed int) lab.Conditions {
	return lab.Conditions{
		Rate: r.megabits * 1e6, Delay: r.roundTrip / 2, Loss: r.lossPercent / 100,
		Reorder: *reorderFlag / 100, ReorderBy: 5 * time.Millisecond, Seed: uint64(seed),
	}
}

// mishaps adds up the counters that show a datagram dropped or a path left.
func (a *lane) mishaps() map[string]uint64 {
	sums := map[string]uint64{}
	for _, d := range a.daemons {
		for name, count := range d.Status().Counters {
			if strings.HasPrefix(name, "tunnel_drop_") || name == "tunnel_path_changes" {
				sums[strings.TrimPrefix(name, "tunnel_")] += count
			}
		}
	}
	return sums
}

// saturate starts a TCP stream.
func (a *lane) saturate(tb testing.TB) (state func() *unix.TCPInfo, stop func()) {
	listener := a.to.Listen("tcp", netip.AddrPortFrom(a.address, 0).String())
	out, _ := a.from.Dial("tcp", listener.Addr().String()).(*net.TCPConn)
	raw, err := out.SyscallConn()
	check(tb, err)
	control := func(use func(fd int) error) {
		check(tb, raw.Control(func(fd uintptr) { err = use(int(fd)) }))
		check(tb, err)
	}
	control(func(fd int) error {
		return unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, *congestionFlag)
	})
	control(func(fd int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 2<<20) })
	check(tb, out.SetLinger(0))
	repeat := func(step func([]byte) (int, error)) {
		for buffer := make([]byte, 256<<10); ; {
			if _, err := step(buffer); err != nil {
				return
			}
		}
	}
	go repeat(out.Write)
	go func() {
		if in, err := listener.Accept(); err == nil {
			defer in.Close()
			repeat(in.Read)
		}
	}()
	return func() (info *unix.TCPInfo) {
		control(func(fd int) (err error) {
			info, err = unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
			return err
		})
		return info
	}, func() { _ = out.Close() }
}

const rateColumn, pingColumn, tripColumn, busyColumn = "Mbit/s", "Median ping, ms", "The stream's round trip, ms", "Cores busy, %"

// addedColumn is the mean ping, less the link's delay and the mean wait in its queue, which the sender's TCP fills as it sees fit.
const addedColumn = "Ping outside the link, ms"

// rowRun is one run of one row.
type rowRun struct {
	linkRow
	*lane
	streams []func() *unix.TCPInfo
	pinger  *lab.Pinger
	// These are as of the start, and of the end of the warm-up.
	earlierMishaps map[string]uint64
	earlierBytes   float64
	queued         time.Duration // the sum of the samples
}

// delivered counts all that the receiver has, in order or not, since under loss what it can read comes in steps of many round trips.
func (t *rowRun) delivered() (bytes float64) {
	for _, state := range t.streams {
		info := state()
		bytes += float64(info.Bytes_acked) + float64(info.Sacked)*float64(info.Snd_mss)
	}
	return bytes
}

// measureTogether runs rows side by side.
func measureTogether(tb testing.TB, rows []linkRow, lanes map[setting]*lane, run int, results *samples) {
	var warmUp time.Duration
	var running []*rowRun
	for _, row := range rows {
		t := &rowRun{linkRow: row, lane: lanes[row.setting]}
		if t.earlierMishaps = t.mishaps(); row.megabits > 0 {
			t.link.Emulate(row.conditions(run))
		}
		running, warmUp = append(running, t), max(warmUp, 500*time.Millisecond+20*row.roundTrip)
	}
	for _, t := range running {
		for range *streamsFlag {
			state, stop := t.saturate(tb)
			defer stop()
			t.streams = append(t.streams, state)
		}
	}
	time.Sleep(warmUp)
	start, busy := time.Now(), machineCPU(tb)
	for _, t := range running {
		t.earlierBytes, t.pinger = t.delivered(), t.from.StartPing(t.address, 17*time.Millisecond)
	}
	const interval = 10 * time.Millisecond
	count := time.Duration(*secondsFlag) * time.Second / interval
	for range count {
		time.Sleep(interval)
		for _, t := range running {
			t.queued += t.link.Queued()
			results.add(t.String(), tripColumn, float64(t.streams[0]().Rtt)/1e3)
		}
	}
	elapsed, busy := time.Since(start), machineCPU(tb)-busy
	for _, t := range running {
		results.add(t.String(), rateColumn, (t.delivered()-t.earlierBytes)*8/1e6/elapsed.Seconds())
		results.add(t.String(), busyColumn, 100*busy.Seconds()/elapsed.Seconds()/float64(runtime.NumCPU()))
	}
	for _, t := range running {
		trips := t.pinger.Trips()
		if len(trips) == 0 {
			trips = append(trips, elapsed) // at the least
		}
		results.add(t.String(), pingColumn, slices.Sorted(slices.Values(trips))[len(trips)/2].Seconds()*1e3)
		var sum time.Duration
		for _, trip := range trips {
			sum += trip
		}
		results.add(t.String(), addedColumn, milliseconds(sum/time.Duration(len(trips))-t.roundTrip-t.queued/count))
		info := t.streams[0]()
		results.add(t.String(), "ms at the receive window", float64(info.Rwnd_limited)/1e3)
		results.add(t.String(), "ms at the send buffer", float64(info.Sndbuf_limited)/1e3)
		for name, count := range t.mishaps() {
			if count > t.earlierMishaps[name] {
				results.add(t.String(), name, float64(count-t.earlierMishaps[name]))
			}
		}
	}
}

// BenchmarkLinks compares one TCP stream, and a ping beside it, on each path and on the bare link.
func BenchmarkLinks(b *testing.B) {
	chosen, err := regexp.Compile(*linksFlag)
	check(b, err)
	for _, megabits := range []int64{100, 1000, 0} {
		if rows := chooseLinkRows(chosen, megabits); rows != nil {
			b.Run(strings.Fields(rows[0].String())[0], func(b *testing.B) { printLinks(rows, measureLinks(b, rows)) })
		}
	}
}

func measureLinks(tb testing.TB, rows []linkRow) *samples {
	l, lanes := lab.New(tb, lab.Large), map[setting]*lane{}
	for _, row := range rows {
		if lanes[row.setting] == nil {
			a := newLane(l, row.setting, len(lanes))
			a.from.StartPing(a.address, 250*time.Millisecond) // it opens the session, and keeps it
			lanes[row.setting] = a
		}
	}
	for s, a := range lanes {
		a.waitReady(s)
	}
	results := new(samples)
	for run := range *runsFlag {
		for rest := rows; len(rest) > 0; {
			var together []linkRow
			together, rest = fillMachine(rest)
			measureTogether(tb, together, lanes, run, results)
		}
	}
	return results
}

// fillMachine picks the first rows that can run side by side.
func fillMachine(rows []linkRow) (together, rest []linkRow) {
	var weight float64
	for _, row := range rows {
		if weight+row.weight() > 1 || slices.ContainsFunc(together, func(r linkRow) bool { return r.setting == row.setting }) {
			rest = append(rest, row)
		} else {
			together, weight = append(together, row), weight+row.weight()
		}
	}
	return together, rest
}

func printLinks(rows []linkRow, results *samples) {
	lines := [][]string{{"Row", rateColumn, "Against the baseline", pingColumn, "Above the baseline, ms", addedColumn, tripColumn, busyColumn, "Counted in all runs"}}
	for _, row := range rows {
		of := func(r linkRow, column string) []float64 { return results.values[cell{r.String(), column}] }
		rates, pings := of(row, rateColumn), of(row, pingColumn)
		var counted []string
		for _, column := range results.columns[5:] { // the counters
			var sum float64
			for _, count := range of(row, column) {
				sum += count
			}
			if sum > 0 {
				counted = append(counted, fmt.Sprintf("%s %.0f", column, sum))
			}
		}
		lines = append(lines, []string{
			row.String(), summary(rates), ratio(rates, of(row.baseline(), rateColumn)),
			summary(pings), fmt.Sprintf("%+.1f", median(pings)-median(of(row.baseline(), pingColumn))),
			fmt.Sprintf("%.1f", median(of(row, addedColumn))), figure(median(of(row, tripColumn))), figure(median(of(row, busyColumn))), strings.Join(counted, ", "),
		})
	}
	fmt.Printf("\nMedian (range) of %d runs of %d s, with %s:\n\n%s\n", *runsFlag, *secondsFlag, *congestionFlag, markdown(lines...))
}
