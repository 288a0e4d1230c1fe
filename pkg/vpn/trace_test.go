package vpn

import (
	"math/rand/v2"
	"net/netip"
	"testing"
)

func TestATraceIsKnownInAnyWrappingAndAmidBulkTraffic(t *testing.T) {
	for name, wrapped := range map[string]func(size int) int{
		"a plain route":       func(size int) int { return size + 28 },
		"VXLAN, IPv6 in IPv6": func(size int) int { return size + 48 + 70 },
		"WireGuard":           func(size int) int { return (size+28+15)/16*16 + 60 },
	} {
		for range 1000 {
			var (
				tracer tracer
				seen   steps
				to     = netip.MustParseAddr("10.244.0.2")
			)
			datagrams, signature := newTrace()
			tracer.expect(signature, to)
			for _, datagram := range datagrams {
				for _, size := range []int{DefaultMTU, 122, wrapped(len(datagram))} {
					if seen.follow(size) {
						tracer.found(seen.signature)
					}
				}
			}
			if !tracer.isNested(to) || tracer.isNested(to.Next()) {
				t.Fatalf("in %s, the trace %x showed as %x", name, signature, seen.signature)
			}
		}
	}
}

func TestOtherTrafficRarelyLooksLikeAnyTrace(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var seen steps
	alike := 0
	for range 1_000_000 {
		if seen.follow(traceUnit * random.IntN(DefaultMTU/traceUnit)) {
			alike++
		}
	}
	if alike > 2 {
		t.Errorf("%d runs of packets of random sizes had the form of a trace", alike)
	}
}
