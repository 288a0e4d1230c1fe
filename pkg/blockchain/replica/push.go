package replica

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// pushWindow is how many pushes may await their acknowledgement on one link.
	pushWindow = 4
	// bulkPush is how many changes are worth a push while another is unacknowledged.
	// Fewer wait for company, so a busy neighbour gets larger messages and not more.
	bulkPush   = 256
	ackTimeout = 10 * time.Second
	// maxQueued bounds the changes in each of a link's two queues. Repair finds any beyond it.
	maxQueued = 1 << 14

	// A message is closed once it has this many offers, or bytes of them.
	maxOffers     = 2048
	maxOfferBytes = 512 << 10
	seenSize      = 128 // what an element of a version vector counts as
)

// pushes is a link's flow of changes, both ways.
type pushes struct {
	// bulk has the changes of owners that write in bulk. It goes last, so that they hold up nobody else.
	queue, bulk []queued
	overflowed  bool
	current     bool // it has every write of ours, but for those queued or unacknowledged
	sent, acked uint64
	progress    time.Duration // when the last push went out or was acknowledged
	owed        *protocol.Ack
}

// queued points at a record. If that has been superseded by the time that there
// is room to send it, only its successor goes out.
type queued struct {
	cell       *cell
	owner      peer.ID
	version    uint64
	correction bool
	bulk       bool
	// amends says that it replaces a provisional claim. It goes out even if it has lost
	// meanwhile, or the earlier version would win the key wherever that has arrived.
	amends bool
}

func (l *link) enqueue(q queued) {
	queue := &l.queue
	if q.bulk {
		queue = &l.bulk
	}
	if len(*queue) < maxQueued {
		*queue = append(*queue, q)
	} else {
		l.overflowed, l.current = true, false
	}
}

func (l *link) waiting() bool { return len(l.queue)+len(l.bulk) > 0 }

func (l *link) dequeue() queued {
	queue := &l.queue
	if len(l.queue) == 0 {
		queue = &l.bulk
	}
	q := (*queue)[0]
	if *queue = (*queue)[1:]; len(*queue) == 0 {
		*queue = nil
	}
	return q
}

// Delivered reports whether some neighbour has stored all of our writes, or there is none to wait for.
func (r *Replica) Delivered() bool {
	return len(r.links) == 0 || slices.ContainsFunc(r.links, func(l *link) bool {
		return l.current && !l.waiting() && l.acked == l.sent
	})
}

// news returns an owner's record if it differs from before in a way that neighbours need to know.
func news(c *cell, before merge.KeyState, owner peer.ID) *merge.Record {
	record, was := c.keyState.Of(owner), before.Of(owner)
	if record == nil || was != nil && entry.Compare(was.Entry, record.Entry) == 0 && (was.Visible() || !record.Visible()) {
		return nil
	}
	return record
}

// spread queues an owner's record, if it is news, for every neighbour but the one that brought it.
func (r *Replica) spread(c *cell, before merge.KeyState, owner peer.ID, from *link) {
	if record := news(c, before, owner); record != nil {
		was := before.Of(owner)
		q := queued{cell: c, owner: owner, version: record.Version, bulk: r.quota.inBulk(owner, r.clock.now)}
		q.amends = was != nil && (was.Standing == merge.Unacknowledged || was.Standing == merge.Provisional)
		for _, l := range r.links {
			if l != from {
				l.enqueue(q)
			}
		}
	}
}

func (r *Replica) onPush(l *link, push *protocol.Push) {
	l.owed, l.pushingUntil = &protocol.Ack{ID: push.ID}, r.clock.now+pushLull
	for _, o := range push.Offers {
		c, before := r.take(l, o)
		r.spread(c, before, o.Owner, l)
		if o.Owner == l.peer && o.Hint == "" && r.config.Policies[o.Bucket].Owned {
			if claim, ok := held(c, before, l.peer); ok {
				claim.Vacated = r.vacatedFor(c.name, l.peer)
				l.owed.Held = append(l.owed.Held, claim)
			}
		}
	}
}

func (r *Replica) onAck(l *link, ack *protocol.Ack) {
	if l.acked < ack.ID && ack.ID <= l.sent {
		l.acked, l.progress = ack.ID, r.clock.now
	}
	for _, claim := range ack.Held {
		name := entry.Name{Bucket: claim.Bucket, Key: claim.Key}
		if h := r.claims.holds[name]; h != nil && claim.Vacated {
			h.vacated = true
		}
		r.acknowledge(r.table.cell(name), claim.Settled)
	}
}

// flushAck acknowledges only what is on the disk.
func (r *Replica) flushAck(l *link) {
	if l.owed != nil && r.unsaved.failure == nil {
		r.send(l, protocol.Sync{Ack: l.owed})
		l.owed = nil
	}
}

func (r *Replica) flushPushes(l *link) {
	for l.waiting() && l.sent == l.acked || len(l.queue)+len(l.bulk) >= bulkPush && l.sent-l.acked < pushWindow {
		p := r.newParcel()
		for l.waiting() && !p.full() {
			q := l.dequeue()
			switch record := q.cell.keyState.Of(q.owner); {
			case record == nil || record.Version != q.version:
			case q.amends && !record.Deleted && !record.Visible():
				p.addOutrun(q.cell.keyState, *record)
			default:
				p.addEvent(q.cell.keyState, record, q.correction)
			}
		}
		if len(p.offers) > 0 {
			l.sent, l.progress = l.sent+1, r.clock.now
			r.send(l, protocol.Sync{Push: &protocol.Push{ID: l.sent, Offers: p.offers}})
		}
	}
}

// tickPushes hands over to repair whatever pushing has failed to deliver.
func (r *Replica) tickPushes(l *link) {
	if l.acked < l.sent && r.clock.now-l.progress > ackTimeout {
		l.acked, l.overflowed, l.current = l.sent, true, false
	}
	if l.overflowed && !l.waiting() && l.acked == l.sent {
		l.overflowed = false
		l.probeBy(r.clock.now)
	}
}

// offerBatch gathers the offers of one message.
type offerBatch struct {
	policies policy.Registry
	absence  *absence
	offers   []protocol.Offer
	bytes    int
}

func (r *Replica) newParcel() offerBatch {
	return offerBatch{policies: r.config.Policies, absence: &r.absence}
}

func (p *offerBatch) full() bool { return len(p.offers) >= maxOffers || p.bytes >= maxOfferBytes }

// add offers a record with our word on it. It leaves out an entry that has
// lapsed, and a rival that we cannot vouch for.
func (p *offerBatch) add(record *merge.Record, stamp *protocol.Stamp, correction bool) {
	o := protocol.Offer{Entry: protocol.Entry(record.Entry), Stamp: stamp, Correction: correction}
	switch {
	case !record.Deleted && !record.Visible(), record.Standing == merge.Rival && p.absence.predates(record):
		return
	case record.Reaps:
		o.Hint = protocol.HintReaps
	case record.Withdraws:
		o.Hint = protocol.HintWithdraws
	case record.Standing == merge.Rival:
		o.Hint = protocol.HintRival
	case p.policies[record.Bucket].Owned && record.Standing >= merge.Hearsay && !p.absence.predates(record):
		o.Hint = protocol.HintSettled
	}
	p.offers = append(p.offers, o)
	if p.bytes += record.Size(); stamp != nil {
		p.bytes += seenSize * len(stamp.Vector)
	}
}

// addEvent offers a record with its stamp. A rival follows the holder, so that
// a node that knows neither gives the key to the same owner as we do.
func (p *offerBatch) addEvent(keyState merge.KeyState, record *merge.Record, correction bool) {
	if record.Standing == merge.Rival {
		p.add(keyState.Holder(), nil, true)
	}
	p.add(record, record.Stamp, correction)
}

// addOutrun offers a provisional claim that has lost, and then the winner,
// whose own node may have given way to an earlier version of the loser.
func (p *offerBatch) addOutrun(keyState merge.KeyState, loser merge.Record) {
	loser.Standing = merge.Provisional
	p.add(&loser, loser.Stamp, true)
	if winner := keyState.Holder(); winner != nil {
		p.add(winner, nil, true)
	}
}
