package blockchain

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// Record is an entry as readers see it.
type Record struct {
	Bucket    string    `json:"bucket"`
	Key       string    `json:"key"`
	Value     Data      `json:"value"`
	Owner     peer.ID   `json:"owner"` // in an open bucket, the last writer
	Version   uint64    `json:"version"`
	UpdatedAt time.Time `json:"updated_at"` // by the writer's clock
	Deleted   bool      `json:"deleted,omitempty"`
}

// API returns the record in the form of the HTTP API, which differs only in the type of its owner.
func (r Record) API() types.Record {
	return types.Record{
		Bucket: r.Bucket, Key: r.Key, Value: r.Value, Owner: types.PeerID(r.Owner), Version: r.Version, UpdatedAt: r.UpdatedAt, Deleted: r.Deleted,
	}
}

func (l *Ledger) record(e Entry) Record {
	r := Record{e.Bucket, e.Key, e.Value, e.Owner, e.Version, time.Unix(e.UpdatedAt, 0).UTC(), e.Deleted}
	// Where ownership is not enforced, one peer may have written for another.
	if ownerOf := l.policies[e.Bucket].OwnerOf; l.config.Mode != Enforce && ownerOf != nil && !e.Deleted {
		if named, err := peer.Decode(ownerOf(e.Key, e.Value)); err == nil {
			r.Owner = named
		}
	}
	return r
}

// Bucket returns a bucket's undeleted entries by key, whether or not they have expired.
func (l *Ledger) Bucket(bucket string) []Record {
	l.mu.RLock()
	records := l.bucketLocked(bucket)
	l.mu.RUnlock()
	slices.SortFunc(records, func(a, b Record) int { return cmp.Compare(a.Key, b.Key) })
	return records
}

func (l *Ledger) bucketLocked(bucket string) (records []Record) {
	for keyState := range l.core.KeyStates(bucket) {
		if holder := keyState.Holder(); holder != nil {
			records = append(records, l.record(holder.Entry))
		}
	}
	if bucket == protocol.HealthcheckBucket {
		for _, owner := range l.core.Live() {
			if l.core.KeyState(entry.Name{Bucket: bucket, Key: owner.String()}).Holder() == nil {
				records = append(records, l.heartbeatLocked(owner))
			}
		}
	}
	return records
}

// heartbeatLocked shows a live owner as a healthcheck entry, dated when we last had evidence of it.
func (l *Ledger) heartbeatLocked(owner peer.ID) Record {
	m, _ := l.core.Member(owner)
	heard := time.Now().Add(-m.Silent).UTC().Truncate(time.Second)
	value := Data(heard.Format(`"` + time.RFC3339 + `"`))
	return Record{Bucket: protocol.HealthcheckBucket, Key: owner.String(), Value: value, Owner: owner, UpdatedAt: heard}
}

// Live is Bucket without the entries that have expired, by their owner's silence or by their TTL.
func (l *Ledger) Live(bucket string) []Record {
	return slices.DeleteFunc(l.Bucket(bucket), func(r Record) bool { return !l.counts(r) })
}

// Lookup returns a key's entry, unless it has expired.
func (l *Ledger) Lookup(bucket, key string) (Record, bool) {
	if r, found := l.get(bucket, key); found && l.counts(r) {
		return r, true
	}
	return Record{}, false
}

// counts is the guard that routing, names and services read through.
func (l *Ledger) counts(r Record) bool {
	switch row := l.policies[r.Bucket]; {
	case row.Expiry == Liveness:
		return l.IsOwnerLive(r.Owner)
	case row.Expiry == Absolute && !row.Ephemeral(): // the core drops the others by itself
		return time.Since(r.UpdatedAt) < row.TTL
	}
	return true
}

// GetKey returns a key's value, whether or not it has expired.
func (l *Ledger) GetKey(bucket, key string) (Data, bool) {
	r, found := l.get(bucket, key)
	return r.Value, found
}

func (l *Ledger) get(bucket, key string) (Record, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if holder := l.core.KeyState(entry.Name{Bucket: bucket, Key: key}).Holder(); holder != nil {
		return l.record(holder.Entry), true
	}
	if bucket == protocol.HealthcheckBucket {
		if owner, err := peer.Decode(key); err == nil && l.core.Life(owner) == merge.Live {
			return l.heartbeatLocked(owner), true
		}
	}
	return Record{}, false
}

// Buckets lists, in order, the buckets that have a stored, undeleted entry.
func (l *Ledger) Buckets() (buckets []string) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for bucket := range l.core.Buckets() {
		for keyState := range l.core.KeyStates(bucket) {
			if keyState.Holder() != nil {
				buckets = append(buckets, bucket)
				break
			}
		}
	}
	slices.Sort(buckets)
	return buckets
}

// CurrentData returns every undeleted value by bucket and key, the live owners' heartbeats included.
func (l *Ledger) CurrentData() map[string]map[string]Data {
	l.mu.RLock()
	defer l.mu.RUnlock()
	data := map[string]map[string]Data{}
	for _, bucket := range append(slices.Collect(l.core.Buckets()), protocol.HealthcheckBucket) {
		for _, r := range l.bucketLocked(bucket) {
			if data[bucket] == nil {
				data[bucket] = map[string]Data{}
			}
			data[bucket][r.Key] = r.Value
		}
	}
	return data
}
