package blockchain

import (
	"slices"
	"time"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
)

// SubscriptionBuffer is how many changes a subscriber may fall behind by.
const SubscriptionBuffer = 4096

// Most watchers read an entry for each member on every signal. So in a network
// of more than fewMembers, signals are restPerMember apart for each further one.
// Each degree of overload adds as much again, which leaves the machine to replication.
const fewMembers, restPerMember, longestRest = 8, 20 * time.Millisecond, 2 * time.Second

// watcher has one of its two channels, or a backlog.
type watcher struct {
	buckets []string // none means all
	signals chan struct{}
	records chan Record
	backlog *Backlog

	owed      bool // a signal
	signalled time.Time
}

// Watch returns a channel that receives after an entry of these buckets (or of
// any, if none is given) has changed, or after any owner's liveness has. Signals
// coalesce, in a large network for up to 2 s (8 s on an overloaded machine), so
// read the ledger afresh on each. Call stop when done.
func (l *Ledger) Watch(buckets ...string) (_ <-chan struct{}, stop func()) {
	w := &watcher{buckets: buckets, signals: make(chan struct{}, 1)}
	return w.signals, l.watch(w)
}

// Subscribe returns a channel that receives each change to these buckets (or to
// any, if none is given) from now on. A key that goes, for whatever reason,
// arrives as Deleted. The channel is closed by stop, when the ledger is, and if
// the reader falls behind by SubscriptionBuffer changes.
func (l *Ledger) Subscribe(buckets ...string) (_ <-chan Record, stop func()) {
	w := &watcher{buckets: buckets, records: make(chan Record, SubscriptionBuffer)}
	return w.records, l.watch(w)
}

func (l *Ledger) watch(w *watcher) (stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.watchers[w] = true; l.closed {
		l.unwatchLocked(w)
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.unwatchLocked(w)
	}
}

func (l *Ledger) unwatchLocked(w *watcher) {
	if l.watchers[w] && w.records != nil {
		close(w.records)
	}
	delete(l.watchers, w)
}

func (l *Ledger) notifyLocked(out replica.Output) {
	var bucket string
	var readers []*watcher // of that bucket
	for _, change := range out.Changes {
		if claim := l.claims[change.Name]; claim != nil {
			claim.updateLocked()
		}
		if e, changed := visibleChange(change); changed {
			if e.Bucket != bucket {
				bucket, readers = e.Bucket, l.watchersOfLocked(e.Bucket, readers[:0])
			}
			l.deliverLocked(e, readers)
		}
	}
	rest := min(time.Duration(len(*l.liveness.live.Load())-fewMembers)*restPerMember, longestRest) * time.Duration(1+l.lateness.overload())
	for w := range l.watchers {
		if w.owed = w.owed || out.LifeChanged; w.owed && time.Since(w.signalled) >= rest {
			w.owed, w.signalled = false, time.Now()
			wake.Up(w.signals)
		}
	}
}

func (l *Ledger) watchersOfLocked(bucket string, readers []*watcher) []*watcher {
	for w := range l.watchers {
		if len(w.buckets) == 0 || slices.Contains(w.buckets, bucket) {
			readers = append(readers, w)
		}
	}
	return readers
}

func (l *Ledger) deliverLocked(e Entry, readers []*watcher) {
	for _, w := range readers {
		switch {
		case !l.watchers[w]: // it has just fallen behind
		case w.backlog != nil:
			w.backlog.addLocked(e)
		case w.records == nil:
			w.owed = true
		case len(w.records) == cap(w.records):
			l.unwatchLocked(w)
		default:
			w.records <- l.record(e)
		}
	}
}

// visibleChange returns what readers now get for a key, if that has changed.
func visibleChange(c replica.Change) (Entry, bool) {
	before, after := c.Before.Holder(), c.After.Holder()
	switch {
	case after != nil:
		return after.Entry, before == nil || entry.Compare(before.Entry, after.Entry) != 0
	case before == nil:
		return Entry{}, false
	}
	if tombstone := c.After.Newest(); tombstone != nil && tombstone.Deleted {
		return tombstone.Entry, true
	}
	gone := before.Entry
	gone.Value, gone.Deleted = "", true
	return gone, true
}
