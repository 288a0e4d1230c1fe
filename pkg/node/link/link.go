package link

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/quic-go/quic-go"

	"github.com/mudler/edgevpn/internal/order"
	"github.com/mudler/edgevpn/pkg/node/transport"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// outboxSize bounds the link messages that wait for a peer that does not read.
const outboxSize = 16

// Info describes a link.
type Info struct {
	Peer     peer.ID
	ID       uint64 // the same at both ends, and new for each connection
	Kind     transport.Kind
	Outbound bool
	Addr     ma.Multiaddr   // where it was dialled or came from
	Remote   netip.AddrPort // where the peer is now; zero for a circuit
	Observed netip.AddrPort // where the peer sees us; zero for a circuit
	Limited  bool           // a circuit through a relay that caps time and bytes
	Stalled  bool           // it has not answered for a second or more
	Relay    bool           // the peer is willing to relay
	Guest    bool           // the peer is one
	RTT      time.Duration
	// ClockOffset is how far our clock is ahead of the peer's.
	ClockOffset time.Duration
}

// health says how long a link has kept us waiting.
type health int

const (
	lost    health = iota // no longer counts as connected
	stalled               // new streams wait for a replacement
	healthy
)

// link is an admitted connection.
type link struct {
	conn     network.Conn
	quic     *quic.Conn // nil for other transports
	control  network.Stream
	id       uint64
	kind     transport.Kind
	limited  bool
	instance uint64 // of the peer
	relay    bool
	hybrid   bool
	outbox   chan protocol.LinkMessage
	gone     chan struct{}

	tokenless, guest bool // as in greeter

	// Completed reads and started writes on its streams. They stand in for
	// packet counts on transports that have none.
	reads, writes atomic.Uint64

	// The manager's lock guards the rest.
	activity
	health   health
	rtt      time.Duration
	peerTime time.Time // the peer's clock...
	heardAt  time.Time // ...and ours at that moment, for its monotonic part
	observed netip.AddrPort
	told     netip.AddrPort // what the peer last heard of its own address
	pings    uint64
	pingAt   time.Time
	spare    int // ticks for which a better link has made it needless

	// doubted is the ping whose answer would show that the peer's process is
	// still running, although another with its identity has since connected.
	doubted uint64
	standby bool               // it leads to the later of two nodes with one identity
	report  protocol.Duplicate // what the peer says about our identity
}

func newLink(s network.Stream, g greeter, theirs protocol.Greeting, rtt time.Duration) *link {
	l := &link{
		conn: s.Conn(), id: linkID(g.HelloTranscript), kind: transport.KindOf(s.Conn().RemoteMultiaddr()), limited: s.Conn().Stat().Limited,
		instance: theirs.Instance, hybrid: theirs.Hybrid, relay: theirs.Relay && !g.guest, health: healthy, rtt: rtt, tokenless: g.tokenless, guest: g.guest,
		outbox: make(chan protocol.LinkMessage, outboxSize), gone: make(chan struct{}),
	}
	l.conn.As(&l.quic)
	l.control = &stream{Stream: s, link: l}
	l.told = remoteEndpoint(l.conn)
	l.noteClock(theirs.Time)
	l.noteObserved(theirs.Observed)
	return l
}

// remoteEndpoint follows a QUIC connection that has moved to a new address.
func remoteEndpoint(c network.Conn) netip.AddrPort {
	if q := (*quic.Conn)(nil); c.As(&q) {
		now, _ := q.RemoteAddr().(*net.UDPAddr)
		return netip.AddrPortFrom(now.AddrPort().Addr().Unmap(), now.AddrPort().Port())
	}
	if transport.KindOf(c.RemoteMultiaddr()) == transport.Circuit {
		return netip.AddrPort{}
	}
	endpoint, _ := transport.Endpoint(c.RemoteMultiaddr())
	return endpoint
}

func (l *link) noteClock(unixMilli int64) {
	l.peerTime, l.heardAt = time.UnixMilli(unixMilli).Add(l.rtt/2), time.Now()
}

func (l *link) noteObserved(at netip.AddrPort) (changed bool) {
	at = netip.AddrPortFrom(at.Addr().Unmap().WithZone(""), at.Port())
	if !at.IsValid() || l.kind == transport.Circuit || at == l.observed || l.guest {
		return false
	}
	l.observed = at
	return true
}

func (l *link) infoLocked() Info {
	return Info{
		Peer: l.conn.RemotePeer(), ID: l.id, Kind: l.kind, Outbound: transport.Outbound(l.conn),
		Addr: l.conn.RemoteMultiaddr(), Remote: remoteEndpoint(l.conn), Observed: l.observed,
		Limited: l.limited, Stalled: l.health != healthy, Relay: l.relay, Guest: l.guest, RTT: l.roundTrip(),
		ClockOffset: time.Since(l.peerTime.Add(time.Since(l.heardAt))),
	}
}

func (l *link) roundTrip() time.Duration {
	if l.quic != nil {
		return l.quic.ConnectionStats().MinRTT
	}
	return l.rtt
}

// carries reports whether streams may use the link.
func (l *link) carries() bool { return !l.standby && !l.report.Standby }

// beats orders links. Both ends agree on it while both links are healthy.
func (l *link) beats(other *link) bool {
	return cmp.Or(
		order.Bools(l.doubted == 0, other.doubted == 0),
		cmp.Compare(l.health, other.health),
		order.Bools(!l.limited, !other.limited),
		cmp.Compare(l.kind, other.kind),
		cmp.Compare(l.id, other.id),
	) > 0
}

// send queues msg, or drops it if the peer has stopped reading.
func (l *link) send(msg protocol.LinkMessage) {
	select {
	case l.outbox <- msg:
	default:
	}
}

func (l *link) writeMessages() {
	for {
		select {
		case msg := <-l.outbox:
			if protocol.WriteFrame(l.control, msg) != nil {
				return
			}
		case <-l.gone:
			return
		}
	}
}

func (m *Manager) readMessages(l *link) {
	for {
		msg, err := protocol.ReadFrame[protocol.LinkMessage](l.control, protocol.MaxLinkFrame)
		m.mu.Lock()
		open := m.links[l.conn] == l
		if err != nil {
			m.closeLocked(l.conn)
		} else if open {
			m.handleLocked(l, msg)
		}
		m.mu.Unlock()
		if errors.Is(err, protocol.ErrBadFrame) {
			m.counters.junk.Add(1)
		}
		if err != nil || !open {
			return
		}
	}
}

func (m *Manager) handleLocked(l *link, msg protocol.LinkMessage) {
	r := m.peers[l.conn.RemotePeer()]
	m.setHealthLocked(l, healthy)
	if msg.Ping != 0 {
		l.send(protocol.LinkMessage{Pong: msg.Ping, Time: time.Now().UnixMilli(), Observed: remoteEndpoint(l.conn)})
	}
	if l.noteObserved(msg.Observed) {
		m.changedLocked()
	}
	if msg.Pong != 0 && msg.Pong == l.pings {
		l.rtt = min(l.rtt, time.Since(l.pingAt))
		l.noteClock(msg.Time)
	}
	if l.doubted != 0 && msg.Pong >= l.doubted {
		m.duplicateConfirmedLocked(r, l)
	}
	if msg.Duplicate != nil && *msg.Duplicate != l.report {
		l.report = *msg.Duplicate
		m.changedLocked()
	}
	if msg.Idle && r.unused >= idleTicks/2 && !m.neededLocked(r) {
		m.counters.idleClosed.Add(1)
		m.closeLocked(l.conn)
	}
}
