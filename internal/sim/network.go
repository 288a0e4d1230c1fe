package sim

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/node/replication"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// maxDialTime is how long a failing dial can take.
	maxDialTime = 8 * time.Second
	// foundFor is how long a connection from discovery lasts if nobody uses it.
	foundFor = 3 * time.Second
)

// stream is one end of the stream between two neighbours.
type stream struct {
	peer    *Node
	other   *stream
	ours    bool
	since   time.Duration
	closed  bool
	arrival time.Duration // of the last message sent
}

func (n *Node) reaches(other *Node) bool {
	return other != nil && other != n && n.Running() && other.Running() && n.Side == other.Side
}

// Neighbours lists the nodes that there is a stream to.
func (n *Node) Neighbours() (nodes []*Node) {
	for _, s := range n.streams {
		nodes = append(nodes, s.peer)
	}
	return nodes
}

func (n *Node) stream(p peer.ID) *stream {
	for _, s := range n.streams {
		if s.peer.ID == p {
			return s
		}
	}
	return nil
}

// plan does what replication.Replicator does, with the same picker.
func (n *Node) plan() {
	w := n.world
	if !n.Running() || w.Now < n.nextPlan {
		return
	}
	n.nextPlan = w.Now + time.Second
	if n.live == nil {
		n.live = slices.DeleteFunc(n.Core.Live(), func(p peer.ID) bool { return w.Closed && w.byID[p] == nil })
		slices.Sort(n.live)
	}
	view := replication.View{Now: w.Wall(), Live: n.live, Opening: n.opening, Streams: make([]replication.Stream, 0, len(n.streams))}
	for _, s := range slices.Clone(n.streams) {
		if s.peer.Side != n.Side && w.Rand.IntN(4) == 0 {
			n.hangUp(s, w.between(0, 4*time.Second)) // it takes a while to notice
			continue
		}
		view.Streams = append(view.Streams, replication.Stream{Peer: s.peer.ID, Ours: s.ours, Since: w.Wall().Add(s.since - w.Now)})
	}
	if n.discover(); w.Now < n.foundUntil && n.reaches(n.found) {
		view.Connected = []peer.ID{n.found.ID}
	}
	open, drop := n.picker.Plan(view)
	for _, p := range drop {
		n.hangUp(n.stream(p), w.Latency)
	}
	for _, p := range open {
		n.open(p)
	}
}

func (n *Node) discover() {
	w := n.world
	if len(n.streams) == 0 || w.Discovery > 0 && w.between(0, w.Discovery) < time.Second {
		n.found, n.foundUntil = pick(w, w.Nodes), w.Now+foundFor
	}
}

// attempt calls done with whether p answers, unless the node has been restarted by then.
func (n *Node) attempt(p peer.ID, done func(reached bool)) {
	w, core := n.world, n.Core
	var finish func(reached bool)
	finish = func(reached bool) {
		switch {
		case n.Core != core:
		case !n.Running():
			w.After(n.frozenUntil-w.Now, func() { finish(false) })
		default:
			done(reached && n.reaches(w.byID[p]) && (w.Meet == nil || w.Meet(n, w.byID[p])))
		}
	}
	if n.reaches(w.byID[p]) {
		w.After(4*w.Latency, func() { finish(true) })
	} else {
		w.After(w.between(w.Latency, maxDialTime), func() { finish(false) })
	}
}

func (n *Node) dial(owner peer.ID) {
	n.attempt(owner, func(reached bool) {
		n.world.tracef("%s dials %s: %t", n.Name, n.world.Name(owner), reached)
		if n.Dialled != nil {
			n.Dialled(owner, reached)
		}
		_ = n.Step(func() error { n.Core.Dialled(owner, reached); return nil })
	})
}

func (n *Node) open(p peer.ID) {
	n.opening[p] = n.world.Wall()
	n.attempt(p, func(reached bool) {
		if delete(n.opening, p); reached {
			n.Connect(n.world.byID[p])
		} else {
			n.picker.Failed(p, n.world.Wall())
		}
	})
}

// Connect opens a stream between two running nodes, unless they have one.
func (n *Node) Connect(other *Node) {
	if n.stream(other.ID) != nil {
		return
	}
	if stale := other.stream(n.ID); stale != nil {
		other.close(stale)
	}
	n.world.tracef("%s connects to %s", n.Name, other.Name)
	ours := &stream{peer: other, ours: true, since: n.world.Now}
	theirs := &stream{peer: n, other: ours, since: n.world.Now}
	ours.other = theirs
	n.attach(ours)
	other.attach(theirs)
}

func (n *Node) attach(s *stream) {
	if n.streams = append(n.streams, s); n.Contact != nil {
		n.Contact(s.peer, protocol.Sync{})
	}
	_ = n.Step(func() error { n.Core.Connect(s.peer.ID, slices.Contains(n.Trusts, s.peer.ID)); return nil })
}

// hangUp closes a stream here now, and at the other end after a while.
func (n *Node) hangUp(s *stream, noticed time.Duration) {
	n.close(s)
	n.world.After(noticed, func() { s.peer.close(s.other) })
}

func (n *Node) close(s *stream) {
	w := n.world
	if n.Core != nil && !n.Running() {
		w.After(n.frozenUntil-w.Now, func() { n.close(s) })
		return
	}
	if s.closed {
		return
	}
	s.closed = true
	n.streams = slices.DeleteFunc(n.streams, func(other *stream) bool { return other == s })
	_ = n.Step(func() error {
		n.picker.Ended(s.peer.ID, w.Wall().Add(s.since-w.Now), w.Wall())
		n.Core.Disconnect(s.peer.ID)
		return nil
	})
}

func (n *Node) post(envelopes []replica.Envelope) {
	if len(envelopes) == 0 {
		return
	}
	for _, s := range n.streams {
		messages := n.world.outbox[:0]
		for i := range envelopes {
			if e := &envelopes[i]; e.To == s.peer.ID && (n.Say == nil || n.Say(&e.Sync)) {
				messages = append(messages, e.Sync)
			}
		}
		if n.world.outbox = messages; len(messages) > 0 {
			n.send(s, messages)
		}
	}
}

// Send puts messages on the stream to a neighbour, whatever the core would say.
func (n *Node) Send(to *Node, messages ...protocol.Sync) {
	if s := n.stream(to.ID); s != nil {
		n.send(s, messages)
	}
}

func (n *Node) send(s *stream, messages []protocol.Sync) {
	w := n.world
	if w.Tap != nil {
		w.Tap(n, s.peer, messages)
	}
	for _, m := range messages {
		if s.peer.Side != n.Side || w.Loss > 0 && w.Rand.Float64() < w.Loss {
			continue
		}
		at := w.Now + w.between(w.Latency, w.Latency+w.Jitter)
		if !w.Reorder {
			at = max(at, s.arrival)
		}
		s.arrival = at
		w.After(at-w.Now, func() { s.peer.receive(s.other, m) })
	}
}

func (n *Node) receive(s *stream, m protocol.Sync) {
	switch {
	case s.closed:
	case !n.Running():
		n.world.After(n.frozenUntil-n.world.Now, func() { n.receive(s, m) })
	default:
		if n.Contact != nil {
			n.Contact(s.peer, m)
		}
		if n.Hear != nil {
			n.Hear(m)
		}
		_ = n.Step(func() error { n.Core.Receive(s.peer.ID, m); return nil })
	}
}

// HangUp closes the stream to a neighbour.
func (n *Node) HangUp(other *Node) { n.hangUp(n.stream(other.ID), n.world.Latency) }
