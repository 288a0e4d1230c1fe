package vpn

import (
	"bytes"
	crand "crypto/rand"
	"maps"
	"net/netip"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/node/transport"
	"github.com/mudler/edgevpn/pkg/node/udp"
	"github.com/mudler/edgevpn/pkg/vpn/path"
)

// Another tunnel may run through ours, as VXLAN or WireGuard between two members
// does. The addresses inside it look like the best path, and would be a loop.
//
// A trace finds that out whatever the other tunnel is, and whether or not it encrypts:
// it sends a few datagrams whose sizes rise by random steps. Wrapping adds the same to
// each, so if packets that rise by those steps then come out of our interface, they are these.
const (
	traceSteps = 7
	// A step is up to longestStep times traceUnit, which is as coarse as ciphers pad.
	// As the sizes rise, no kernel joins two of the datagrams.
	traceUnit, longestStep = 16, 8
	stepBits               = 4
	firstTracer            = 192
	// Full packets and acknowledgements lie outside these sizes, and may come in between.
	smallestWrapped, largestWrapped = firstTracer + 28, 1279

	// tracerPrefix is no type of datagram, and is not QUIC's either.
	tracerPrefix = "\x00tracer\x00"

	// A trace is looked out for during traceLife. What it finds holds for
	// nestedFor, and a peer that still uses the address renews it after retraceAfter.
	traceLife    = 5 * time.Second
	nestedFor    = 2 * time.Minute
	retraceAfter = time.Minute

	tracesPerSecond, tracesBurst = 1, 16 // that one peer's probes cause
	maxTraced                    = 16384
)

func isTracer(datagram []byte) bool { return bytes.HasPrefix(datagram, []byte(tracerPrefix)) }

// steps follows the sizes of packets.
type steps struct {
	last      int
	signature uint32 // the latest steps that a trace could have made
}

// follow takes the next size, and reports whether the signature is that of a whole trace.
func (s *steps) follow(size int) bool {
	if size < smallestWrapped || size > largestWrapped {
		return false
	}
	step := size - s.last
	if s.last = size; step <= 0 || step > longestStep*traceUnit || step%traceUnit != 0 {
		s.signature = 0
		return false
	}
	s.signature = (s.signature<<stepBits | uint32(step/traceUnit)) & (1<<(traceSteps*stepBits) - 1)
	return s.signature>>((traceSteps-1)*stepBits) != 0
}

// newTrace returns the datagrams of a trace, and its signature.
func newTrace() (datagrams [][]byte, signature uint32) {
	noise := make([]byte, firstTracer+traceSteps*longestStep*traceUnit) // which no tunnel can compress
	var random [traceSteps]byte
	crand.Read(noise)
	crand.Read(random[:])
	copy(noise, tracerPrefix)
	size := firstTracer
	datagrams = append(datagrams, noise[:size])
	for _, r := range random {
		step := 1 + int(r)%longestStep
		size, signature = size+step*traceUnit, signature<<stepBits|uint32(step)
		datagrams = append(datagrams, noise[:size])
	}
	return datagrams, signature
}

// tracer knows which addresses lie behind the tunnel itself.
type tracer struct {
	mu       sync.Mutex
	pending  map[uint32]sentTrace // by signature
	traced   map[netip.Addr]time.Time
	nested   map[netip.Addr]time.Time
	prunedAt time.Time
}

type sentTrace struct {
	to netip.Addr
	at time.Time
}

func (t *tracer) isNested(addr netip.Addr) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Since(t.nested[addr]) < nestedFor
}

func (t *tracer) expect(signature uint32, to netip.Addr) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if t.pending == nil {
		t.pending, t.traced, t.nested = map[uint32]sentTrace{}, map[netip.Addr]time.Time{}, map[netip.Addr]time.Time{}
	}
	if now.Sub(t.prunedAt) > traceLife {
		t.prunedAt = now
		old := func(_ netip.Addr, at time.Time) bool { return now.Sub(at) > nestedFor }
		maps.DeleteFunc(t.traced, old)
		maps.DeleteFunc(t.nested, old)
		maps.DeleteFunc(t.pending, func(_ uint32, s sentTrace) bool { return now.Sub(s.at) > traceLife })
	}
	if len(t.pending) < maxTraced {
		t.pending[signature] = sentTrace{to, now}
	}
	if len(t.traced) < maxTraced {
		t.traced[to] = now
	}
}

// found notes that a trace has come out of the interface, and returns where it was sent to.
func (t *tracer) found(signature uint32) (_ netip.Addr, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	sent := t.pending[signature]
	delete(t.pending, signature)
	if ok = time.Since(sent.at) < traceLife && len(t.nested) < maxTraced; ok {
		t.nested[sent.to] = time.Now()
	}
	return sent.to, ok
}

// mayNest reports whether anything on the host could lead our datagrams into the tunnel.
func (v *VPN) mayNest() bool {
	if v.Interface() == "" {
		return false
	}
	v.place.mu.Lock()
	defer v.place.mu.Unlock()
	// With a Router, the user's own routes lead there.
	return v.config.Router.IsValid() || v.place.interfacesLocked().Without(v.Interface()).MayWrap()
}

// trace sends a trace by a direct way, and reports whether there was a need to.
func (v *VPN) trace(way path.Way) bool {
	if !v.mayNest() {
		return false
	}
	datagrams, signature := newTrace()
	var trains []udp.Train
	for _, datagram := range datagrams {
		trains = append(trains, udp.Train{Endpoint: way.Endpoint, Local: way.Local, Data: datagram, Stride: len(datagram)})
	}
	v.tracer.expect(signature, way.Endpoint.Addr())
	v.controlMu.Lock() // two traces must not mingle
	defer v.controlMu.Unlock()
	v.controlOut.sender.Send(trains)
	return true
}

// traceNew is trace for a way that is about to be used. The tunnel that it leads
// through may be so new that the monitor has not told of its interface.
func (v *VPN) traceNew(way path.Way) bool {
	v.place.forgetInterfaces()
	return v.trace(way)
}

// traceIfDue is trace, unless the way's address has had one of late.
func (v *VPN) traceIfDue(way path.Way) {
	v.tracer.mu.Lock()
	last := v.tracer.traced[way.Endpoint.Addr()]
	v.tracer.mu.Unlock()
	if time.Since(last) > retraceAfter && (v.usable(way.Endpoint) || v.tracer.isNested(way.Endpoint.Addr())) {
		v.trace(way)
	}
}

func farEnd(conn network.Conn) netip.AddrPort {
	if end, isIP := transport.Endpoint(conn.RemoteMultiaddr()); isIP && !isCircuit(conn) {
		return end
	}
	return netip.AddrPort{}
}

// traceLink traces the far end of a connection to a member, whatever its transport.
func (v *VPN) traceLink(conn network.Conn) {
	if end := farEnd(conn); end.IsValid() && !end.Addr().IsLoopback() {
		v.traceNew(path.To(end))
	}
}

// recognise runs on the data path before a trace's last packet goes on, so
// the controllers hear of it before the reply to any probe that followed.
func (v *VPN) recognise(signature uint32) {
	addr, ok := v.tracer.found(signature)
	if !ok {
		return
	}
	v.tellAll(func(c *controller) { c.finder.Forget(addr, c.now) })
	v.spawn(func() {
		v.log.Debug("an address lies behind the tunnel itself, and is no path", zap.Stringer("address", addr))
		for _, conn := range v.node.Host().Network().Conns() {
			if farEnd(conn).Addr() == addr {
				_ = conn.Close()
			}
		}
	})
}
