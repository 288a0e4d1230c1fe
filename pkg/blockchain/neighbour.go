package blockchain

import (
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// outboxSize bounds the messages that wait for one neighbour. Pushes and repair
// are paced by its replies, so only one that has stopped reading fills it.
const outboxSize = 256

// Neighbour is the ledger's end of a stream to a peer. Package replication carries its messages.
type Neighbour struct {
	ledger *Ledger
	peer   peer.ID
	outbox chan protocol.Sync
	gone   chan struct{}
}

// Attach starts replicating with a peer, in place of any earlier Neighbour for
// it. A trusted peer is a configured or remembered one.
func (l *Ledger) Attach(p peer.ID, trusted bool) (*Neighbour, error) {
	n := &Neighbour{ledger: l, peer: p, outbox: make(chan protocol.Sync, outboxSize), gone: make(chan struct{})}
	err := l.step(func() error {
		if old := l.neighbours[p]; old != nil {
			l.detachLocked(old)
		}
		if !l.core.Connect(p, trusted) {
			return errors.New("the ledger has no room for another neighbour")
		}
		l.neighbours[p] = n
		return nil
	})
	if err != nil && !errors.Is(err, ErrStorage) {
		return nil, err
	}
	return n, nil
}

// Outbox yields what to send, in order.
func (n *Neighbour) Outbox() <-chan protocol.Sync { return n.outbox }

// Gone is closed when the neighbour has been detached, by either side.
func (n *Neighbour) Gone() <-chan struct{} { return n.gone }

// Receive hands the ledger a message. It returns when that has been dealt with.
func (n *Neighbour) Receive(m protocol.Sync) {
	l := n.ledger
	l.do(func() {
		if l.neighbours[n.peer] == n {
			l.core.Receive(n.peer, m)
		}
	})
}

// Detach ends replication with the peer. It may be called again.
func (n *Neighbour) Detach() { n.ledger.do(func() { n.ledger.detachLocked(n) }) }

func (l *Ledger) detachLocked(n *Neighbour) {
	if l.neighbours[n.peer] == n {
		delete(l.neighbours, n.peer)
		l.core.Disconnect(n.peer)
		close(n.gone)
	}
}

func (l *Ledger) sendLocked(envelopes []replica.Envelope) {
	for _, e := range envelopes {
		n := l.neighbours[e.To]
		if n == nil {
			continue
		}
		select {
		case n.outbox <- e.Sync:
		default:
			l.journal.counters["ledger_neighbours_too_slow"]++
			l.detachLocked(n)
		}
	}
}

// Doubts yields the owners that must be dialled before they can count as dead.
// Answer each with Dialled. A ledger whose doubts nobody reads reaps nobody.
func (l *Ledger) Doubts() <-chan peer.ID { return l.dials }

// Dialled answers one of the Doubts.
func (l *Ledger) Dialled(owner peer.ID, reached bool) {
	l.do(func() { l.core.Dialled(owner, reached) })
}
