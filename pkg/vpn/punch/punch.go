// Package punch plans how two members meet when a NAT gives one or both of them another
// outside port for each destination, so that the plain punch of package path fails. It does no I/O.
//
// If only one NAT is like that, its member opens many sockets towards the other's endpoint, and
// the other probes ports until it meets one of them. If both are, and both hand their ports out in
// sequence, each probes the other's coming ports. Two that pick them at random cannot meet.
package punch

import (
	"math/rand/v2"
	"time"

	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// MaxSockets are opened behind a NAT that picks ports at random. Each probe then has one
	// chance in 126, and all of maxProbes miss once in 70,000 times.
	MaxSockets = 512
	maxProbes  = 1400
	// Behind one that picks them in sequence, sequenceSockets lie side by side. Every windowStride-th of
	// the coming ports is probed, so other traffic may take 480 of them first.
	sequenceSockets, windowProbes, windowStride = 32, 64, 8
	// Where both do, each end probes walkProbes ports.
	walkProbes = 128

	// OpenerInterval lies between two datagrams from the sockets.
	OpenerInterval = 5 * time.Millisecond
	// ProbeInterval lies between two probes.
	ProbeInterval = 10 * time.Millisecond
	// HeadStart lets the other end's first sockets open before they are probed for.
	HeadStart = 200 * time.Millisecond
	// Length is how long a punch goes on.
	Length = HeadStart + maxProbes*ProbeInterval

	// Samples is how many new sockets show a sequence, and longestStep is the furthest apart that its ports lie.
	Samples, longestStep = 3, 16
	firstPort, portCount = 1024, 1<<16 - 1024
)

// Round is one opener from each socket.
type Round struct {
	After time.Duration
	Hops  uint8
}

// Rounds raises the openers' hop limit for the reason of protocol.PunchHops. The first round
// lasts longest, since the next may spoil the punch where the two NATs are close.
var Rounds = [len(protocol.PunchHops)]Round{
	{0, protocol.PunchHops[0]}, {5 * time.Second, protocol.PunchHops[1]},
	{7600 * time.Millisecond, protocol.PunchHops[2]}, {10200 * time.Millisecond, protocol.PunchHops[3]},
}

// Sample is a new socket's own port, and the one that an observer saw.
type Sample struct{ Own, Seen uint16 }

// Describe completes a report from sockets that were used one after the other.
func Describe(report protocol.NATReport, samples [Samples]Sample) protocol.NATReport {
	kept := 0
	for _, s := range samples {
		if s.Own == s.Seen {
			kept++
		}
	}
	first, second := int(samples[1].Seen)-int(samples[0].Seen), int(samples[2].Seen)-int(samples[1].Seen)
	switch {
	case kept > 1 && report.Ports == protocol.PortsUnknown:
		report.Ports = protocol.PortsSame
	case max(first, second) <= longestStep && min(first, second) >= -longestStep && first*second > 0:
		step := first // other traffic may have come in between
		if second*second < first*first {
			step = second
		}
		report.Step, report.Next = int8(step), coming(samples[2].Seen, step)
	}
	return report
}

// coming returns the port that lies so far from another, within those that NATs hand out.
func coming(port uint16, by int) uint16 {
	return uint16(firstPort + (int(port)-firstPort+by%portCount+2*portCount)%portCount)
}

// Probe is one datagram from the node's own port to the other end's address.
type Probe struct {
	Port uint16
	Hops uint8 // 0 for no limit
	// New says that no earlier one went to that port, so that it takes an entry in our NAT.
	New bool
}

// Plan is one end's part.
type Plan struct {
	// Sockets are to send the Rounds to the other end's endpoint.
	Sockets int
	Probes  []Probe
}

// IsEmpty reports whether the two need no such punch, or none can work.
func (p Plan) IsEmpty() bool { return p.Sockets == 0 && len(p.Probes) == 0 }

// For returns our part. The ends must differ in leads. One that does not know its NAT's kind plays both parts.
func For(ours, theirs protocol.NATReport, leads bool, random *rand.Rand) (p Plan) {
	if ours.Ports != protocol.PortsSame && theirs.Ports != protocol.PortsSame && ours.Step != 0 && theirs.Step != 0 {
		return walk(theirs, leads)
	}
	if ours.Ports != protocol.PortsSame && theirs.Ports != protocol.PortsDiffer {
		if p.Sockets = MaxSockets; ours.Step != 0 {
			p.Sockets = sequenceSockets
		}
	}
	switch {
	case ours.Ports == protocol.PortsDiffer || theirs.Ports == protocol.PortsSame:
	case theirs.Step != 0:
		for i := range maxProbes {
			p.Probes = append(p.Probes, Probe{Port: coming(theirs.Next, i%windowProbes*windowStride*int(theirs.Step)), New: i < windowProbes})
		}
	default:
		for taken := map[uint16]bool{}; len(p.Probes) < maxProbes; {
			if port := uint16(firstPort + random.IntN(portCount)); !taken[port] {
				taken[port], p.Probes = true, append(p.Probes, Probe{Port: port, New: true})
			}
		}
	}
	return p
}

// walk has the leader probe every second of the coming ports, and the other end each. Every probe takes
// its sender's next port, so the two must cross: if other traffic has first taken a of the leader's
// ports and b of the other's, the leader's probe a+b meets the other's probe 2a+b.
func walk(theirs protocol.NATReport, leads bool) (p Plan) {
	stride := int(theirs.Step)
	if leads {
		stride *= 2
	}
	for round, hops := range append(protocol.PunchHops[:], 0, 0) {
		for i := range walkProbes {
			p.Probes = append(p.Probes, Probe{coming(theirs.Next, i*stride), hops, round == 0})
		}
	}
	return p
}
