package sim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

var (
	// errLeaseRuns marks a departed owner's entry that a node must soon give up, but not yet.
	errLeaseRuns = errors.New("its lease is about to end")
	// errMisdated marks an entry from the future. All may agree on one, until one of them drops it and its owner signs it again.
	errMisdated = errors.New("an entry from the future is being dropped")
)

// settle runs a healed world until nothing is amiss, and then requires that nothing becomes so.
// An entry that lingers on one node may reach another meanwhile. The proof then starts again once it is reaped.
func (r *run) settle() {
	for deadline := r.Now + patience; r.failure == nil; {
		var amiss error
		r.RunUntil(max(deadline-r.Now, 5*time.Second), 5*time.Second, func() bool {
			amiss = r.checkSettled(proof)
			return amiss == nil || r.failure != nil
		})
		if amiss != nil && r.reapingIsPending() {
			continue
		}
		if amiss != nil {
			r.failf("it does not settle: %v", amiss)
		}
		r.history.agreed = r.settledEntries()
		if amiss = r.prove(); amiss == nil {
			return
		}
		if !errors.Is(amiss, errLeaseRuns) && !errors.Is(amiss, errMisdated) || r.Now >= deadline && !r.reapingIsPending() {
			r.failf("it had settled, and now: %v", amiss)
		}
	}
}

// settledEntries returns what the first of the nodes that stay holds.
func (r *run) settledEntries() (entries []entry.Entry) {
	first := r.staying()[0]
	for _, name := range allNames {
		entries = append(entries, sides(first.Core.KeyState(name))...)
	}
	return entries
}

func (r *run) agreedOnce(e entry.Entry) bool {
	return slices.ContainsFunc(r.history.agreed, func(other entry.Entry) bool { return entry.Compare(e, other) == 0 })
}

// reapingIsPending reports whether a departed owner's long lease ends so late that a node is still
// within its time to reap it: the wait of a minority, and then its turn, which comes within a lease.
func (r *run) reapingIsPending() bool {
	for _, n := range r.staying() {
		for _, name := range allNames {
			for _, e := range sides(n.Core.KeyState(name)) {
				known := n.evidence[e.Owner]
				if known == nil || r.alive(e.Owner) || !n.Config.Policies[name.Bucket].Reaps(e) {
					continue
				}
				lease := n.leaseOf(known)
				if end := max(known.last, known.graced) + lease; end <= r.Now+proof && r.Now < end+minorityLeases*n.Config.Lease+lease {
					return true
				}
			}
		}
	}
	return false
}

// prove runs a settled world for the time of proof, and returns the first thing that is amiss.
func (r *run) prove() error {
	for left := proof - 5*time.Second; left >= 0 && r.failure == nil; left -= 5 * time.Second {
		r.Run(5 * time.Second)
		if err := r.checkSettled(left); err != nil {
			return err
		}
	}
	return nil
}

// checkSettled returns what is still amiss in a healed world, or will be within some time, when a lease runs out.
func (r *run) checkSettled(within time.Duration) error {
	running := r.staying()
	for _, n := range running {
		if !n.Running() {
			return fmt.Errorf("%s is not running", n.Name)
		}
	}
	for _, n := range running {
		if err := cmp.Or(r.checkAgreement(n, running), r.checkLiveness(n, running), r.checkReaped(n, within),
			r.checkRightful(n), r.checkWritesLast(n), r.checkEndsLast(n), r.checkVector(n)); err != nil {
			return fmt.Errorf("%s: %w", n.Name, err)
		}
	}
	return nil
}

// allNames holds the keys that schedules write, with those that only observe lets liars have.
var allNames = func() (names []entry.Name) {
	for i := range keysPerBucket {
		for _, bucket := range []string{protocol.MachinesBucket, locks, deeds, notes} {
			names = append(names, keyIn(bucket, i))
		}
		names = append(names, keyIn(protocol.MachinesBucket, keysPerBucket+i), misspelt(i))
	}
	return names
}()

// sides returns the entries that a node's root covers for a key.
func sides(keyState merge.KeyState) (entries []entry.Entry) {
	for _, rec := range keyState {
		if rec.Visible() {
			entries = append(entries, rec.Entry)
		}
	}
	slices.SortFunc(entries, entry.Compare)
	return entries
}

// sidesBeside is sides without the entries that linger, and without a new claim that one of them keeps out
// elsewhere: on the other node, or on every honest neighbour that could have passed it on.
func (r *run) sidesBeside(keyState, elsewhere merge.KeyState, lingers func(entry.Entry) bool) []entry.Entry {
	blocks := func(s merge.KeyState) bool { return s.Holder() != nil && lingers(s.Holder().Entry) }
	return slices.DeleteFunc(sides(keyState), func(e entry.Entry) bool {
		if keyState.Of(e.Owner).Standing != merge.Unacknowledged {
			return lingers(e)
		}
		carriers := slices.DeleteFunc(r.byID[e.Owner].Neighbours(), func(n *Node) bool { return n.Core == nil || !r.isHonest(n.ID) })
		return blocks(elsewhere) || len(carriers) > 0 && !slices.ContainsFunc(carriers, func(n *Node) bool { return !blocks(n.Core.KeyState(e.Name())) })
	})
}

// splitByFlood reports whether a key's holder is an identity that the other node has no room for, so that it is free there.
func (r *run) splitByFlood(keyState, elsewhere merge.KeyState) bool {
	holder := keyState.Holder()
	return holder != nil && r.surplus(holder.Owner) && elsewhere.Of(holder.Owner) == nil
}

// checkAgreement: all hold the same entries, so where they differ on a holder, they name the same conflict.
func (r *run) checkAgreement(n *honest, running []*honest) error {
	first, lingering := running[0], false
	lingers := func(e entry.Entry) bool {
		return r.surplus(e.Owner) || n.Config.Policies[e.Bucket].Reaps(e) &&
			slices.ContainsFunc(running, func(n *honest) bool { return r.lingers(n, e.Owner, r.Now) })
	}
	same := func(a, b []entry.Entry) bool {
		return slices.EqualFunc(a, b, func(a, b entry.Entry) bool { return entry.Compare(a, b) == 0 })
	}
	for _, name := range allNames {
		ours, theirs := n.Core.KeyState(name), first.Core.KeyState(name)
		if !same(sides(ours), sides(theirs)) {
			if same(r.sidesBeside(ours, theirs, lingers), r.sidesBeside(theirs, ours, lingers)) || r.splitByFlood(ours, theirs) || r.splitByFlood(theirs, ours) {
				lingering = true
				continue
			}
			err := fmt.Errorf("%s is %s, and on %s it is %s", name, r.Describe(ours), first.Name, r.Describe(theirs))
			both := slices.Concat(sides(ours), sides(theirs))
			if slices.ContainsFunc(both, func(e entry.Entry) bool { return r.misdated(e) && r.agreedOnce(e) }) {
				return fmt.Errorf("%w: %w", errMisdated, err)
			}
			if slices.ContainsFunc(both, func(e entry.Entry) bool { return lingers(e) || r.isNewTo(n, e.Owner) || r.isNewTo(first, e.Owner) }) {
				return fmt.Errorf("%w: %w", err, errLeaseRuns)
			}
			return err
		}
		named := slices.ContainsFunc(n.Core.Faults().Conflicts, func(d replica.Dispute) bool { return d.Name == name })
		switch holder := ours.Holder(); {
		case holder == nil:
		case named != (len(sides(ours)) > 1), !named && holder.Owner != theirs.Holder().Owner:
			return fmt.Errorf("%s is %s, which its warnings do not say", name, r.Describe(ours))
		case named && r.scenario == fair:
			return fmt.Errorf("%s is in conflict, although nothing went wrong", name)
		}
	}
	// Each node of a full ledger keeps the junk that reached it first.
	ours, _ := n.Core.Root()
	if theirs, _ := first.Core.Root(); ours != theirs && r.scenario != flood && !lingering {
		return fmt.Errorf("its root differs from %s's", first.Name)
	}
	return nil
}

// checkLiveness: those that run are live and have their claims.
func (r *run) checkLiveness(n *honest, running []*honest) error {
	for _, other := range running {
		if n.Core.Life(other.ID) != merge.Live {
			return fmt.Errorf("it does not take %s for live", other.Name)
		}
	}
	for _, hold := range n.holds {
		if n.Core.KeyState(hold.Name).Holder() == nil {
			return fmt.Errorf("it has not claimed %s, which is free", hold.Name)
		}
	}
	return nil
}

// checkReaped: an owner that is gone has only the keys that wait for it, or that its lease still covers.
func (r *run) checkReaped(n *honest, within time.Duration) error {
	for _, name := range allNames {
		for _, e := range sides(n.Core.KeyState(name)) {
			due := !r.lingers(n, e.Owner, r.Now+within) && (!r.surplus(e.Owner) || r.lingers(n, e.Owner, r.Now-maxDialTime))
			if n.Config.Policies[name.Bucket].Reaps(e) && !r.alive(e.Owner) && due {
				if r.lingers(n, e.Owner, r.Now) || r.isNewTo(n, e.Owner) {
					return fmt.Errorf("%s has departed %s in it: %w", name, r.Name(e.Owner), errLeaseRuns)
				}
				return fmt.Errorf("%s still has dead %s in it", name, r.Name(e.Owner))
			}
		}
	}
	return nil
}

// checkRightful: an owner that ran all along has the keys that the node took from it while cut off.
func (r *run) checkRightful(n *honest) error {
	for _, name := range allNames {
		losses, holder := n.losses[name], n.Core.KeyState(name).Holder()
		for _, lost := range losses {
			if holder != nil && holder.Owner == lost.owner {
				break // it, or one that lost the key before it
			}
			if since, holds := r.history.holding[authored{name, lost.owner}]; lost.owed && holds && since < lost.at && r.alive(lost.owner) {
				return fmt.Errorf("%s is %s, and was %s's until the node was cut off", name, r.Describe(n.Core.KeyState(name)), r.Name(lost.owner))
			}
		}
	}
	return nil
}

// checkEndsLast: what its owner has deleted, released or yielded is not back, whichever stores were restored.
func (r *run) checkEndsLast(n *honest) error {
	for _, name := range allNames {
		for _, e := range sides(n.Core.KeyState(name)) {
			if r.ended(n, e) {
				return fmt.Errorf("%s has %s's entry again, which was deleted", name, r.Name(e.Owner))
			}
		}
	}
	return nil
}

// checkWritesLast: a write that returned is replaced only by a later one. So
// nothing that its owner deleted is back, on any node.
func (r *run) checkWritesLast(n *honest) error {
	for _, name := range allNames {
		wrote, found := n.wrote[name]
		keyState := n.Core.KeyState(name)
		now := keyState.Newest()
		if n.Config.Policies[name.Bucket].Owned {
			now = keyState.Of(n.ID)
		}
		collected := wrote.Deleted && (now == nil || now.Deleted) || now == nil && r.scenario == forgetful
		if found && !collected && (now == nil || entry.Compare(now.Entry, wrote) < 0) {
			return fmt.Errorf("its write to %s is lost: %s", name, r.Describe(keyState))
		}
	}
	return nil
}

// checkVector: no claim of a liar's has advanced a vector clock past what an origin has written.
func (r *run) checkVector(n *honest) error {
	for origin, seen := range n.Core.Vector() {
		if r.isHonest(origin.Peer) && seen > r.history.issued[origin] {
			return errors.New("its vector clock is ahead of an origin")
		}
	}
	return nil
}
