package sim

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// The buckets that a schedule uses, besides machines.
const (
	locks     = "locks"  // first claim; lasts as long as its owner
	deeds     = "deeds"  // first claim; never expires
	notes     = "notes"  // open
	forbidden = "secret" // open, but Permit lets nobody write it
)

const (
	day = 24 * time.Hour
	// unset is the skew of a clock that says 1970.
	unset = -startOfTime * time.Second

	warmUp = 8 * time.Second
	chaos  = 60 * time.Second
	// calm is the least that a world runs after its faults are healed. It has
	// patience to settle, and must then stay so for the time of proof.
	calm     = 30 * time.Second
	patience = 15 * time.Minute
	proof    = 45 * time.Second

	keysPerBucket = 4
)

// Options change a run.
type Options struct {
	RealCrypto bool
	Trace      io.Writer
}

// scenario is the kind of schedule that a seed stands for.
type scenario int

const (
	fair      scenario = iota // no faults and no liars, so there is no excuse for a conflict
	forgetful                 // a short horizon for tombstones, and a liar that replays
	flood                     // a liar that tries to fill the ledger
	absences                  // one long absence or restored store after another, on a good network
	stormy                    // everything else at once
)

// run is one schedule in progress.
type run struct {
	*World
	scenario scenario
	mode     merge.Mode
	// keepsHosts makes half of the addresses wait for their owners, as in a managed network.
	keepsHosts bool
	// retention is short in most runs, so that what the dead leave is collected.
	retention time.Duration
	// focus, if set, is a key that gets more than its share of writes and lies.
	focus   entry.Name
	honest  []*honest
	liars   []*liar
	history history
	failure error
}

// Run plays the schedule that a seed stands for, and returns the first thing that went wrong.
func Run(seed uint64, o Options) error {
	w := NewWorld(seed)
	w.RealCrypto, w.Trace, w.Discovery = o.RealCrypto, o.Trace, 10*time.Second
	r := &run{World: w, mode: merge.Enforce, keepsHosts: w.Rand.IntN(4) == 0, history: newHistory()}
	r.scenario = pick(w, []scenario{fair, forgetful, flood, absences, absences, absences, stormy, stormy, stormy, stormy, stormy, stormy})
	r.retention = pick(w, []time.Duration{40 * time.Second, 40 * time.Second, 40 * time.Second, day})
	if r.scenario != flood && w.Rand.IntN(6) == 0 {
		r.mode = merge.Observe
	}
	w.tracef("the weather is %d, the mode %s, and hosts are kept: %t", r.scenario, r.mode, r.keepsHosts)
	r.populate()
	r.Run(warmUp)
	if r.scenario == fair || r.scenario == absences { // discovery is random, and may have left islands
		r.RunUntil(patience, time.Second, func() bool { return len(r.honest[0].Core.Live()) == len(r.Nodes) })
	}

	switch r.scenario {
	case absences:
		for range 2 {
			r.episode()
		}
	case forgetful:
		r.bustle(chaos/2, time.Second)
		r.Run(2 * replica.RootInterval) // so that tombstones are collected before the last replays
	case stormy:
		w.Latency, w.Jitter = w.between(time.Millisecond, 100*time.Millisecond), w.between(0, 400*time.Millisecond)
		w.Reorder, w.Loss = w.Rand.IntN(2) == 0, pick(w, []float64{0, 0, 0.02, 0.2})
		fallthrough
	default:
		r.bustle(chaos, time.Second)
	}
	r.heal()
	r.Run(calm)
	r.settle()
	return r.failure
}

// bustle makes things happen for a while, with up to a pause between them.
func (r *run) bustle(d, pause time.Duration) {
	for end := r.Now + d; r.Now < end && r.failure == nil; {
		r.act()
		r.Run(r.between(0, pause))
	}
}

func (r *run) config() replica.Config {
	limits := replica.DefaultLimits()
	limits.Retention = r.retention
	switch r.scenario {
	case forgetful:
		limits.Horizon = 40 * time.Second
	case flood:
		limits.Owner.Entries, limits.Total.Entries, limits.Reserve.Entries, limits.Members = 40, 400, 20, 24
	default:
	}
	policies := policy.Builtin(protocol.NetworkID{})
	if r.keepsHosts {
		policies.KeepHosts()
	}
	policies[locks] = policy.Bucket{Owned: true, Expiry: policy.Liveness, Reclaimable: true}
	policies[deeds] = policy.Bucket{Owned: true}
	return replica.Config{
		Mode: r.mode, Lease: time.Duration(pick(r.World, []int{10, 10, 20})) * time.Second, Policies: policies, Limits: limits,
		Permit: func(e entry.Entry) error {
			if e.Bucket == forbidden {
				return errors.New("nobody may")
			}
			return nil
		},
	}
}

func (r *run) populate() {
	least := 3
	if r.scenario == absences {
		least = 2
	}
	for range least + r.Rand.IntN(7-least) {
		r.honest = append(r.honest, r.watch(r.Add(r.config())))
	}
	for range [...]int{fair: 0, forgetful: 1, flood: 1, absences: r.Rand.IntN(3), stormy: r.Rand.IntN(3)}[r.scenario] {
		r.liars = append(r.liars, r.corrupt(r.Add(r.config())))
	}
	for _, n := range r.Nodes {
		n.Trusts = []peer.ID{pick(r.World, r.Nodes).ID}
		n.Start()
	}
}

// act makes one thing happen.
func (r *run) act() {
	switch dice := r.Rand.IntN(10); {
	case dice < 3 && len(r.liars) > 0:
		pick(r.World, r.liars).lie()
	case dice >= 8 && r.scenario == stormy:
		r.fault(pick(r.World, r.honest))
	default:
		name := r.someName()
		r.work(pick(r.World, r.honest), name)
		if dice%2 == 0 {
			r.work(pick(r.World, r.honest), name) // at the very same time
		}
	}
}

func (r *run) someName() entry.Name {
	if r.focus != (entry.Name{}) && r.Rand.IntN(3) == 0 {
		return r.focus
	}
	return keyIn(pick(r.World, []string{protocol.MachinesBucket, locks, deeds, notes}), r.Rand.IntN(keysPerBucket))
}

func keyIn(bucket string, i int) entry.Name {
	return entry.Name{Bucket: bucket, Key: fmt.Sprintf("10.1.%d.%d", i/250, 1+i%250)}
}

// value returns a new value that fits any bucket.
func (r *run) value(name entry.Name, owner peer.ID) entry.Data {
	var subnet string
	if name.Key[len(name.Key)-1]%2 == 0 {
		subnet = "10.1.0.0/24" // the address of a tunnel, which keepsHosts is about
	}
	return entry.Data(fmt.Sprintf(`{"PeerID":%q,"Address":%q,"Subnet":%q,"Version":"%d"}`, entry.IDText(owner), name.Key, subnet, r.Rand.Uint32()))
}

// work is what a node's users and services do.
func (r *run) work(n *honest, name entry.Name) { r.change(n, name, r.Rand.IntN(3) == 0) }

// change has a node's user write a key, or undo that.
func (r *run) change(n *honest, name entry.Name, undo bool) {
	var err error
	n.working = true
	defer func() { n.working = false }()
	switch {
	case name.Bucket != protocol.MachinesBucket && undo:
		err = n.Write(replica.Write{Name: name, Delete: true})
	case name.Bucket != protocol.MachinesBucket:
		err = n.Write(replica.Write{Name: name, Value: r.value(name, n.ID)})
	case undo:
		err = n.Release(name)
	default:
		err = n.Hold(name, r.value(name, n.ID))
	}
	r.tracef("%s works on %s: %v", n.Name, name, err)
	if errors.Is(err, merge.OverLimit) {
		r.failf("%s cannot write within its reserve: %v", n.Name, err)
	}
}

func (r *run) failf(format string, args ...any) {
	if r.failure == nil {
		r.failure = fmt.Errorf("at %s: %s", r.Now.Round(time.Millisecond), fmt.Sprintf(format, args...))
		r.tracef("FAILED %v", r.failure)
	}
}
