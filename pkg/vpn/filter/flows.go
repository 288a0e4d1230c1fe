package filter

import (
	"maps"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/mudler/edgevpn/pkg/trust/policy"
)

const (
	// MaxFlows bounds the flows and fragmented packets that a filter follows.
	// Past it, a table that has its reserve gives up an old entry for a new one.
	MaxFlows = 1 << 18
	// MaxPeerFlows bounds each of a peer's three tables: the flows that we
	// opened, those that it opened, and its fragmented packets.
	MaxPeerFlows = 1 << 15
	reserve      = 128

	// How long an entry outlives its last packet.
	tcpIdle     = 5 * 24 * time.Hour
	udpIdle     = 3 * time.Minute
	briefIdle   = 30 * time.Second // an unanswered SYN, an echo, fragments
	closingIdle = 2 * time.Minute

	// evictionSample is how many entries compete to be dropped from a full table.
	evictionSample = 8
)

// flowKey names a flow, or a fragmented packet with its ID as the ports.
type flowKey struct {
	local, remote         [16]byte
	localPort, remotePort uint16
	protocol              policy.Protocol
	isIPv4                bool
}

func (h *header) sentKey() flowKey {
	return flowKey{h.source.As16(), h.destination.As16(), h.sourcePort, h.destinationPort, h.protocol, h.source.Is4()}
}

func (h *header) receivedKey() flowKey {
	return flowKey{h.destination.As16(), h.source.As16(), h.destinationPort, h.sourcePort, h.protocol, h.source.Is4()}
}

func (h *header) fragmentKey() flowKey {
	return flowKey{h.destination.As16(), h.source.As16(), uint16(h.fragmentID >> 16), uint16(h.fragmentID), 0, h.source.Is4()}
}

// idle is how long the flow lasts if this packet is its last.
func (h *header) idle() time.Duration {
	switch {
	case h.role != continues:
		return briefIdle
	case h.protocol == policy.TCP:
		return tcpIdle
	}
	return udpIdle
}

// routedIf returns a if the packet is routed, and else the zero address, which stands for the member itself.
func routedIf(routed bool, a netip.Addr) netip.Addr {
	if routed {
		return a
	}
	return netip.Addr{}
}

// moment is a time in whole seconds since the filter was made, so that a busy
// flow's entry is written once a second.
type moment uint32

func (m moment) add(d time.Duration) moment { return m + moment(d/time.Second) }

type entry struct {
	expires   moment
	routed    bool   // we opened it to an address behind the peer
	closing   bool   // a FIN or a reset has passed, so further packets do not make it last for days
	inspected uint16 // of a fragmented packet: see header
	asked     uint16 // the port to which a question to a group went
}

// table holds entries of one kind for one peer. The gate's lock guards it.
type table struct {
	entries map[flowKey]entry
	total   *atomic.Int64 // of the whole filter
}

func (t *table) find(k flowKey, now moment) (entry, bool) {
	e, ok := t.entries[k]
	return e, ok && e.expires >= now
}

// touch extends a flow for the packet h, and reports whether there is one.
func (t *table) touch(k flowKey, h *header, now moment) bool {
	e, ok := t.find(k, now)
	if !ok {
		return false
	}
	next := entry{expires: now.add(h.idle()), routed: e.routed}
	if next.closing = h.role == closes || e.closing && h.role != opens; next.closing {
		next.expires = now.add(closingIdle)
	}
	if next != e {
		t.entries[k] = next
	}
	return true
}

func (t *table) put(k flowKey, e entry) {
	if t.entries == nil {
		t.entries = map[flowKey]entry{}
	}
	if _, held := t.entries[k]; !held {
		if size := len(t.entries); size >= MaxPeerFlows || size >= reserve && t.total.Load() >= MaxFlows {
			t.evict()
		}
		t.total.Add(1)
	}
	t.entries[k] = e
}

// evict drops whichever of a few random entries would expire first.
func (t *table) evict() {
	var victim flowKey
	soonest, seen := ^moment(0), 0
	for k, e := range t.entries {
		if e.expires <= soonest {
			victim, soonest = k, e.expires
		}
		if seen++; seen == evictionSample {
			break
		}
	}
	t.remove(victim)
}

func (t *table) remove(k flowKey) {
	if _, held := t.entries[k]; held {
		delete(t.entries, k)
		t.total.Add(-1)
	}
}

// sweep drops what has expired by now, and returns how much is left.
func (t *table) sweep(now moment) int {
	before := len(t.entries)
	maps.DeleteFunc(t.entries, func(_ flowKey, e entry) bool { return e.expires < now })
	t.total.Add(int64(len(t.entries) - before))
	if len(t.entries) == 0 {
		t.entries = nil // a map keeps its memory
	}
	return len(t.entries)
}
