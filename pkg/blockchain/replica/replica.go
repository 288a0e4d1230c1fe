// Package replica is one node's copy of the ledger, and the state machine that
// keeps it in step with its neighbours'. It has no goroutine, lock, clock,
// socket or file, and given the same inputs it gives the same outputs. So the
// daemon and the simulation run the very same code.
//
// Its driver works in steps:
//
//  1. Advance, with the present time.
//  2. One input: Write, Hold, Receive, Connect, Tick and so on.
//  3. Commit, which stores what changed and only then says what to send.
package replica

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// Config describes a replica.
type Config struct {
	Signer  entry.Signer
	Verify  entry.Verifier
	Network protocol.NetworkID
	Mode    merge.Mode
	Lease   time.Duration
	// WireLease is that of an owner whose only heartbeats are in the healthcheck bucket. Zero stands for policy.HealthcheckTTL.
	WireLease time.Duration
	Policies  policy.Registry
	Permit    func(entry.Entry) error // see merge.Judge
	Limits    Limits                  // the zero value stands for DefaultLimits
	// Epoch is a random number, new at each start, that names this run's sequence
	// numbers. So none is used twice, however old a copy the store is.
	Epoch uint64
}

// Time is the present.
type Time struct {
	Elapsed time.Duration // since New, on a clock that nobody sets and that runs on during a suspend
	Wall    time.Time     // which may be wrong
}

// Output is what a step asks of its driver.
type Output struct {
	Send []Envelope
	// Dial lists owners to reach directly. Each needs a call of Dialled.
	Dial []peer.ID

	Changes     []Change
	LifeChanged bool // some owner has become live, or stopped being so
	Refusals    []Refusal
	Tally
}

// Tally counts what happened in a step.
type Tally struct {
	Comparisons uint64 // of our root with a neighbour's
	Repairs     uint64 // rounds begun because the two differed
	Merged      uint64 // entries taken from others
	Concurrent  uint64 // writes to open keys that were made without sight of each other
	Reaped      uint64 // tombstones that we signed for dead owners
	Collected   uint64 // keys that lost records which nobody needs any more
}

// Envelope is a message for a neighbour.
type Envelope struct {
	To peer.ID
	protocol.Sync
}

// Change is a key's state before and after a step.
type Change struct {
	Name          entry.Name
	Before, After merge.KeyState
}

// Refusal is an entry that broke a rule.
type Refusal struct {
	Name     entry.Name
	Author   peer.ID // as the entry has it, which a forger chooses
	From     peer.ID
	Reason   merge.Reason
	Detail   error
	Accepted bool // all the same, because the mode is Observe
}

// Replica is not safe for concurrent use.
type Replica struct {
	config Config
	self   peer.ID
	meta   Meta
	clock  clock

	table   table
	log     eventLog
	quota   quota
	members roster
	links   []*link // in the order in which they connected

	life      func(peer.ID) merge.Life // r.Life, bound once
	presumed  func(peer.ID) bool       // r.isPresumed, likewise
	absence   absence
	beat      ownBeat
	claims    claims
	sweepPlan sweepPlan
	repair    repairState

	step    step
	unsaved unsaved
}

// step collects what the next Commit will report.
type step struct {
	out     Output
	touched []undo // each cell that has changed, as it was when the step began
	undo    []undo // of our own writes, oldest first
}

type undo struct {
	cell     *cell
	keyState merge.KeyState
}

// New returns a replica that starts from what was stored.
func New(c Config, stored State, now Time) *Replica {
	c.Limits = cmp.Or(c.Limits, DefaultLimits())
	r := &Replica{config: c, self: c.Signer.ID(), meta: stored.Meta}
	if r.meta.Self != r.self {
		r.meta.Self, r.meta.Seq, r.meta.SyncedSeq, r.meta.Beat = r.self, 0, 0, 0
	}
	r.meta.Epoch = c.Epoch
	// The stored age may lag. A lease on top ends the youth of every claim.
	r.clock = clock{base: r.meta.Age + c.Lease, unset: true}
	r.clock.set(now)
	r.life, r.presumed = r.Life, r.isPresumed
	r.table.buckets = map[string]map[string]*cell{}
	r.log.runs = map[protocol.Origin]*run{}
	r.quota = quota{limits: c.Limits, accounts: map[peer.ID]*account{}}
	r.members.byID = map[peer.ID]*member{}
	r.claims.holds = map[entry.Name]*hold{}
	r.unsaved.deadOwners = map[peer.ID]bool{}
	r.beat.member.id = r.self
	r.quota.seat(r.self)
	r.load(stored)
	r.resume(r.meta)
	r.sweepPlan.lastTick = r.clock.now
	return r
}

// Receive takes a neighbour's message.
func (r *Replica) Receive(from peer.ID, m protocol.Sync) {
	l := r.link(from)
	if l == nil {
		return
	}
	r.Heard(from)
	switch {
	case m.Gossip != nil:
		r.onGossip(l, m.Gossip)
	case m.Root != nil:
		r.onRoot(l, m.Root)
	case m.Push != nil:
		r.onPush(l, m.Push)
	case m.Ack != nil:
		r.onAck(l, m.Ack)
	case m.Ask != nil:
		r.onAsk(l, m.Ask)
	case m.Answer != nil:
		r.onAnswer(l, m.Answer)
	}
}

// Tick does what has fallen due. Call it every TickInterval.
func (r *Replica) Tick() {
	if passed := r.clock.now - r.sweepPlan.lastTick; passed > sleepGap {
		r.wake()
	} else {
		r.catchUp(passed)
	}
	r.sweepPlan.lastTick = r.clock.now

	r.noteRunning()
	r.judgeMembers()
	r.settleClaims()
	r.expire()
	r.collect()
	r.heartbeat()
	r.tickLinks()

	// Our own writes come last, so that undoing them undoes nothing else.
	r.reannounce()
	r.reap()
}

// Commit ends a step. It hands save whatever is not stored yet, and returns
// what to do next. If save fails, this step's own writes are undone and nothing
// is acknowledged; what peers sent stays in memory, and is saved later.
func (r *Replica) Commit(save func(Batch) error) (Output, error) {
	err := r.save(save)
	r.flushLinks()
	out := r.step.out
	out.Changes = slices.Grow(out.Changes, len(r.step.touched))
	for _, before := range r.step.touched {
		c := before.cell
		if c.touched = false; !sameKeyState(before.keyState, c.keyState) {
			out.Changes = append(out.Changes, Change{c.name, before.keyState, c.keyState})
		}
	}
	r.step = step{}
	return out, err
}

// sameKeyState relies on key states never being changed in place.
func sameKeyState(a, b merge.KeyState) bool {
	return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0])
}

// judge returns the setting for a merge in one bucket, now.
func (r *Replica) judge(bucket string) merge.Judge {
	return merge.Judge{
		Mode: r.config.Mode, Policy: r.config.Policies[bucket], Verify: r.config.Verify, Life: r.life, Permit: r.config.Permit,
		Now: r.clock.now, Wall: r.clock.network(), Ceiling: r.clock.ceiling(), Condemned: r.clock.condemned(), Floor: r.meta.Floor,
		Presumed: r.presumed,
	}
}
