package bench

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

// delivered is what arrived at one end of an iperf3 run.
type delivered struct {
	Bytes   float64 `json:"bytes"`
	Seconds float64 `json:"seconds"`
}

// startIperf has the first spoke send to the hub. The function that it returns
// waits for the end, and adds up what arrived in both directions.
func (s *star) startIperf(tb testing.TB, seconds int, args ...string) (wait func() delivered) {
	server := s.hub.Spawn("iperf3", "--server", "--one-off", "--forceflush", "--interval", "0")
	server.WaitLog("listening", lab.Patience)
	client := s.spokes[0].Spawn("iperf3",
		append([]string{"--client", s.address.String(), "--json", "--interval", "0", "--time", strconv.Itoa(seconds)}, args...)...)
	server.WaitLog("connected to", lab.Patience)

	return func() delivered {
		var report struct {
			Error string `json:"error"`
			End   struct {
				Forward delivered `json:"sum_received"`
				Reverse delivered `json:"sum_received_bidir_reverse"`
			} `json:"end"`
		}
		client.Wait(time.Duration(seconds)*time.Second + lab.Patience)
		server.Kill()
		if err := json.Unmarshal([]byte(client.Log()), &report); err != nil || report.End.Forward.Bytes == 0 {
			tb.Fatalf("iperf3 delivered nothing over %s: %s (%v)", s.name, report.Error, err)
		}
		return delivered{Bytes: report.End.Forward.Bytes + report.End.Reverse.Bytes, Seconds: report.End.Forward.Seconds}
	}
}

func (d delivered) gigabitsPerSecond() float64 { return d.Bytes * 8 / 1e9 / d.Seconds }

var echoTime = regexp.MustCompile(`time=([0-9.]+) ms\n`)

// ping returns the round trips from the first spoke to the hub, in ms. That of
// a lost echo is infinite.
func (s *star) ping(tb testing.TB, count int, interval time.Duration) []float64 {
	result := s.spokes[0].Try("ping", "-n", "-W1", "-c", strconv.Itoa(count), "-i", fmt.Sprint(interval.Seconds()), s.address.String())
	var trips []float64
	for _, match := range echoTime.FindAllStringSubmatch(result.Stdout, -1) {
		trip, err := strconv.ParseFloat(match[1], 64)
		check(tb, err)
		trips = append(trips, trip)
	}
	if len(trips) == 0 {
		tb.Fatalf("ping over %s: %v", s.name, result)
	}
	for len(trips) < count {
		trips = append(trips, math.Inf(1))
	}
	return trips
}

// machineCPU returns the time that all cores have spent at work.
func machineCPU(tb testing.TB) time.Duration {
	const tick = 10 * time.Millisecond
	stat, err := os.ReadFile("/proc/stat")
	check(tb, err)
	var user, nice, system, idle, iowait, irq, softirq int64
	_, err = fmt.Sscan(strings.TrimPrefix(string(stat), "cpu"), &user, &nice, &system, &idle, &iowait, &irq, &softirq)
	check(tb, err)
	return time.Duration(user+nice+system+irq+softirq) * tick
}
