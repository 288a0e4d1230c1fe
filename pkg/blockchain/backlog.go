package blockchain

const (
	// maxBacklog bounds a backlog's bytes, of which each change counts recordSize besides its text.
	maxBacklog = 32 << 20
	recordSize = 128
)

// Backlog is Subscribe for a reader that takes the changes in lots, on the signals of
// Watch. It has room for about 100,000, and takes memory only for those that wait.
type Backlog struct {
	ledger  *Ledger
	watcher *watcher

	// The ledger's lock guards these.
	records []Record
	size    int
}

// Backlog gathers each change to these buckets (or to any, if none is given) from now on, until stop is called.
func (l *Ledger) Backlog(buckets ...string) (b *Backlog, stop func()) {
	b = &Backlog{ledger: l}
	b.watcher = &watcher{buckets: buckets, backlog: b}
	return b, l.watch(b.watcher)
}

// Take returns the changes since the last call. If the reader has fallen too far behind, or the
// backlog was stopped or the ledger closed, later ones are missing, and complete is false from then on.
func (b *Backlog) Take() (records []Record, complete bool) {
	b.ledger.mu.Lock()
	defer b.ledger.mu.Unlock()
	records, b.records, b.size = b.records, nil, 0
	return records, b.ledger.watchers[b.watcher]
}

func (b *Backlog) addLocked(e Entry) {
	if b.size += recordSize + e.Size(); b.size > maxBacklog {
		b.ledger.unwatchLocked(b.watcher)
	} else {
		b.records = append(b.records, b.ledger.record(e))
	}
}
