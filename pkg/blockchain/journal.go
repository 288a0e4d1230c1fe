package blockchain

import (
	"errors"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
)

const (
	maxRecentRefusals = 256
	// maxObservedAuthors bounds Summary.Observed. Further authors are counted together.
	maxObservedAuthors = 256
	otherAuthors       = "others"

	refusalLogBurst    = 5
	refusalLogInterval = 30 * time.Second
)

// Refusal is an entry that broke a rule.
type Refusal = types.Refusal

// Routine wraps an answer of Config.Permit that says nothing against the entry's
// sender or author. The ledger counts such a refusal, and neither logs nor lists it.
type Routine struct{ Cause error }

func (r Routine) Error() string { return r.Cause.Error() }

func (r Routine) Unwrap() error { return r.Cause }

// journal counts, logs and remembers what the merge objected to. The ledger's lock guards it.
type journal struct {
	log      *zap.Logger
	limiter  *rate.Limiter
	unlogged int

	counters map[string]uint64
	observed map[string]uint64
	recent   []Refusal // oldest first
}

func newJournal(log *zap.Logger) journal {
	return journal{
		log: log, limiter: rate.NewLimiter(rate.Every(refusalLogInterval), refusalLogBurst),
		counters: map[string]uint64{}, observed: map[string]uint64{},
	}
}

func (j *journal) note(out replica.Output) {
	j.counters["ledger_sync_rounds"] += out.Comparisons
	j.counters["ledger_sync_repairs"] += out.Repairs
	j.counters["ledger_entries_merged"] += out.Merged
	j.counters["ledger_concurrent_writes"] += out.Concurrent
	j.counters["ledger_reaped"] += out.Reaped
	j.counters["ledger_collected"] += out.Collected
	for _, r := range out.Refusals {
		switch {
		case r.Accepted:
			j.counters["ledger_observed_"+string(r.Reason)]++
			j.countAuthor(r.Author.String())
		case r.Reason.Routine() || errors.As(r.Detail, new(Routine)):
			j.counters["ledger_ignored_"+string(r.Reason)]++
			continue
		default:
			j.counters["ledger_refused_"+string(r.Reason)]++
		}
		j.remember(r)
	}
}

func (j *journal) countAuthor(author string) {
	if j.observed[author] == 0 && len(j.observed) >= maxObservedAuthors {
		author = otherAuthors
	}
	j.observed[author]++
}

func (j *journal) remember(r replica.Refusal) {
	detail := r.Reason.Error()
	if r.Detail != nil {
		detail += ": " + r.Detail.Error()
	}
	j.recent = append(j.recent[max(len(j.recent)+1-maxRecentRefusals, 0):], Refusal{
		Time: time.Now(), Bucket: r.Name.Bucket, Key: r.Name.Key,
		Reason: string(r.Reason), Detail: detail, Author: types.PeerID(r.Author), From: types.PeerID(r.From), Accepted: r.Accepted,
	})
	if !j.limiter.Allow() {
		j.unlogged++
		return
	}
	message := "refused a ledger entry"
	if r.Accepted {
		message = "accepted a ledger entry that enforce would refuse"
	}
	j.log.Warn(message, zap.String("bucket", r.Name.Bucket), zap.String("key", r.Name.Key), zap.String("reason", detail),
		zap.Stringer("author", r.Author), zap.Stringer("from", r.From), zap.Int("unlogged_before", j.unlogged))
	j.unlogged = 0
}

// Refusals returns the recent refusals of all keys, oldest first.
func (l *Ledger) Refusals() []Refusal {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return slices.Clone(l.journal.recent)
}

// Counters returns how often each notable thing has happened.
func (l *Ledger) Counters() map[string]uint64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return maps.Clone(l.journal.counters)
}
