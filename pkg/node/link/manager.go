// Package link turns libp2p connections into links: connections whose other
// end has proved that it holds the token. It admits them, picks the best one
// for each new stream, notices dead ones within seconds, and closes those that
// nobody needs.
package link

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	libp2pprotocol "github.com/libp2p/go-libp2p/core/protocol"

	"github.com/mudler/edgevpn/pkg/node/transport"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// Why a peer cannot be reached, other than a failed dial.
var (
	ErrForeign    = errors.New("the peer is not an EdgeVPN node")
	ErrWrongToken = errors.New("the peer holds another token")
	ErrRefused    = errors.New("the peer does not admit this node")
	ErrDuplicate  = errors.New("the peer is connected to another node with this identity")
	ErrSelf       = errors.New("the peer is this node")
	ErrClosed     = errors.New("the node is closed")
)

// Config describes a manager. Its functions must not call back into the manager's
// Close, and are never called under its lock.
type Config struct {
	Secret [32]byte // keys the token proof
	Relay  bool     // tell peers that we are willing to relay
	// Known, if set, reports whether a peer's key is proof enough. Such a peer may hold an earlier or a later token.
	Known func(peer.ID) bool
	// Admit, if set, is asked about each peer that has proved the token.
	Admit func(peer.ID) error
	// Guard, if set, has the last word on each peer that Admit accepts.
	Guard Guard
	// Guests, which needs Guard, is set in a managed network.
	Guests Guests
	// Routes returns the ways to try to reach a peer.
	Routes func(peer.ID) []transport.Route
	// Welcome reports whether a connection that we made to a non-member is still of use.
	Welcome func() bool
	// Changed is called, and must return quickly, when Links has changed.
	Changed func()
	// Arrived is called for each new link.
	Arrived func(Info)
}

// Manager holds the links of one host.
type Manager struct {
	config   Config
	secret   atomic.Pointer[[32]byte]
	host     *transport.Host
	instance uint64
	serve    network.StreamHandler // the host's own dispatcher

	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup

	mu        sync.Mutex
	closed    bool
	peers     map[peer.ID]*remote
	links     map[network.Conn]*link
	strangers map[network.Conn]*stranger // every connection that is not a link
	exempt    map[peer.ID]int
	movable   map[libp2pprotocol.ID]bool
	changed   chan struct{} // closed and replaced at each change

	counters struct {
		admitted, refused, barred, junk, streamsRefused, strangersClosed, dialsFailed, stalls, idleClosed, relayedBytes atomic.Uint64
	}
}

// remote is all that the manager holds on one peer. The manager's lock guards it.
type remote struct {
	links    []*link // oldest first
	attempts []*attempt
	keeps    int
	unused   int // ticks since it was last kept or had a stream open
}

// New takes over the streams of h, which must not have been started.
func New(h *transport.Host, c Config) *Manager {
	m := &Manager{
		config: c, host: h, instance: rand.Uint64(), serve: h.StreamHandler(),
		peers:     map[peer.ID]*remote{},
		links:     map[network.Conn]*link{},
		strangers: map[network.Conn]*stranger{},
		exempt:    map[peer.ID]int{},
		movable:   map[libp2pprotocol.ID]bool{},
		changed:   make(chan struct{}),
	}
	m.SetSecret(c.Secret)
	m.ctx, m.cancel = context.WithCancel(context.Background())
	h.SetStreamHandler(protocol.HelloProtocol, m.answerHello)
	h.Network().SetStreamHandler(m.accept)
	h.Network().Notify(&network.NotifyBundle{ConnectedF: m.connected, DisconnectedF: m.disconnected})
	m.work.Go(m.watch)
	return m
}

// SetSecret replaces Config.Secret for the links that follow.
func (m *Manager) SetSecret(secret [32]byte) { m.secret.Store(&secret) }

// Close closes the host, and waits for the manager's goroutines.
func (m *Manager) Close() error {
	m.mu.Lock()
	again := m.closed
	m.closed = true
	m.mu.Unlock()
	if again {
		return nil
	}
	m.cancel()
	err := m.host.Close()
	m.work.Wait()
	return err
}

// Keep holds the connection to p open, however idle, until release is called.
// It does not dial. It also holds a connection that we made to a non-member.
func (m *Manager) Keep(p peer.ID) (release func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.remoteLocked(p)
	r.keeps++
	return sync.OnceFunc(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		r.keeps--
	})
}

// Links describes the link that a new stream to each connected member would
// take, ordered by peer ID.
func (m *Manager) Links() []Info {
	m.mu.Lock()
	defer m.mu.Unlock()
	infos := slices.Grow([]Info(nil), len(m.peers))
	for _, r := range m.peers {
		if l := r.best(); l != nil && l.health != lost {
			infos = append(infos, l.infoLocked())
		}
	}
	slices.SortFunc(infos, func(a, b Info) int { return cmp.Compare(a.Peer, b.Peer) })
	return infos
}

// Link is Links for one member.
func (m *Manager) Link(p peer.ID) (Info, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if l := m.peers[p].best(); l != nil && l.health != lost {
		return l.infoLocked(), true
	}
	return Info{}, false
}

// Readmit asks Admits again about every connected member, and closes the links,
// with all their streams and circuits, of those that it now refuses.
func (m *Manager) Readmit() {
	m.mu.Lock()
	conns := slices.Collect(maps.Keys(m.links))
	m.mu.Unlock()
	for _, c := range conns {
		m.readmit(c)
	}
}

func (m *Manager) readmit(c network.Conn) {
	if !m.Admits(c.RemotePeer()) || m.misjudged(c) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.closeLocked(c)
	}
}

// Superseded reports whether a new stream would take a better link than c.
func (m *Manager) Superseded(c network.Conn) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	best := m.peers[c.RemotePeer()].best()
	return best != nil && best.conn != c
}

// LacksHybrid reports whether the member at the other end of c has greeted us as one that knows no hybrid handshake.
func (m *Manager) LacksHybrid(c network.Conn) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.links[c] != nil && !m.links[c].hybrid
}

// Counters returns how often each notable thing has happened.
func (m *Manager) Counters() map[string]uint64 {
	c := &m.counters
	return map[string]uint64{
		"links_admitted":          c.admitted.Load(),
		"links_stalled":           c.stalls.Load(),
		"links_closed_idle":       c.idleClosed.Load(),
		"circuit_relayed_bytes":   c.relayedBytes.Load(),
		"dials_failed":            c.dialsFailed.Load(),
		"hello_wrong_token":       c.refused.Load(),
		"hello_not_admitted":      c.barred.Load(),
		"hello_junk":              c.junk.Load(),
		"stranger_streams_denied": c.streamsRefused.Load(),
		"strangers_closed":        c.strangersClosed.Load(),
	}
}

func (m *Manager) remoteLocked(p peer.ID) *remote {
	r := m.peers[p]
	if r == nil {
		r = &remote{}
		m.peers[p] = r
	}
	return r
}

// changedLocked wakes whoever waits for a link.
func (m *Manager) changedLocked() {
	close(m.changed)
	m.changed = make(chan struct{})
	m.goLocked(m.config.Changed)
}

// goLocked runs f in a goroutine that Close waits for, unless it has begun.
func (m *Manager) goLocked(f func()) bool {
	if !m.closed {
		m.work.Go(f)
	}
	return !m.closed
}

// closeLocked forgets c now and closes it in the background, since closing
// can block and calls back into the manager.
func (m *Manager) closeLocked(c network.Conn) {
	m.forgetLocked(c)
	m.goLocked(func() { _ = c.Close() })
}

func (m *Manager) disconnected(_ network.Network, c network.Conn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.forgetLocked(c)
}

func (m *Manager) forgetLocked(c network.Conn) {
	if s := m.strangers[c]; s != nil {
		delete(m.strangers, c)
		close(s.settled)
	}
	l := m.links[c]
	if l == nil {
		return
	}
	delete(m.links, c)
	close(l.gone)
	r := m.peers[c.RemotePeer()]
	r.links = slices.DeleteFunc(r.links, func(other *link) bool { return other == l })
	m.changedLocked()
	m.duplicateLeftLocked(r, l)
}

// best returns the link that new streams take, or nil. r may be nil.
func (r *remote) best() *link {
	if r == nil {
		return nil
	}
	var best *link
	for _, l := range r.links {
		if l.carries() && (best == nil || l.beats(best)) {
			best = l
		}
	}
	return best
}
