package blockchain

import (
	"errors"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// These bound the messages that wait for one neighbour, and the entries, hashes
// and heartbeats in them. Pushes and repair are paced by its replies, so only one
// that has stopped reading gets that far.
const (
	outboxSize  = 256
	outboxItems = 1 << 15
)

// stepItems is how many pushed entries or heartbeats are checked at a time. In
// between, the ledger's lock is free for other neighbours and for our own writes.
const stepItems = 256

// Neighbour is the ledger's end of a stream to a peer. Package replication carries its messages.
type Neighbour struct {
	ledger *Ledger
	peer   peer.ID
	outbox chan protocol.Sync
	gone   chan struct{}
	// items has the size of each of the last messages, and so of all in the outbox. The ledger's lock guards it.
	items []int
	fetch fetch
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
func (n *Neighbour) Receive(m protocol.Sync) { n.receiveChecked(m, n.lookAhead(m)) }

// ReceiveAll hands the ledger each message that read yields, in order, and returns read's
// error when all have been dealt with. It reads and checks a page of entries while the one before is stored.
func (n *Neighbour) ReceiveAll(read func() (protocol.Sync, error)) error {
	var previous sync.WaitGroup
	defer previous.Wait()
	for {
		m, err := read()
		if err != nil {
			return err
		}
		page := n.lookAhead(m)
		if previous.Wait(); page == nil {
			n.receiveChecked(m, nil)
		} else {
			previous.Go(func() { n.receiveChecked(m, page) })
		}
	}
}

func (n *Neighbour) receiveChecked(m protocol.Sync, page *checks) {
	if page != nil {
		defer n.ledger.forgetChecks(page)
		page.workers.Wait()
	}
	for m.Gossip != nil && len(m.Gossip.Beats) > stepItems {
		rest := *m.Gossip
		n.receive(protocol.Sync{Gossip: &protocol.Gossip{Beats: rest.Beats[:stepItems]}})
		rest.Beats = rest.Beats[stepItems:]
		m.Gossip = &rest
	}
	for m.Push != nil && len(m.Push.Offers) > stepItems {
		// Only the last part has the ID, so only its acknowledgement counts.
		n.receive(protocol.Sync{Push: &protocol.Push{Offers: m.Push.Offers[:stepItems]}})
		m.Push = &protocol.Push{ID: m.Push.ID, Offers: m.Push.Offers[stepItems:]}
	}
	n.receive(m)
}

func (n *Neighbour) receive(m protocol.Sync) {
	l := n.ledger
	l.do(func() {
		if m.Answer != nil {
			m.Answer = n.fetch.forCore(*m.Answer)
		}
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
		if n := l.neighbours[e.To]; n != nil && (e.Ask == nil || !n.fetch.covers(*e.Ask)) {
			l.postLocked(n, e.Sync)
		}
	}
}

// postLocked puts a message in a neighbour's outbox or, if that is full, detaches the neighbour.
func (l *Ledger) postLocked(n *Neighbour, m protocol.Sync) {
	n.items = n.items[len(n.items)-len(n.outbox):]
	waiting := 0
	for _, items := range n.items {
		waiting += items
	}
	if len(n.items) == outboxSize || waiting > outboxItems {
		l.journal.counters["ledger_neighbours_too_slow"]++
		l.detachLocked(n)
		return
	}
	n.items = append(n.items, countItems(m))
	n.outbox <- m
}

func countItems(m protocol.Sync) (items int) {
	switch {
	case m.Push != nil:
		return len(m.Push.Offers)
	case m.Ack != nil:
		return len(m.Ack.Held)
	case m.Gossip != nil:
		return len(m.Gossip.Beats) + len(m.Gossip.Prunes) + len(m.Gossip.Pulls)
	case m.Answer != nil:
		for _, branch := range m.Answer.Branches {
			items += len(branch.Children) + len(branch.Leaves)
		}
		return items + len(m.Answer.Offers) + len(m.Answer.Vector)
	}
	return 0
}
