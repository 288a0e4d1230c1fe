package compat035

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/compat035/seal"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// speakPause is the least time between two blocks of one form.
	speakPause = 100 * time.Millisecond
	// catchUpDelay lets replication bring what other members have written,
	// before their echo in a bare block is taken for a 0.35 peer's.
	catchUpDelay = 3 * time.Second

	// maxOpenSize bounds the JSON of the open entries in one block, at about
	// entryOverhead for each besides its text. The latest are sent.
	maxOpenSize   = 2 << 20
	entryOverhead = 256
)

// speaker is the speaking loop's memory.
type speaker struct {
	*Wire
	beaten, sent time.Time
	version      digest // of what the last signed block held of ours
}

// digest changes with any entry of a set, since a write raises its version.
type digest struct {
	count    int
	versions uint64
}

// forms returns the forms in which the peers are to be answered.
func (w *Wire) forms() (bare, signed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, old := range w.peers {
		if w.isListener(old) {
			bare, signed = bare || old.said.bare, signed || old.said.signed
		}
	}
	return bare && w.ledger.Mode() != blockchain.Enforce, signed
}

// speak keeps the peers' ledgers current, for as long as there are any.
func (w *Wire) speak() {
	for wake.Wait(w.ctx, w.speaking) {
		(&speaker{Wire: w}).run()
	}
}

func (s *speaker) run() {
	changes, stop := s.ledger.Watch()
	defer stop()
	beat := min(heartbeatInterval, s.config.Lease/3)
	tick := time.NewTicker(min(s.config.Broadcast, beat, catchUpDelay) / 2)
	defer tick.Stop()
	for {
		start := time.Now()
		if !s.step(beat) || !wake.Sleep(s.ctx, max(speakPause, rest*time.Since(start))) {
			return
		}
		select {
		case <-changes:
		case <-s.speaking:
		case <-tick.C:
		case <-s.ctx.Done():
		}
	}
}

// step sends what is due, and reports whether anybody is there to hear it.
func (s *speaker) step(beat time.Duration) bool {
	s.exchange.Lock()
	defer s.exchange.Unlock()
	bare, signed := s.forms()
	if !bare {
		s.chain = chain{read: s.chain.read}
	}
	if !bare && !signed {
		return false
	}
	s.mu.Lock()
	due := s.owed || time.Since(s.sent) >= s.config.Broadcast
	s.owed = false
	s.mu.Unlock()
	if due {
		s.sent = time.Now()
		s.challenge()
	}

	caughtUp := time.Since(s.chain.since) >= catchUpDelay
	if bare && caughtUp && s.chain.unread != nil {
		s.catchUp(*s.chain.unread, !s.chain.read)
		s.chain.unread, s.chain.read = nil, true
	}
	v := s.view()
	// A peer ignores the entries of an owner that has no heartbeat. One without
	// entries sends none, or it could win the peers' election for DHCP for ever.
	if (v.claims || s.config.Present) && time.Since(s.beaten) >= beat*9/10 {
		value, _ := blockchain.Marshal(time.Now().UTC().Format(time.RFC3339)) // a string
		if s.ledger.Put(protocol.HealthcheckBucket, s.self.String(), value) == nil {
			s.beaten, v = time.Now(), s.view()
		}
	}
	if bare && (s.chain.extend(s.additions(v, caughtUp)) || due) {
		s.publish(s.chain.top)
	}
	if version := v.digest(); signed && (version != s.version || due) {
		s.version = version
		s.publish(v.signedBlock())
	}
	s.introduce(v)
	return true
}

// view is the part of the ledger that we tell 0.35 peers. Each member speaks for
// itself in the owned buckets, as only it can send the heartbeats that go with them.
type view struct {
	own    []blockchain.Held // in owned buckets
	open   []blockchain.Held
	passed []blockchain.Held // signed by 0.35 peers, which may have no other way to each other
	claims bool              // own holds more than a heartbeat
}

func (w *Wire) view() (v view) {
	native := map[peer.ID]bool{}
	for _, h := range w.ledger.AllHeld() {
		switch row := w.ledger.Policy(h.Bucket); {
		case !shared(h.Bucket) || h.Reaps:
		case !row.Owned:
			v.open = append(v.open, h)
		case h.Owner == w.self:
			v.own, v.claims = append(v.own, h), v.claims || !h.Deleted && h.Bucket != protocol.HealthcheckBucket
		case len(h.Sig) > 0 && w.ledger.IsOwnerLive(h.Owner):
			if _, known := native[h.Owner]; !known {
				native[h.Owner] = w.isNative(h.Owner)
			}
			if !native[h.Owner] {
				v.passed = append(v.passed, h)
			}
		}
	}
	var cut, cutPassed bool
	v.open, cut = latest(v.open)
	v.passed, cutPassed = latest(v.passed)
	w.truncated.Store(cut || cutPassed)
	return v
}

// latest returns as many entries as fit maxOpenSize, and whether that is not all.
func latest(all []blockchain.Held) (_ []blockchain.Held, cut bool) {
	slices.SortFunc(all, func(a, b blockchain.Held) int { return cmp.Compare(b.Version, a.Version) })
	size := 0
	for i, h := range all {
		if size += h.Size() + entryOverhead; size > maxOpenSize {
			return all[:i], true
		}
	}
	return all, false
}

func (v view) digest() (d digest) {
	for _, h := range slices.Concat(v.own, v.open) {
		d.count, d.versions = d.count+1, d.versions+h.Version
	}
	return d
}

// signedBlock has index 0, so that a peer with ownership off never takes it for its whole ledger.
func (v view) signedBlock() blockchain.Block {
	s := storage{}
	for _, h := range slices.Concat(v.own, v.open, v.passed) {
		if !h.Deleted || len(h.Sig) > 0 {
			put(s, keyed(h.Entry))
		}
	}
	return newBlock(0, s)
}

// additions returns what the top block should hold. Values that name no owner
// wait until we have caught up, lest we undo what the peers wrote while we were away.
func (s *speaker) additions(v view, caughtUp bool) (ours []blockchain.Keyed) {
	for _, h := range slices.Concat(v.own, v.open) {
		theirs := blockchain.Keyed{Bucket: h.Bucket, Key: h.Key, SignedData: s.chain.top.Storage[h.Bucket][h.Key]}
		if named := s.ledger.Policy(h.Bucket).OwnerOf != nil; named && (!h.Deleted || s.ownerOf(theirs) == s.self) || !named && caughtUp {
			ours = append(ours, keyed(h.Entry))
		}
	}
	return ours
}

// publish sends a block in each window that some neighbour is in.
func (w *Wire) publish(b blockchain.Block) {
	text := pack(b)
	for _, window := range seal.Around(w.node.Network, time.Now()) {
		if !w.leaf.Subscribed(window.LedgerTopic) {
			continue
		}
		if err := w.leaf.Publish(window.LedgerTopic, window.Seal(text, nil)); err != nil {
			w.truncated.Store(true)
			w.log.Debug("cannot send a block to the 0.35 peers", zap.Error(err))
		} else {
			w.counters.blocksSent.Add(1)
		}
	}
}

// introduce notes when each peer was first sent our entry in the users bucket.
func (w *Wire) introduce(v view) {
	name := entry.Name{Bucket: protocol.UsersBucket, Key: w.self.String()}
	listed := slices.ContainsFunc(v.own, func(h blockchain.Held) bool { return h.Name() == name && !h.Deleted })
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, old := range w.peers {
		if !listed {
			old.introduced = time.Time{}
		} else if old.introduced.IsZero() && !old.heard.IsZero() {
			old.introduced = time.Now()
		}
	}
}
