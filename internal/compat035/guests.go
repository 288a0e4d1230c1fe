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

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	maxGuests = 1024
	// maxUnproven bounds the guests that have only named our topic, which anyone
	// can learn from a 0.35 peer. The oldest gives way to a new one.
	maxUnproven = 128

	tendInterval = 500 * time.Millisecond
	// recently is three times the longest usual wait between a peer's blocks.
	recently = 45 * time.Second
)

// guest is a peer that seems to run 0.35. It is admitted, to this wire alone,
// once it has sent a sealed block that names it, or the ledger lists it as live.
type guest struct {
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
	unhost     func()    // not nil while it is admitted
	// record is the version of its entry in the nodes bucket, where only this
	// program writes. A new one means that it has been upgraded.
	record   uint64
	upgraded bool
}

// Carries reports, without a lock, whether p is an admitted 0.35 peer.
func (w *Wire) Carries(p peer.ID) bool { return w.admittedGuest(p) != nil }

func (w *Wire) admittedGuest(p peer.ID) *guest {
	if w == nil {
		return nil
	}
	return (*w.admitted.Load())[p]
}

// isListener reports whether a guest is to be sent blocks, which are sealed.
// 0.35's api, dns and start commands write no entry of their own, so they are
// never admitted, and need no more than this. The wire's lock must be held.
func (w *Wire) isListener(g *guest) bool {
	return g.unhost != nil || !g.proven && !g.upgraded && time.Since(g.heard) < w.config.Lease
}

// connection returns the one to use. After a restart of the peer that is not
// always the swarm's choice, which may be dead.
func (w *Wire) connection(g *guest) network.Conn {
	if conn := g.conn.Load(); conn != nil && !(*conn).IsClosed() {
		return *conn
	}
	for _, conn := range slices.Backward(w.reach.Host().Network().ConnsToPeer(g.id)) {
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
	g := w.guestLocked(conn.RemotePeer())
	if g == nil {
		return false
	}
	g.conn.Store(&conn)
	g.record, g.upgraded = w.recordOf(g.id), false
	w.links.Probe(g.id) // after a step back, a link to its earlier self may linger
	w.reviewLocked(g)
	w.owed = w.owed || w.isListener(g)
	wake(w.speaking)
	return true
}

// guestLocked finds or adds a guest. It returns nil if there is no room.
func (w *Wire) guestLocked(p peer.ID) *guest {
	if g := w.guests[p]; g != nil || w.ctx.Err() != nil {
		return g
	}
	unproven := slices.DeleteFunc(slices.Collect(maps.Values(w.guests)), func(g *guest) bool { return g.unhost != nil })
	if len(unproven) >= maxUnproven {
		w.dropLocked(slices.MinFunc(unproven, func(a, b *guest) int { return a.since.Compare(b.since) }))
	}
	if len(w.guests) >= maxGuests {
		return nil
	}
	g := &guest{id: p, packets: make(chan []byte, packetQueue), since: time.Now(), record: w.recordOf(p)}
	ctx, cancel := context.WithCancel(w.ctx)
	release := w.links.Keep(p)
	g.ctx, g.drop = ctx, func() { cancel(); release() }
	w.guests[p] = g
	w.work.Go(func() { w.sendPackets(g) })
	wake(w.tending)
	return g
}

func (w *Wire) dropLocked(g *guest) {
	w.setAdmittedLocked(g, false)
	delete(w.guests, g.id)
	g.drop()
}

func (w *Wire) recordOf(p peer.ID) uint64 {
	if held, found := w.ledger.Held(protocol.NodesBucket, entry.IDText(p)); found && !held.Deleted {
		return held.Version
	}
	return 0
}

// isNative reports whether p runs this program, as far as we know.
func (w *Wire) isNative(p peer.ID) bool { return p == w.self || !w.Carries(p) && w.recordOf(p) != 0 }

// mayUse reports whether p could be a guest at all. A member that can make a
// hello never gets this wire.
func (w *Wire) mayUse(p peer.ID) bool {
	_, linked := w.links.Link(p)
	return !linked && w.config.Admits(p)
}

// reviewLocked admits a guest, stops admitting it, or drops it.
func (w *Wire) reviewLocked(g *guest) {
	if record := w.recordOf(g.id); record != g.record {
		g.record, g.upgraded = record, record != 0
	}
	_, linked := w.links.Link(g.id)
	own := g.conn.Load()
	subscribed, live, talking := own != nil && !(*own).IsClosed(), w.ledger.IsOwnerLive(g.id), time.Since(g.heard) < recently
	if !subscribed && (linked || g.upgraded || !live && !talking) {
		w.dropLocked(g)
		return
	}
	w.setAdmittedLocked(g, !g.upgraded && (live || g.proven) && w.mayUse(g.id))
	if g.unhost != nil && subscribed && talking {
		w.ledger.NoteAlive(g.id) // its blocks may be further apart than a short lease
	}
}

func (w *Wire) setAdmittedLocked(g *guest, admit bool) {
	if admit == (g.unhost != nil) {
		return
	}
	admitted := map[peer.ID]*guest{}
	maps.Copy(admitted, *w.admitted.Load())
	if admit {
		admitted[g.id], g.unhost, w.owed = g, w.links.Guest(g.id), true
		w.log.Info("a peer runs EdgeVPN 0.35", zap.Stringer("id", g.id))
	} else {
		g.unhost()
		delete(admitted, g.id)
		g.unhost = nil
	}
	w.admitted.Store(&admitted)
	wake(w.speaking)
}

// tend reviews the guests, and seeks the 0.35 peers that are not connected.
// While there is no sign of any, only a change of members wakes it.
func (w *Wire) tend() {
	changes, stop := w.ledger.Watch(protocol.NodesBucket, protocol.HealthcheckBucket)
	defer stop()
	s := newSeeker(w)
	for {
		w.mu.Lock()
		for _, g := range w.guests {
			w.reviewLocked(g)
		}
		busy := len(w.guests) > 0
		w.mu.Unlock()
		if busy = s.step() || busy; !sleep(w.ctx, tendInterval) {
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
