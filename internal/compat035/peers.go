package compat035

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	maxPeers = 1024
	// maxUnproven bounds the peers that have only named our topic, which anyone
	// can learn from a 0.35 peer. The oldest gives way to a new one.
	maxUnproven = 128

	tendInterval = 500 * time.Millisecond
	// recently is three times the longest usual wait between a peer's blocks.
	recently = 45 * time.Second
)

// oldPeer is a peer that seems to run 0.35. It is admitted, to this wire alone,
// once it has sent a sealed block that names it, or the ledger lists it as live.
type oldPeer struct {
	id      peer.ID
	conn    atomic.Pointer[network.Conn] // on which it last subscribed
	packets chan []byte
	ctx     context.Context // ends when it is dropped
	drop    func()

	// The wire's lock guards the rest.
	since      time.Time
	heard      time.Time // its last sealed message; zero if there was none
	said       said      // in that
	proven     bool      // some block of its own has named it
	introduced time.Time // when it was first sent our entry in the users bucket
	release    func()    // not nil while it is admitted
	// record is the version of its entry in the nodes bucket, where only this
	// program writes. A new one means that it has been upgraded.
	record   uint64
	upgraded bool
}

// Carries reports, without a lock, whether p is an admitted 0.35 peer.
func (w *Wire) Carries(p peer.ID) bool { return w.admittedPeer(p) != nil }

func (w *Wire) admittedPeer(p peer.ID) *oldPeer {
	return (*w.admitted.Load())[p]
}

// isListener reports whether a peer is to be sent blocks, which are sealed.
// 0.35's api, dns and start commands write no entry of their own, so they are
// never admitted, and need no more than this. The wire's lock must be held.
func (w *Wire) isListener(old *oldPeer) bool {
	return old.release != nil || !old.proven && !old.upgraded && time.Since(old.heard) < w.config.Lease
}

// connection returns the one to use. After a restart of the peer that is not
// always the swarm's choice, which may be dead.
func (w *Wire) connection(old *oldPeer) network.Conn {
	if conn := old.conn.Load(); conn != nil && !(*conn).IsClosed() {
		return *conn
	}
	for _, conn := range slices.Backward(w.reach.Host().Network().ConnsToPeer(old.id)) {
		if !conn.Stat().Limited && !conn.IsClosed() {
			return conn
		}
	}
	return nil
}

// joined takes a peer that has subscribed to our topic, as each does anew in every window.
func (w *Wire) joined(conn network.Conn) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	old := w.peerLocked(conn.RemotePeer())
	if old == nil {
		return false
	}
	old.conn.Store(&conn)
	old.record, old.upgraded = w.recordOf(old.id), false
	w.links.Probe(old.id) // after a step back, a link to its earlier self may linger
	w.reviewLocked(old)
	w.owed = w.owed || w.isListener(old)
	wake.Up(w.speaking)
	return true
}

// peerLocked finds or adds a peer. It returns nil if there is no room.
func (w *Wire) peerLocked(p peer.ID) *oldPeer {
	if old := w.peers[p]; old != nil || w.ctx.Err() != nil {
		return old
	}
	unproven := slices.DeleteFunc(slices.Collect(maps.Values(w.peers)), func(old *oldPeer) bool { return old.release != nil })
	if len(unproven) >= maxUnproven {
		w.dropLocked(slices.MinFunc(unproven, func(a, b *oldPeer) int { return a.since.Compare(b.since) }))
	}
	if len(w.peers) >= maxPeers {
		return nil
	}
	old := &oldPeer{id: p, packets: make(chan []byte, packetQueue), since: time.Now(), record: w.recordOf(p)}
	ctx, cancel := context.WithCancel(w.ctx)
	release := w.links.Keep(p)
	old.ctx, old.drop = ctx, func() { cancel(); release() }
	w.peers[p] = old
	w.work.Go(func() { w.sendPackets(old) })
	wake.Up(w.tending)
	return old
}

func (w *Wire) dropLocked(old *oldPeer) {
	w.setAdmittedLocked(old, false)
	delete(w.peers, old.id)
	old.drop()
}

func (w *Wire) recordOf(p peer.ID) uint64 {
	if held, found := w.ledger.Held(protocol.NodesBucket, entry.IDText(p)); found && !held.Deleted {
		return held.Version
	}
	return 0
}

// isNative reports whether p runs this program, as far as we know.
func (w *Wire) isNative(p peer.ID) bool { return p == w.self || !w.Carries(p) && w.recordOf(p) != 0 }

// mayUse reports whether p could be on this wire at all. A member that can make a
// hello never gets this wire.
func (w *Wire) mayUse(p peer.ID) bool {
	_, linked := w.links.Link(p)
	return !linked && w.links.Admits(p)
}

// reviewLocked admits a peer, stops admitting it, or drops it.
func (w *Wire) reviewLocked(old *oldPeer) {
	if record := w.recordOf(old.id); record != old.record {
		old.record, old.upgraded = record, record != 0
	}
	_, linked := w.links.Link(old.id)
	own := old.conn.Load()
	subscribed, live, talking := own != nil && !(*own).IsClosed(), w.ledger.IsOwnerLive(old.id), time.Since(old.heard) < recently
	if !subscribed && (linked || old.upgraded || !live && !talking) {
		w.dropLocked(old)
		return
	}
	w.setAdmittedLocked(old, !old.upgraded && (live || old.proven) && w.mayUse(old.id))
	if old.release != nil && subscribed && talking {
		w.ledger.NoteAlive(old.id) // its blocks may be further apart than a short lease
	}
}

func (w *Wire) setAdmittedLocked(old *oldPeer, admit bool) {
	if admit == (old.release != nil) {
		return
	}
	admitted := map[peer.ID]*oldPeer{}
	maps.Copy(admitted, *w.admitted.Load())
	if admit {
		admitted[old.id], old.release, w.owed = old, w.links.Exempt(old.id), true
		w.log.Info("a peer runs EdgeVPN 0.35", zap.Stringer("id", old.id))
	} else {
		old.release()
		delete(admitted, old.id)
		old.release = nil
	}
	w.admitted.Store(&admitted)
	wake.Up(w.speaking)
}

// tend reviews the peers, and seeks the 0.35 peers that are not connected.
// While there is no sign of any, only a change of members wakes it.
func (w *Wire) tend() {
	changes, stop := w.ledger.Watch(protocol.NodesBucket, protocol.HealthcheckBucket)
	defer stop()
	s := newSeeker(w)
	for {
		w.mu.Lock()
		for _, old := range w.peers {
			w.reviewLocked(old)
		}
		busy := len(w.peers) > 0
		w.mu.Unlock()
		if busy = s.step() || busy; !wake.Sleep(w.ctx, tendInterval) {
			return
		}
		if !busy {
			select {
			case <-changes:
			case <-w.tending:
			case <-w.ctx.Done():
				return
			}
		}
	}
}
