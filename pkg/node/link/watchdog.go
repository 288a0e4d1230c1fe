package link

import (
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/node/transport"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// The watchdog counts ticks and not time, so a node that was itself stopped or
// starved does not blame its peers.
const (
	tick = 500 * time.Millisecond

	stallTicks  = 3   // without an answer, plus the allowance: dial a replacement
	lostTicks   = 8   // likewise: no longer connected, and closed if there is a replacement
	giveUpTicks = 60  // closed; until then its streams survive an outage
	redialTicks = 4   // between tries to replace it
	spareTicks  = 6   // a link that a better one has made needless is closed
	idleTicks   = 120 // a peer that nobody keeps or uses is let go

	// A link is pinged when it falls silent after a tick with busyPackets, when
	// unansweredPackets have gone out with nothing back, or, without QUIC's
	// acknowledgements, when anything has for unansweredTicks. An idle one never is.
	busyPackets       = 8
	unansweredPackets = 3
	unansweredTicks   = 60

	maxAllowance = 10 * time.Second
)

// activity is what the watchdog remembers of a link's traffic.
type activity struct {
	heard, sent uint64 // the counts when something last arrived
	busy        bool
	silent      int // ticks since then
	waiting     bool
	waited      int // ticks since an answer became due
}

func (l *link) traffic() (heard, sent uint64) {
	if l.quic != nil {
		stats := l.quic.ConnectionStats()
		return stats.PacketsReceived, stats.PacketsSent
	}
	return l.reads.Load(), l.writes.Load()
}

// allowance is four round trips as they have lately been. Replacing a link that
// is only slow, through a full queue or a busy peer, would add to the load.
func (l *link) allowance() time.Duration {
	rtt := l.rtt
	if l.quic != nil {
		stats := l.quic.ConnectionStats()
		rtt = stats.SmoothedRTT + stats.MeanDeviation
	}
	return min(4*rtt, maxAllowance)
}

// expectLocked notes that the peer now owes us an answer.
func (l *link) expectLocked() {
	if heard, sent := l.traffic(); !l.waiting || heard != l.heard {
		l.activity = activity{heard: heard, sent: sent, waiting: true}
	}
}

func (l *link) probeLocked() {
	l.expectLocked()
	l.pings, l.pingAt = l.pings+1, time.Now()
	// The time makes the packet long enough for a restarted peer to answer it
	// with a QUIC stateless reset.
	l.send(protocol.LinkMessage{Ping: l.pings, Time: l.pingAt.UnixMilli()})
}

// Probe tests the links to p now, and those to the relays that they cross.
func (m *Manager) Probe(p peer.ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.probeLocked(p, true)
}

func (m *Manager) probeLocked(p peer.ID, relaysToo bool) {
	r := m.peers[p]
	if r == nil {
		return
	}
	for _, l := range r.links {
		if !l.waiting {
			l.probeLocked()
		}
		if relay, _ := transport.RelayOf(l.conn.RemoteMultiaddr()); relay != "" && relaysToo {
			m.probeLocked(relay, false)
		}
	}
}

// ProbeAll tests every link now. A QUIC link follows us to a new address or
// NAT mapping as soon as the ping arrives from there.
func (m *Manager) ProbeAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, l := range m.links {
		l.probeLocked()
	}
}

func (m *Manager) watch() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			m.inspect(m.config.Welcome())
		case <-m.ctx.Done():
			return
		}
	}
}

func (m *Manager) inspect(welcome bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sweepStrangersLocked(welcome)
	for p, r := range m.peers {
		for _, l := range slices.Clone(r.links) {
			m.checkPulseLocked(l)
			m.checkAddressLocked(l)
			m.retireLocked(r, l)
		}
		m.checkIdleLocked(r)
		if len(r.links) == 0 && len(r.attempts) == 0 && r.keeps == 0 {
			delete(m.peers, p)
		}
	}
}

func (m *Manager) checkPulseLocked(l *link) {
	heard, sent := l.traffic()
	if heard != l.heard {
		l.activity = activity{heard: heard, sent: sent, busy: heard-l.heard >= busyPackets}
		m.setHealthLocked(l, healthy)
		return
	}
	l.silent++
	if !l.waiting {
		unanswered := sent - l.sent
		if l.busy || l.doubted != 0 || unanswered >= unansweredPackets || l.quic == nil && unanswered > 0 && l.silent > unansweredTicks {
			l.probeLocked()
		}
		return
	}
	l.waited++
	switch late := l.waited - int(l.allowance()/tick); {
	case late >= lostTicks:
		m.setHealthLocked(l, lost)
	case late >= stallTicks:
		m.setHealthLocked(l, stalled)
	}
}

func (m *Manager) setHealthLocked(l *link, h health) {
	if l.health == h {
		return
	}
	if l.health == healthy {
		m.counters.stalls.Add(1)
	}
	l.health = h
	m.changedLocked()
}

// checkAddressLocked tells a peer that its packets now come from elsewhere,
// which is the only way for it to learn that its NAT has moved it.
func (m *Manager) checkAddressLocked(l *link) {
	if l.quic == nil || l.silent > 0 {
		return
	}
	if now := remoteEndpoint(l.conn); now != l.told {
		l.told = now
		l.send(protocol.LinkMessage{Observed: now})
		m.changedLocked()
	}
}

// retireLocked closes l if it is dead or needless, and replaces it if it may be dead.
func (m *Manager) retireLocked(r *remote, l *link) {
	best := r.best()
	replaced := best != nil && best != l && best.health == healthy
	rivalled := slices.ContainsFunc(r.links, func(other *link) bool { return other.instance != l.instance })
	switch {
	case l.health == healthy && replaced && l.carries() && !rivalled && !m.pinnedLocked(l, l.kind < best.kind):
		if l.spare++; l.spare >= spareTicks {
			m.closeLocked(l.conn)
		}
	case l.health == healthy:
		l.spare = 0
	case l.doubted != 0, l.health == lost && (replaced || rivalled || !l.carries()), l.waited >= giveUpTicks:
		m.closeLocked(l.conn)
	case best == l && (l.waited-stallTicks)%redialTicks == 0:
		p := l.conn.RemotePeer()
		m.goLocked(func() { m.redial(p) })
	}
}

// pinnedLocked reports whether l has a stream that closing it would cut.
func (m *Manager) pinnedLocked(l *link, exceptMovable bool) bool {
	for _, s := range l.conn.GetStreams() {
		id := s.Protocol()
		if id != protocol.HelloProtocol && !strings.HasPrefix(string(id), "/ipfs/id/") && (!exceptMovable || !m.movable[id]) {
			return true
		}
	}
	return false
}

func (m *Manager) neededLocked(r *remote) bool {
	return r.keeps > 0 || slices.ContainsFunc(r.links, func(l *link) bool {
		return !l.carries() || l.report.Seen || m.pinnedLocked(l, false)
	})
}

// checkIdleLocked offers to close. The peer does so if it has no use for the
// link either; if it has, it will make the same offer when that ends.
func (m *Manager) checkIdleLocked(r *remote) {
	if m.neededLocked(r) {
		r.unused = 0
	} else if r.unused++; r.unused == idleTicks {
		for _, l := range r.links {
			l.send(protocol.LinkMessage{Idle: true})
		}
	}
}
