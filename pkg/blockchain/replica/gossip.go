package replica

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// Each owner's heartbeats travel along a tree of their own. At first they are
// flooded. A node that gets one twice prunes the slower link, and one that
// finds a heartbeat overdue pulls from all its links, which undoes the pruning.
// In a quiet network each node therefore receives each heartbeat once, and
// nothing else.

// gossip is a member's place in its tree.
type gossip struct {
	beat     *protocol.Heartbeat // the latest; never changed in place
	beatAt   time.Duration
	pulledAt time.Duration
	parent   *link   // which brought it
	muted    linkSet // which have pruned us
	pending  linkSet // whose outbox has it
}

// comesOtherwise reports whether the heartbeats come by another link, so that this one can be pruned.
func (g *gossip) comesOtherwise(l *link) bool { return g.parent != nil && g.parent != l }

// outbox is the gossip that waits to share a frame.
type outbox struct {
	beats  []*member
	prunes []*member
	pulls  []*member
	due    time.Duration // zero if there is nothing to send
	rested time.Duration // a tick after the last frame: even urgent gossip waits for that
}

type ownBeat struct {
	member    member // only its gossip is used
	next      time.Duration
	above     uint64 // the next counter is higher
	saved     uint64 // what above was at the last save
	overtaken bool   // a peer has shown us a later heartbeat of ours since the last regular one
}

// heartbeat signs and sends our own, every third of the lease.
func (r *Replica) heartbeat() {
	own, now := &r.beat.member, r.clock.now
	if now < r.beat.next {
		return
	}
	beat := protocol.Heartbeat{
		Owner: r.self, Counter: r.nextBeat(),
		Lease: uint32(r.config.Lease / time.Second), Mode: uint8(r.config.Mode),
	}
	if own.beat != nil && r.unsaved.failure != nil {
		// Count slowly. A heartbeat past the store's counter would make the store look like an older copy.
		beat.Counter = max(own.beat.Counter, r.beat.saved) + 1
	}
	beat.Sig = r.config.Signer.Sign(beat.SignedBytes(r.config.Network))
	period := r.config.Lease/3 - TickInterval
	regular := now-own.beatAt >= period && now-own.beatAt < r.config.Lease/2
	own.beat, own.beatAt, own.lease = &beat, now, r.config.Lease
	r.beat.next, r.beat.overtaken = now+period, r.beat.overtaken && !regular
	r.noteFirstBeat()
	r.relay(own, !regular)
}

// nextBeat returns the counter of our next heartbeat: the time in milliseconds, unless we have counted further.
func (r *Replica) nextBeat() uint64 {
	counter := max(uint64(max(r.clock.wall.UnixMilli(), 0)), r.beat.above+1)
	if last := r.beat.member.beat; last != nil {
		counter = max(counter, last.Counter+1)
	}
	return counter
}

// beatSoon brings our next heartbeat forward, for those who may have missed us.
func (r *Replica) beatSoon() { r.beat.next = min(r.beat.next, r.beat.member.beatAt+time.Second) }

// tree returns the member whose heartbeats these are, ourselves included, or nil.
func (r *Replica) tree(owner peer.ID) *member {
	if owner == r.self {
		return &r.beat.member
	}
	return r.members.byID[owner]
}

func (r *Replica) onGossip(l *link, g *protocol.Gossip) {
	for _, beat := range g.Beats {
		r.onBeat(l, beat)
	}
	for _, owner := range g.Prunes {
		if m := r.tree(owner); m != nil {
			m.muted |= l.bit
		}
	}
	for _, pull := range g.Pulls {
		if m := r.tree(pull.Owner); m != nil {
			m.muted &^= l.bit
			if m.beat != nil && m.beat.Counter > pull.Counter && m.life != merge.Dead {
				r.post(l, m, true)
			}
		}
	}
}

func (r *Replica) onBeat(l *link, beat protocol.Heartbeat) {
	if beat.Owner == r.self {
		r.heedOwnBeat(beat)
	}
	m := r.tree(beat.Owner)
	if m != nil && m.beat != nil && beat.Counter <= m.beat.Counter {
		r.onOldBeat(l, m, beat)
		return
	}
	if beat.Counter>>63 != 0 || !r.config.Verify(beat.Owner, beat.SignedBytes(r.config.Network), beat.Sig) {
		r.step.out.Refusals = append(r.step.out.Refusals, Refusal{Author: beat.Owner, From: l.peer, Reason: merge.BadSignature})
		return
	}
	if beat.Owner == r.self {
		// An earlier run of ours counted further, and nobody believes us until we pass it.
		m.beat = &beat
		if !r.beat.overtaken {
			r.beat.overtaken = true
			r.beatSoon()
		}
		return
	}
	if m = r.member(beat.Owner); m == nil {
		return
	}
	overdue := m.beat == nil || m.life != merge.Live || r.clock.now-m.beatAt > m.lease/2
	r.step.out.LifeChanged = r.step.out.LifeChanged || m.beat == nil || m.beat.Mode != beat.Mode
	m.beat, m.beatAt, m.parent = &beat, r.clock.now, l
	m.evidence = r.clock.now
	m.lease = min(max(time.Duration(beat.Lease)*time.Second, MinLease), MaxLease)
	if r.revive(m); m.life == merge.Live {
		r.relay(m, overdue)
	}
}

func (r *Replica) onOldBeat(l *link, m *member, beat protocol.Heartbeat) {
	if beat.Counter < m.beat.Counter && (m.id == l.peer || m.life == merge.Dead) {
		// The sender has restarted with its clock behind, or is being fed a replay.
		r.post(l, m, true)
	} else if m.comesOtherwise(l) && len(l.gossip.prunes) < protocol.MaxGossipRecords/4 {
		l.gossip.prunes = append(l.gossip.prunes, m)
		l.gossip.by(r.clock.now + m.lease/gossipDelays)
	}
}

// gossipDelays is the part of its lease for which a heartbeat may wait at each
// hop. Even ten hops then add less than the time between two heartbeats.
const gossipDelays = 32

func (r *Replica) relay(m *member, urgent bool) {
	for _, l := range r.links {
		if l != m.parent && l.peer != m.id && m.muted&l.bit == 0 {
			r.post(l, m, urgent)
		}
	}
}

func (r *Replica) post(l *link, m *member, urgent bool) {
	if m.pending&l.bit == 0 {
		m.pending |= l.bit
		l.gossip.beats = append(l.gossip.beats, m)
	}
	if urgent {
		l.gossip.by(r.clock.now)
	} else {
		l.gossip.by(r.clock.now + m.lease/gossipDelays)
	}
}

// pull asks every neighbour for a member's heartbeats.
func (r *Replica) pull(m *member) {
	m.pulledAt, m.parent = r.clock.now, nil
	for _, l := range r.links {
		l.gossip.pulls = append(l.gossip.pulls, m)
		l.gossip.by(r.clock.now)
	}
}

// greet sends a new neighbour the latest heartbeat of every live owner.
func (r *Replica) greet(l *link) {
	r.heartbeat() // there may be none yet
	r.post(l, &r.beat.member, true)
	for _, m := range r.members.active {
		if m.life == merge.Live && m.beat != nil {
			r.post(l, m, true)
		}
	}
}

// detach takes a link that has gone out of every tree.
func (r *Replica) detach(l *link) {
	for _, m := range slices.Concat(r.members.active, r.members.dead, []*member{&r.beat.member}) {
		m.muted &^= l.bit
		m.pending &^= l.bit
		if m.parent == l {
			r.pull(m)
		}
	}
}

func (o *outbox) by(due time.Duration) {
	if due = max(due, o.rested); o.due == 0 || due < o.due {
		o.due = due
	}
}

// flushGossip sends what waits for a link, if anything does.
func (r *Replica) flushGossip(l *link) {
	if l.gossip.due == 0 {
		return
	}
	g := &protocol.Gossip{Beats: slices.Grow([]protocol.Heartbeat(nil), len(l.gossip.beats))}
	for _, m := range l.gossip.beats {
		m.pending &^= l.bit
		g.Beats = append(g.Beats, *m.beat)
	}
	for _, m := range l.gossip.prunes {
		if m.comesOtherwise(l) {
			g.Prunes = append(g.Prunes, m.id)
		}
	}
	for _, m := range l.gossip.pulls {
		pull := protocol.Pull{Owner: m.id}
		if m.beat != nil {
			pull.Counter = m.beat.Counter
		}
		g.Pulls = append(g.Pulls, pull)
	}
	l.gossip = outbox{rested: r.clock.now + TickInterval}
	r.step.out.Send = append(r.step.out.Send, Envelope{l.peer, protocol.Sync{Gossip: g}})
}

// SetLease changes the lease that we publish. The others hear of it at once, since
// a node that joins, learns the policy and is gone would otherwise keep its old one.
func (r *Replica) SetLease(lease time.Duration) {
	if lease == r.config.Lease {
		return
	}
	r.config.Lease = lease
	r.beat.member.muted = 0 // a neighbour that has pruned us would ask only when the old lease is half over
	if r.beat.next = r.clock.now; r.beat.member.beat != nil {
		r.heartbeat()
	}
}
