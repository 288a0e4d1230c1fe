package compat035

import (
	"bytes"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/compat035/gossip"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// importBatch is how many entries are merged under one hold of the ledger's lock.
	importBatch = 256
	// rest is how many times as long a neighbour waits as its last message took.
	rest = 3
)

// said is what a peer's last block showed of the peer.
type said struct {
	// named is whether it holds an entry of the peer's. The seal covers no
	// author, so without that anyone may have copied it from a neighbour.
	named        bool
	bare, signed bool // the forms in it; an empty block has both
	unsigned     bool // the peer writes bare values
	listsUs      bool // in the users bucket
	shutsUsOut   bool // of its trust zone
	// withheld holds those of our addresses that it gives to another, although
	// it has had our claim, and when it will take that other for dead.
	withheld map[string]time.Time
}

// deliver takes a message from the gossip.
func (w *Wire) deliver(m gossip.Message) {
	w.exchange.Lock()
	start := time.Now()
	if err := w.take(m); err != nil {
		w.counters.messagesRefused.Add(1)
		w.log.Debug("refused a message on the 0.35 wire", zap.Stringer("author", m.Author), zap.Error(err))
	}
	took := time.Since(start)
	w.exchange.Unlock()
	wake.Sleep(w.ctx, rest*took)
}

func (w *Wire) take(m gossip.Message) error {
	window, current := w.windowOf(m.Topic)
	if !current || !w.mayUse(m.Neighbour) {
		return nil
	}
	opened, err := window.Open(m.Data)
	if err != nil || w.nonces.has(opened.Nonce) {
		return err
	}
	block, native, err := unpack(opened.Text)
	if err != nil {
		return err
	}
	if native {
		w.nonces.add(opened.Nonce)
		if !w.chain.since.IsZero() {
			w.chain.hear(block)
		}
		return nil
	}
	s := w.study(m.Author, block)
	if !w.mayUse(m.Author) || !w.note(m.Author, s) {
		return nil
	}
	// A copy under a stranger's name must not make the original pass for a repeat.
	if s.named {
		w.nonces.add(opened.Nonce)
	} else if !w.unclaimed.add(opened.Nonce) {
		return nil
	}
	w.counters.blocksHeard.Add(1)
	if witnessed := w.merge(m.Author, block); s.named {
		w.ledger.Witnessed(m.Author, witnessed)
	}
	if bare, _ := w.forms(); bare {
		writes, behind := w.chain.hear(block)
		w.apply(m.Author, writes)
		w.owe(behind)
	}
	wake.Up(w.speaking)
	return nil
}

// note records that a peer has authored a message with a sealed block.
func (w *Wire) note(p peer.ID, s said) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	old := w.peerLocked(p)
	if old == nil {
		return false
	}
	w.owed = w.owed || s.bare != old.said.bare || s.signed != old.said.signed
	old.heard, old.said, old.upgraded, old.proven = time.Now(), s, false, old.proven || s.named
	w.reviewLocked(old)
	return true
}

// ownerOf returns whose an entry is, or "" if it is bare and names nobody.
func (w *Wire) ownerOf(k blockchain.Keyed) peer.ID {
	text := k.Owner
	if named := w.ledger.Policy(k.Bucket).OwnerOf; k.Bare() && named != nil {
		text = named(k.Key, k.Value)
	}
	owner, _ := peer.Decode(text)
	return owner
}

func (w *Wire) study(author peer.ID, b blockchain.Block) (s said) {
	for k := range entries(b) {
		s.bare, s.signed = s.bare || k.Bare(), s.signed || !k.Bare()
		if w.ownerOf(k) == author {
			s.named, s.unsigned = true, s.unsigned || k.Bare()
		}
	}
	s.unsigned = s.unsigned || s.bare && !s.signed
	if !s.bare && !s.signed {
		s.bare, s.signed = true, true
	}
	s.shutsUsOut = w.shutsUsOut(b)
	s.listsUs = b.Storage[protocol.UsersBucket][w.self.String()].Value != ""
	if b.Storage[protocol.HealthcheckBucket][w.self.String()].Value == "" {
		return s
	}
	s.withheld = map[string]time.Time{}
	for _, address := range w.ledger.Claimed(protocol.MachinesBucket) {
		if d := b.Storage[protocol.MachinesBucket][address]; d.Owner != w.self.String() && len(d.Sig) > 0 && !d.Deleted {
			s.withheld[address] = beatTime(b.Storage[protocol.HealthcheckBucket][d.Owner].Value).Add(w.config.Lease)
		}
	}
	return s
}

// beatTime returns the time in a heartbeat, or the zero time.
func beatTime(value blockchain.Data) (at time.Time) {
	_ = value.Unmarshal(&at)
	return at
}

// merge offers the ledger a block's signed entries, and the bare ones that name
// their owner. Heartbeats go first, since they decide whose entries count. It
// returns those of our claims that the block holds.
func (w *Wire) merge(author peer.ID, b blockchain.Block) []entry.Name {
	var beats, others []blockchain.Keyed
	for k := range entries(b) {
		switch held, _ := w.ledger.Held(k.Bucket, k.Key); {
		case k.Value == held.Value && bytes.Equal(k.Sig, held.Sig):
		case k.Bucket != protocol.HealthcheckBucket:
			others = append(others, k)
		// Clocks are compared here, but a peer whose clock is far off cannot seal a message.
		case beatTime(k.Value).After(beatTime(held.Value)) && time.Since(beatTime(k.Value)) <= w.config.Lease:
			beats = append(beats, k)
		}
	}
	w.offer(author, beats)
	witnessed := w.defend(author, b)
	w.offer(author, others)
	return witnessed
}

// defend answers what a block has in place of our own entries, and returns those that it does have.
func (w *Wire) defend(author peer.ID, b blockchain.Block) (witnessed []entry.Name) {
	for k := range entries(b) {
		held, _ := w.ledger.Held(k.Bucket, k.Key)
		if !w.ledger.Policy(k.Bucket).Owned || held.Owner != w.self || held.Deleted {
			continue
		}
		owner := w.ownerOf(k)
		if owner == w.self && !k.Deleted {
			witnessed = append(witnessed, held.Name())
			continue
		}
		// The peer takes nothing below a reaper's or a dead rival's version. A live rival is for the merge to judge.
		if k.Version >= held.Version && (k.Deleted || owner != author && !w.ledger.IsOwnerLive(owner)) {
			_ = w.ledger.Renew(k.Bucket, k.Key) // it is tried again at the next block
		}
		// Under observe the peer keeps whatever it heard last, even from a neighbour that is behind.
		w.owe(owner != "")
	}
	return witnessed
}

// owe has a block sent soon, if need be.
func (w *Wire) owe(need bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.owed = w.owed || need
}

// offer passes on the entries that are news.
func (w *Wire) offer(author peer.ID, all []blockchain.Keyed) {
	all = slices.DeleteFunc(all, func(k blockchain.Keyed) bool { return !w.isNews(author, k) })
	for batch := range slices.Chunk(all, importBatch) {
		w.ledger.Import(author, batch)
	}
	for _, k := range all {
		if k.Bare() {
			w.countUnsigned(1)
		}
	}
}

func (w *Wire) countUnsigned(n uint64) {
	if w.ledger.Mode() == blockchain.Enforce {
		w.counters.unsignedRefused.Add(n)
	} else {
		w.counters.unsignedAccepted.Add(n)
	}
}

// isNews leaves out what a block only repeats. Every peer sends all that it has
// ever heard, and outside enforce the merge would take the stale with the rest.
func (w *Wire) isNews(author peer.ID, k blockchain.Keyed) bool {
	row, owner := w.ledger.Policy(k.Bucket), w.ownerOf(k)
	held, found := w.ledger.Held(k.Bucket, k.Key)
	free := held.Value == "" || !w.ledger.IsOwnerLive(held.Owner)
	switch {
	case k.Bare() && owner == w.self:
		return !found && k.Bucket == protocol.MachinesBucket // our predecessor's address
	case k.Bare() && (owner == "" || held.Value == k.Value):
		return false // those that name nobody are the chain's
	case row.Owned && k.Deleted:
		return owner == held.Owner // we reap for ourselves, after a dial
	case row.Expiry == blockchain.Liveness && owner != author && !w.ledger.IsOwnerLive(owner):
		return false
	case k.Bare() && owner != author:
		return !w.isNative(owner) && (free || k.Bucket == protocol.HealthcheckBucket)
	}
	return true
}

// apply takes the bare writes that a peer was seen to make.
func (w *Wire) apply(author peer.ID, writes []blockchain.Keyed) {
	var ownerless []blockchain.Keyed
	for _, k := range writes {
		held, _ := w.ledger.Held(k.Bucket, k.Key)
		switch {
		case k.Value == held.Value:
		case w.ledger.Policy(k.Bucket).OwnerOf == nil:
			ownerless = append(ownerless, k)
		case k.Deleted && k.Bucket != protocol.HealthcheckBucket && !w.isNative(held.Owner): // their leader wipes the heartbeats
			w.ledger.Import(author, []blockchain.Keyed{k})
		}
	}
	w.countUnsigned(uint64(len(ownerless)))
	w.adopt(ownerless)
}

// adopt makes bare values that name no owner our own writes, so that they are
// signed, and outlast both their writer's identity and the rollout.
func (w *Wire) adopt(values []blockchain.Keyed) {
	var changes []blockchain.Change
	for _, k := range values {
		changes = append(changes, blockchain.Change{Bucket: k.Bucket, Key: k.Key, Value: k.Value, Delete: k.Deleted})
	}
	if len(changes) == 0 || w.ledger.Apply(changes...) == nil {
		return
	}
	for _, change := range changes {
		if err := w.ledger.Apply(change); err != nil {
			w.log.Debug("cannot keep a 0.35 peer's value", zap.Error(err))
		}
	}
}

// catchUp takes the ownerless values that were written while we did not listen.
func (w *Wire) catchUp(b blockchain.Block, first bool) {
	var missed []blockchain.Keyed
	for k := range entries(b) {
		if !k.Bare() || w.ledger.Policy(k.Bucket).OwnerOf != nil {
			continue
		}
		if held, found := w.ledger.Held(k.Bucket, k.Key); !found || held.Reaps || first && held.UpdatedAt <= w.started.Unix() {
			missed = append(missed, k)
		}
	}
	w.apply("", missed)
}
