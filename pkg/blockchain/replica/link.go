package replica

import (
	"math/bits"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// linkSet has a bit for each link.
type linkSet uint64

// link is our side of the stream to one neighbour.
type link struct {
	peer    peer.ID
	bit     linkSet
	trusted bool
	clock   time.Time // see clock.peers; zero if unknown

	gossip outbox
	pushes
	repairs
}

// Connect makes a peer a neighbour, unless there are MaxLinks already. A
// trusted one is a configured or remembered peer.
func (r *Replica) Connect(p peer.ID, trusted bool) bool {
	r.Disconnect(p)
	if len(r.links) == MaxLinks || p == r.self {
		return false
	}
	var taken linkSet
	for _, l := range r.links {
		taken |= l.bit
	}
	l := &link{peer: p, bit: 1 << bits.TrailingZeros64(^uint64(taken)), trusted: trusted}
	l.current = r.meta.SyncedSeq == r.meta.Seq
	r.links = append(r.links, l)
	r.Heard(p)
	r.noteFirstBeat()
	r.greet(l)
	r.sendRoot(l, false)
	return true
}

// Disconnect forgets a neighbour.
func (r *Replica) Disconnect(p peer.ID) {
	if l := r.link(p); l != nil {
		r.links = slices.DeleteFunc(r.links, func(other *link) bool { return other == l })
		r.detach(l)
		r.pollClocks()
	}
}

func (r *Replica) link(p peer.ID) *link {
	for _, l := range r.links {
		if l.peer == p {
			return l
		}
	}
	return nil
}

// send queues a message. Waiting heartbeats go first: they share its packet,
// and an entry is only as good as its owner's life.
func (r *Replica) send(l *link, m protocol.Sync) {
	r.flushGossip(l)
	r.step.out.Send = append(r.step.out.Send, Envelope{l.peer, m})
}

func (r *Replica) tickLinks() {
	for _, l := range r.links {
		r.tickPushes(l)
		r.tickRepair(l)
	}
}

// flushLinks sends what had to wait until the step's changes were stored.
func (r *Replica) flushLinks() {
	r.startRound()
	for _, l := range r.links {
		r.flushAck(l)
		r.flushPushes(l)
		if l.gossip.due <= r.clock.now {
			r.flushGossip(l)
		}
	}
}
