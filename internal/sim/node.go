package sim

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/blockchain/vclock"
	"github.com/mudler/edgevpn/pkg/node/replication"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// Why a step can fail, besides the ledger's own reasons.
var (
	ErrDown     = errors.New("the node is not running")
	ErrDiskFull = errors.New("the disk is full")
)

// Node is a machine: a replica, and the part of the daemon that drives it.
type Node struct {
	Name   string
	ID     peer.ID
	Config replica.Config
	Core   *replica.Replica // nil while the node is down
	Disk   replica.State

	Skew     time.Duration // of its wall clock
	Side     int           // nodes on different sides cannot reach each other
	DiskFull bool
	Trusts   []peer.ID

	// Observe, if set, sees the outcome of every step.
	Observe func(replica.Output)
	// Dialled, if set, sees the outcome of every dial of a doubted owner.
	Dialled func(owner peer.ID, reached bool)
	// Contact, if set, sees who sends each message. A new stream counts as an empty one.
	Contact func(from *Node, m protocol.Sync)
	// Hear and Say, if set, see each message in and out. Say may change it, or return false to drop it.
	Hear func(protocol.Sync)
	Say  func(*protocol.Sync) bool

	world       *World
	started     time.Duration
	frozenUntil time.Duration
	holds       []replica.Write

	picker     *replication.Picker
	live       []peer.ID // sorted; nil if it must be read again
	streams    []*stream
	opening    map[peer.ID]time.Time
	found      *Node // by discovery
	foundUntil time.Duration
	nextPlan   time.Duration
}

// Add makes a node, which has yet to be started. It fills in the signer and the verifier.
func (w *World) Add(c replica.Config) *Node {
	c.Signer, c.Verify = w.NewSigner(), w.Verify
	n := &Node{Name: fmt.Sprint("n", len(w.Nodes)), ID: c.Signer.ID(), Config: c, world: w}
	w.Nodes, w.byID[n.ID] = append(w.Nodes, n), n
	return n
}

// Start runs the node from what its disk holds.
func (n *Node) Start() {
	w := n.world
	w.tracef("%s starts", n.Name)
	n.started, n.frozenUntil, n.Config.Epoch = w.Now, 0, w.Rand.Uint64()
	n.picker, n.live, n.opening = replication.NewPicker(n.ID), nil, map[peer.ID]time.Time{}
	core := replica.New(n.Config, n.Disk, n.time())
	n.Core = core
	for _, hold := range n.holds {
		_ = n.Hold(hold.Name, hold.Value)
	}
	var tick func()
	tick = func() {
		if n.Core == core {
			_ = n.Step(func() error { core.Tick(); return nil })
			n.plan()
			w.After(w.Tick, tick)
		}
	}
	w.After(w.between(0, w.Tick), tick)
}

// Kill stops the node at once. Only its disk is left.
func (n *Node) Kill() {
	n.world.tracef("%s is killed", n.Name)
	n.Core = nil
	for _, s := range slices.Clone(n.streams) {
		n.hangUp(s, n.world.between(0, 4*time.Second))
	}
}

// Freeze stops the node's process for a while, as SIGSTOP does.
func (n *Node) Freeze(d time.Duration) {
	n.world.tracef("%s is frozen for %s", n.Name, d)
	n.frozenUntil = max(n.frozenUntil, n.world.Now+d)
}

// Running reports whether the node is neither down nor frozen.
func (n *Node) Running() bool { return n.Core != nil && n.world.Now >= n.frozenUntil }

func (n *Node) time() replica.Time {
	return replica.Time{Elapsed: n.world.Now - n.started, Wall: n.world.Wall().Add(n.Skew)}
}

// Write makes changes, as the daemon's Put and Delete do.
func (n *Node) Write(writes ...replica.Write) error {
	return n.Step(func() error { return n.Core.Write(writes...) })
}

// Hold claims a key in this run and in every later one.
func (n *Node) Hold(name entry.Name, value entry.Data) error {
	return n.Step(func() error {
		n.holds = append(n.withoutHold(name), replica.Write{Name: name, Value: value})
		n.Core.Hold(name, value)
		return n.Core.Claim(name, value)
	})
}

// Release gives a key up.
func (n *Node) Release(name entry.Name) error {
	return n.Step(func() error {
		n.holds = n.withoutHold(name)
		n.Core.Unhold(name)
		return n.Core.Release(name)
	})
}

func (n *Node) withoutHold(name entry.Name) []replica.Write {
	return slices.DeleteFunc(slices.Clone(n.holds), func(hold replica.Write) bool { return hold.Name == name })
}

// Step gives the core one input, and carries out what it asks for.
func (n *Node) Step(input func() error) error {
	if !n.Running() {
		return ErrDown
	}
	n.Core.Advance(n.time())
	refused := input()
	out, err := n.Core.Commit(n.save)
	if out.LifeChanged {
		n.live = nil
	}
	n.trace(out)
	if n.Observe != nil {
		n.Observe(out)
	}
	n.post(out.Send)
	for _, owner := range out.Dial {
		n.dial(owner)
	}
	return errors.Join(refused, err)
}

func (n *Node) trace(out replica.Output) {
	w := n.world
	if w.Trace == nil {
		return
	}
	for _, c := range out.Changes {
		w.tracef("%s %s = %s", n.Name, c.Name, w.Describe(c.After))
	}
	for _, r := range out.Refusals {
		w.tracef("%s %s of %s from %s: %s", n.Name, r.Name, w.Name(r.Author), w.Name(r.From), string(r.Reason))
	}
}

// Describe shows a key state, with versions as times since the world began.
func (w *World) Describe(keyState merge.KeyState) (text string) {
	for _, r := range keyState {
		what := r.Standing.String()
		if r.Deleted {
			what = "deleted"
		}
		text += fmt.Sprintf("[%s %s %s]", w.Name(r.Owner), time.Duration(int64(r.Version)-startOfTime*int64(time.Second)), what)
	}
	return text
}

func (n *Node) save(b replica.Batch) error {
	if n.DiskFull {
		return ErrDiskFull
	}
	n.Disk.Meta = b.Meta
	store(&n.Disk.KeyStates, b.KeyStates, func(keyState merge.KeyState) bool { return len(keyState) == 0 })
	store(&n.Disk.Clocks, b.Clocks, func(seen vclock.Seen) bool { return len(seen) == 0 })
	store(&n.Disk.DeadOwners, b.DeadOwners, func(deadOwner replica.DeadOwner) bool { return deadOwner == replica.DeadOwner{} })
	return nil
}

func store[K comparable, V any](disk *map[K]V, batch map[K]V, empty func(V) bool) {
	if *disk == nil {
		*disk = map[K]V{}
	}
	for key, value := range batch {
		if (*disk)[key] = value; empty(value) {
			delete(*disk, key)
		}
	}
}

// Backup returns a copy of the disk.
func (n *Node) Backup() replica.State {
	d := n.Disk
	return replica.State{Meta: d.Meta, KeyStates: maps.Clone(d.KeyStates), Clocks: maps.Clone(d.Clocks), DeadOwners: maps.Clone(d.DeadOwners)}
}

// AddAs is Add for a node whose key also signs outside the ledger. Inside it, the stand-in does.
func (w *World) AddAs(id peer.ID, c replica.Config) *Node {
	n := w.Add(c)
	delete(w.byID, n.ID)
	n.ID, n.Config.Signer, w.byID[id] = id, standIn(id), n
	return n
}

// StandIn returns a signer for an owner that has no node, whose entries a test imports.
func StandIn(id peer.ID) entry.Signer { return standIn(id) }
