package link

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	circuit "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"

	"github.com/mudler/edgevpn/pkg/node/transport"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// maxStrangers bounds the inbound connections that have proved nothing.
	// A member needs two round trips, so the oldest gives way to a new one.
	maxStrangers = 256
	// maxStrangerStreams bounds the streams being served on each of them.
	maxStrangerStreams = 16
	strangerTicks      = int(helloTimeout / tick)
)

// stranger is a connection that has not proved the token. The manager's lock guards it.
type stranger struct {
	inbound bool
	opened  time.Time
	ticks   int
	streams int
	greeted bool          // a hello has begun
	settled chan struct{} // closed when it is admitted or closed
}

func (m *Manager) connected(_ network.Network, c network.Conn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.strangerLocked(c)
}

// strangerLocked returns the record of c, or nil if it is a link or closed.
func (m *Manager) strangerLocked(c network.Conn) *stranger {
	if s := m.strangers[c]; s != nil || m.links[c] != nil || c.IsClosed() {
		return s
	}
	var oldest network.Conn
	inbound := 0
	for other, s := range m.strangers {
		if !s.inbound || m.exempt[other.RemotePeer()] > 0 {
			continue
		}
		if inbound++; oldest == nil || s.opened.Before(m.strangers[oldest].opened) {
			oldest = other
		}
	}
	if inbound >= maxStrangers {
		m.counters.strangersClosed.Add(1)
		m.closeLocked(oldest)
	}
	s := &stranger{inbound: !transport.Outbound(c), opened: time.Now(), settled: make(chan struct{})}
	m.strangers[c] = s
	return s
}

// accept stands in front of every inbound stream.
func (m *Manager) accept(s network.Stream) {
	m.mu.Lock()
	from := m.strangerLocked(s.Conn())
	limit := maxStrangerStreams
	if m.exempt[s.Conn().RemotePeer()] > 0 {
		limit = maxExemptStreams
	}
	full := from != nil && from.streams >= limit
	if from != nil && !full {
		from.streams++
		defer func() {
			m.mu.Lock()
			defer m.mu.Unlock()
			from.streams--
		}()
	}
	m.mu.Unlock()
	if full {
		m.counters.streamsRefused.Add(1)
		_ = s.ResetWithError(network.StreamResourceLimitExceeded)
		return
	}
	m.serve(s)
}

func (m *Manager) beginHello(c network.Conn) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.strangerLocked(c)
	if s == nil || s.greeted {
		return false
	}
	s.greeted = true
	return true
}

// admitted returns the link of c, or nil. The other end may be through with a
// hello a moment before we are, so one that is under way is waited for.
func (m *Manager) admitted(c network.Conn) *link {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.strangers[c]; s != nil && s.greeted {
		m.mu.Unlock()
		select {
		case <-s.settled:
		case <-time.After(helloTimeout):
		case <-m.ctx.Done():
		}
		m.mu.Lock()
	}
	if l := m.links[c]; l != nil && l.carries() {
		return l
	}
	return nil
}

func (m *Manager) sweepStrangersLocked(welcome bool) {
	for c, s := range m.strangers {
		r := m.peers[c.RemotePeer()]
		kept := m.exempt[c.RemotePeer()] > 0 || r != nil && r.keeps > 0 && m.isForeign(c.RemotePeer())
		if s.ticks++; s.ticks < strangerTicks || kept || !s.inbound && (welcome || carriesCircuit(c)) {
			continue
		}
		if s.inbound {
			m.counters.strangersClosed.Add(1)
		}
		m.closeLocked(c)
	}
}

func carriesCircuit(c network.Conn) bool {
	return slices.ContainsFunc(c.GetStreams(), func(s network.Stream) bool {
		return s.Protocol() == circuit.ProtoIDv2Hop || s.Protocol() == circuit.ProtoIDv2Stop
	})
}

// DropForeign closes the connections that we made to non-members. Unlike links
// they cannot be asked whether they survived a change of network.
func (m *Manager) DropForeign() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for c, s := range m.strangers {
		if !s.inbound && m.isForeign(c.RemotePeer()) && m.exempt[c.RemotePeer()] == 0 {
			m.closeLocked(c)
		}
	}
}

// isForeign reports whether p has identified itself as no EdgeVPN node.
func (m *Manager) isForeign(p peer.ID) bool {
	spoken, _ := m.host.Peerstore().GetProtocols(p)
	return len(spoken) > 0 && !slices.Contains(spoken, protocol.HelloProtocol)
}

// Foreign reports whether p is connected, and is no EdgeVPN node: a DHT server
// or a public relay.
func (m *Manager) Foreign(p peer.ID) bool {
	return m.host.Network().Connectedness(p) == network.Connected && m.isForeign(p)
}
