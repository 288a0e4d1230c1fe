package bench

import (
	"fmt"
	"maps"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

// BenchmarkHub has one peer, and then all of them at once, send to one node.
func BenchmarkHub(b *testing.B) {
	peers := size(50)
	l := lab.New(b, lab.Large)
	stars := contenders(b, l, l.Routed, peers)

	results := new(samples)
	for range *runsFlag {
		for _, s := range stars {
			one, before := s.gather(b, s.spokes[:1]), s.receivedBySocket()
			all := s.gather(b, s.spokes)
			results.add("one peer sends, Gbit/s", s.name, one)
			results.add(fmt.Sprint(peers, " peers send, Gbit/s in total"), s.name, all)
			results.add("the second as a share of the first, %", s.name, 100*all/one)
			if len(before) > 0 {
				results.add("the most that one socket got of it, %", s.name, largestShare(before, s.receivedBySocket()))
			}
		}
	}
	fmt.Printf("\nA hub. Median (range) of %d runs of %d s:\n\n%s\n", *runsFlag, *secondsFlag, results.table())
}

// receivedBySocket returns the hub's counters for its sockets, if it has any. One core at a time reads a socket and decrypts what it gets.
func (s *star) receivedBySocket() map[string]uint64 {
	if len(s.daemons) == 0 {
		return nil
	}
	counters := s.daemons[0].Status().Counters
	maps.DeleteFunc(counters, func(name string, _ uint64) bool { return !strings.HasPrefix(name, "udp_socket_") })
	return counters
}

func largestShare(before, after map[string]uint64) (percent float64) {
	var most, sum uint64
	for name, count := range after {
		most, sum = max(most, count-before[name]), sum+count-before[name]
	}
	return 100 * float64(most) / float64(sum)
}

// gather returns the rate, in Gbit/s, at which the hub receives one TCP stream
// from each of the spokes. With iperf3, a process for each end of each stream
// would take the processor from the tunnel.
func (s *star) gather(tb testing.TB, spokes []*lab.Host) float64 {
	const warmUp = 500 * time.Millisecond
	listener := s.hub.Listen("tcp", netip.AddrPortFrom(s.address, 0).String())
	var senders, receivers []net.Conn
	for _, spoke := range spokes {
		senders = append(senders, spoke.Dial("tcp", listener.Addr().String()))
		in, err := listener.Accept()
		check(tb, err)
		receivers = append(receivers, in)
	}

	var (
		arrived atomic.Int64
		streams sync.WaitGroup
	)
	for i := range spokes {
		streams.Go(func() { pump(senders[i].Write, new(atomic.Int64)) })
		streams.Go(func() { pump(receivers[i].Read, &arrived) })
	}
	time.Sleep(warmUp)
	before, start := arrived.Load(), time.Now()
	time.Sleep(time.Duration(*secondsFlag) * time.Second)
	got := delivered{Bytes: float64(arrived.Load() - before), Seconds: time.Since(start).Seconds()}

	for _, conn := range append(receivers, senders...) {
		_ = conn.Close()
	}
	streams.Wait()
	return got.gigabitsPerSecond()
}

// pump reads or writes until the connection is closed.
func pump(move func([]byte) (int, error), total *atomic.Int64) {
	buffer := make([]byte, 128<<10)
	for {
		n, err := move(buffer)
		total.Add(int64(n))
		if err != nil {
			return
		}
	}
}
