package bench

import (
	"fmt"
	"net"
	"net/netip"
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
			one, all := s.gather(b, s.spokes[:1]), s.gather(b, s.spokes)
			results.add("one peer sends, Gbit/s", s.name, one)
			results.add(fmt.Sprint(peers, " peers send, Gbit/s in total"), s.name, all)
			results.add("the second as a share of the first, %", s.name, 100*all/one)
		}
	}
	fmt.Printf("\nA hub. Median (range) of %d runs of %d s:\n\n%s\n", *runsFlag, *secondsFlag, results.table())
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
