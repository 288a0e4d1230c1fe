package sim

import (
	"errors"
	"fmt"
	"io"
	"slices"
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
	// calm is the least that a world runs after its faults are healed, and patience the most.
	calm     = 30 * time.Second
	patience = 10 * time.Minute

	keysPerBucket = 4
)

// Options change a run.
type Options struct {
	RealCrypto bool
	Trace      io.Writer
}

// weather is the kind of schedule that a seed stands for.
type weather int

const (
	fair      weather = iota // no faults and no liars, so there is no excuse for a conflict
	forgetful                // a short horizon for tombstones, and a liar that replays
	flood                    // a liar that tries to fill the ledger
	stormy                   // everything else at once
)

// run is one schedule in progress.
type run struct {
	*World
	weather weather
	honest  []*honest
	liars   []*liar
	history history
	failure error
}

// Run plays the schedule that a seed stands for, and returns the first thing that went wrong.
func Run(seed uint64, o Options) error {
	w := NewWorld(seed)
	w.RealCrypto, w.Trace, w.Discovery = o.RealCrypto, o.Trace, 10*time.Second
	r := &run{World: w, weather: min(weather(w.Rand.IntN(12)), stormy)}
	r.history = history{ahead: map[*Node]bool{}, issued: map[protocol.Origin]uint64{}}
	r.populate()
	r.Run(warmUp)
	if r.weather == fair { // discovery is random, and may have left islands
		r.RunUntil(patience, time.Second, func() bool { return len(r.honest[0].Core.Live()) == len(r.honest) })
	}

	if r.weather == stormy {
		w.Latency, w.Jitter = w.between(time.Millisecond, 100*time.Millisecond), w.between(0, 400*time.Millisecond)
		w.Reorder, w.Loss = w.Rand.IntN(2) == 0, pick(w, []float64{0, 0, 0.02, 0.2})
	}
	for end := w.Now + chaos; w.Now < end && r.failure == nil; {
		r.act()
		r.Run(w.between(0, time.Second))
	}
	r.heal()
	r.Run(calm)

	var unsettled error
	r.RunUntil(patience, 5*time.Second, func() bool {
		unsettled = r.checkSettled()
		return unsettled == nil || r.failure != nil
	})
	if r.failure != nil {
		return r.failure
	}
	return unsettled
}

func (r *run) config() replica.Config {
	limits := replica.DefaultLimits()
	limits.Retention = 40 * time.Second
	switch r.weather {
	case forgetful:
		limits.Horizon = 40 * time.Second
	case flood:
		limits.Owner.Entries, limits.Total.Entries, limits.Reserve.Entries, limits.Members = 40, 400, 20, 24
	default:
	}
	policies := policy.Builtin(protocol.NetworkID{})
	policies[locks] = policy.Bucket{Owned: true, Expiry: policy.Liveness, Reclaimable: true}
	policies[deeds] = policy.Bucket{Owned: true}
	return replica.Config{
		Mode: merge.Enforce, Lease: time.Duration(pick(r.World, []int{10, 10, 20})) * time.Second, Policies: policies, Limits: limits,
		Permit: func(e entry.Entry) error {
			if e.Bucket == forbidden {
				return errors.New("nobody may")
			}
			return nil
		},
	}
}

func (r *run) populate() {
	for range 3 + r.Rand.IntN(4) {
		r.honest = append(r.honest, r.watch(r.Add(r.config())))
	}
	for range [...]int{fair: 0, forgetful: 1, flood: 1, stormy: r.Rand.IntN(3)}[r.weather] {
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
	case dice >= 8 && r.weather == stormy:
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
	return keyIn(pick(r.World, []string{protocol.MachinesBucket, locks, deeds, notes}), r.Rand.IntN(keysPerBucket))
}

func keyIn(bucket string, i int) entry.Name {
	return entry.Name{Bucket: bucket, Key: fmt.Sprintf("10.1.%d.%d", i/250, 1+i%250)}
}

// value returns a new value that fits any bucket.
func (r *run) value(name entry.Name, owner peer.ID) entry.Data {
	return entry.Data(fmt.Sprintf(`{"PeerID":%q,"Address":%q,"Version":"%d"}`, entry.IDText(owner), name.Key, r.Rand.Uint32()))
}

// work is what a node's users and services do.
func (r *run) work(n *honest, name entry.Name) {
	var err error
	switch undo := r.Rand.IntN(3) == 0; {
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

func (r *run) fault(n *honest) {
	if !n.Running() {
		return
	}
	switch r.Rand.IntN(9) {
	case 0, 1:
		for _, other := range r.Nodes {
			other.Side = r.Rand.IntN(2)
			r.tracef("%s is on side %d", other.Name, other.Side)
		}
	case 2:
		r.tracef("the partition heals")
		for _, other := range r.Nodes {
			other.Side = 0
		}
	case 3:
		r.crash(n, nil)
	case 4:
		r.crash(n, &replica.State{})
	case 5:
		backup := n.Backup()
		r.After(r.between(0, 10*time.Second), func() {
			if n.Running() && !r.history.healed {
				r.crash(n, &backup)
			}
		})
	case 6:
		n.Freeze(r.between(time.Second, 25*time.Second))
	case 7:
		r.setClock(n.Node, pick(r.World, []time.Duration{0, -3 * day, -day, 3 * day, unset}))
	case 8:
		r.tracef("%s's disk is full", n.Name)
		n.DiskFull = true
		r.After(r.between(0, 15*time.Second), func() { n.DiskFull = false })
	}
}

func (r *run) setClock(n *Node, skew time.Duration) {
	r.tracef("%s's clock is off by %s", n.Name, skew)
	if n.Skew = skew; skew > 0 || skew == unset {
		r.history.ahead[n] = true
	}
}

// crash kills a node and, most of the time, starts it again: from another disk if one is given.
func (r *run) crash(n *honest, disk *replica.State) {
	n.Kill()
	if disk != nil {
		r.tracef("%s loses its store, and has one with %d keys", n.Name, len(disk.Slots))
		n.Disk = *disk
	}
	r.forgetUnstored(n, disk != nil)
	if n.gone = r.Rand.IntN(5) == 0 && len(r.staying()) > 3; !n.gone {
		r.After(time.Duration(pick(r.World, []int{1, 5, 25, 70}))*time.Second, func() {
			if n.Core == nil {
				n.Start()
			}
		})
	}
}

// staying lists the honest nodes that have not gone for good.
func (r *run) staying() []*honest {
	return slices.DeleteFunc(slices.Clone(r.honest), func(n *honest) bool { return n.gone })
}

// heal ends the faults, and the lies but for withholding and replays. One clock may stay
// wrong, unless it is ahead and others could make use of that.
func (r *run) heal() {
	r.tracef("everything heals")
	r.history.healed, r.Loss = true, 0
	running := r.staying()
	for i, n := range running {
		if n.Side, n.DiskFull = 0, false; i > 0 || len(running) < 4 || n.Skew > 0 && (len(r.history.ahead) > 1 || len(r.liars) > 0) {
			n.Skew = 0
		}
		if n.Core == nil {
			n.Start()
		}
	}
	for _, l := range r.liars {
		if l.Side, l.Skew = 0, 0; r.Rand.IntN(2) == 0 {
			l.Kill()
		}
		for range 10 {
			r.After(r.between(0, calm*2/3), l.replay)
		}
	}
	// To a clock that is unset or ahead, another's entry from the future looks just
	// like neighbours that lie about the time. Only setting the clock can end that.
	r.After(calm/3, func() {
		if n := running[0]; (n.Skew == unset || n.Skew > 0) && r.holdsMisdated(n) {
			r.setClock(n.Node, 0)
		}
	})
	// No key is pinned, if this write lasts.
	r.After(calm/2, func() {
		name, n := keyIn(notes, 0), running[len(running)-1]
		_ = n.Write(replica.Write{Name: name, Value: r.value(name, n.ID)})
	})
}

func (r *run) holdsMisdated(n *honest) bool {
	return slices.ContainsFunc(r.names(), func(name entry.Name) bool {
		return slices.ContainsFunc(n.Core.Slot(name), func(rec merge.Record) bool { return rec.Owner != n.ID && r.misdated(rec.Entry) })
	})
}

func (r *run) failf(format string, args ...any) {
	if r.failure == nil {
		r.failure = fmt.Errorf("at %s: %s", r.Now.Round(time.Millisecond), fmt.Sprintf(format, args...))
		r.tracef("FAILED %v", r.failure)
	}
}
