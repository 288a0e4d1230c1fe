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
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// honest is a node whose every step is checked, against what the world knows
// and never against the node's own opinion.
type honest struct {
	*Node
	gone bool // for good

	// stepped is when it last ran.
	stepped time.Duration
	// unreachable holds the owners whose last dial from here failed.
	unreachable map[peer.ID]bool
	// deleted holds, by key and owner, the version of the tombstone that the node has had.
	deleted map[authored]uint64
	// wrote holds the node's last write to each key, for as long as it has kept its store.
	wrote map[entry.Name]entry.Entry
}

// authored is a key and its owner. The owner is empty in an open bucket.
type authored struct {
	name  entry.Name
	owner peer.ID
}

// history is what is known about a whole run.
type history struct {
	healed bool
	// ahead holds the nodes whose clock has been ahead, or unset: those can let in entries from the future.
	ahead map[*Node]bool
	// issued holds the highest sequence number of each honest origin.
	issued map[protocol.Origin]uint64
}

func (r *run) watch(n *Node) *honest {
	h := &honest{Node: n, unreachable: map[peer.ID]bool{}, deleted: map[authored]uint64{}, wrote: map[entry.Name]entry.Entry{}}
	n.Dialled = func(owner peer.ID, reached bool) { h.unreachable[owner] = !reached }
	n.Observe = func(out replica.Output) {
		meta := n.Core.Meta()
		origin := protocol.Origin{Peer: n.ID, Epoch: meta.Epoch}
		r.history.issued[origin] = max(r.history.issued[origin], meta.Seq)
		for _, change := range out.Changes {
			if err := r.checkChange(h, change); err != nil {
				r.failf("on %s, %s went from %s to %s: %v", n.Name, change.Name, r.Describe(change.Before), r.Describe(change.After), err)
			}
			r.noteWrite(h, change)
		}
		h.stepped = r.Now
		if entries := n.Core.Count(); len(out.Changes) > 0 && entries > n.Config.Limits.Total.Entries {
			r.failf("%s holds %d entries, which is over the limit", n.Name, entries)
		}
	}
	return h
}

// forgetUnstored is for a node that has been killed. It cannot be held to what its disk
// does not have, and an old disk's entry from the future does not stand in for a later tombstone.
func (r *run) forgetUnstored(n *honest, storeLost bool) {
	if storeLost {
		clear(n.wrote)
	}
	for key, version := range n.deleted {
		if !slices.ContainsFunc(n.Disk.Slots[key.name.Hash()], func(rec merge.Record) bool {
			return rec.Version >= version && !r.misdated(rec.Entry) && (key.owner == "" || key.owner == rec.Owner)
		}) {
			delete(n.deleted, key)
		}
	}
}

func (r *run) isHonest(id peer.ID) bool {
	return slices.ContainsFunc(r.honest, func(n *honest) bool { return n.ID == id })
}

// misdated reports whether an entry was written while some clock ran ahead.
func (r *run) misdated(e entry.Entry) bool {
	return e.Version > uint64(r.Wall().Add(2*replica.MaxSkew).UnixNano())
}

func (r *run) noteWrite(n *honest, c replica.Change) {
	own, was := c.After.Of(n.ID), c.Before.Of(n.ID)
	meta := n.Core.Meta()
	if own != nil && own.Stamp != nil && own.Stamp.Epoch == meta.Epoch && (was == nil || was.Stamp != own.Stamp) && n.Core.StoreFailure() == nil {
		if n.wrote[c.Name] = own.Entry; r.misdated(own.Entry) || own.Recanted != 0 {
			delete(n.wrote, c.Name)
		}
	}
}

func (r *run) checkChange(n *honest, c replica.Change) error {
	// A node cannot tell old from new while it takes the present for the future.
	// That needs its own clock to be behind or, for its own entries, outvoted.
	own, was := c.After.Of(n.ID), c.Before.Of(n.ID)
	if n.Skew < 0 && n.Skew != unset || own != nil && was != nil && own.Recanted >= was.Version && own.Version < was.Version {
		maps.DeleteFunc(n.deleted, func(key authored, _ uint64) bool { return key.name == c.Name })
		delete(n.wrote, c.Name)
		return r.checkGenuine(c)
	}
	return errors.Join(r.checkGenuine(c), r.checkKept(n, c), r.checkFirstWins(c), r.checkStaysDeleted(n, c), r.checkStaysReaped(n, c))
}

// checkStaysReaped: an owner that is gone, and that the node has found dead, gains no leased key there.
func (r *run) checkStaysReaped(n *honest, c replica.Change) error {
	for _, rec := range c.After {
		was, owner := c.Before.Of(rec.Owner), r.byID[rec.Owner]
		if rec.Visible() && (was == nil || !was.Visible()) && n.Config.Policies[c.Name.Bucket].Reaped() &&
			(owner == nil || owner.Core == nil) && n.Core.Life(rec.Owner) == merge.Dead {
			return errors.New("a dead owner's entry came back")
		}
	}
	return nil
}

// checkGenuine: every record is its owner's own word, about itself, in a bucket that it may write.
func (r *run) checkGenuine(c replica.Change) error {
	for _, rec := range c.After {
		if was := c.Before.Of(rec.Owner); was != nil && entry.Compare(was.Entry, rec.Entry) == 0 {
			continue
		}
		switch machine := rec.Bucket == protocol.MachinesBucket && !rec.Deleted; {
		case !rec.Verifies(r.Verify):
			return errors.New("a forged entry was taken")
		case r.misdated(rec.Entry) && len(r.history.ahead) == 0:
			return errors.New("an entry from the future was taken, although no clock was ahead")
		case rec.Bucket == forbidden:
			return errors.New("a forbidden entry was taken")
		case machine && policy.OwnerInValue(rec.Key, rec.Value) != entry.IDText(rec.Owner):
			return errors.New("an address was bound to a peer that did not claim it")
		case machine && rec.Key[0] == ':':
			return errors.New("an address was claimed under a second spelling")
		}
	}
	return nil
}

// checkKept: no live owner loses an established key.
func (r *run) checkKept(n *honest, c replica.Change) error {
	was, now := c.Before.Holder(), c.After.Holder()
	if was == nil || was.Standing != merge.Established || !n.Config.Policies[c.Name.Bucket].Owned || !r.isHonest(was.Owner) {
		return nil
	}
	own := c.After.Of(was.Owner)
	switch {
	case r.misdated(was.Entry):
		return nil
	case now != nil && now.Owner == was.Owner && now.Version < was.Version:
		return errors.New("an entry was rolled back")
	case was.Owner == n.ID && c.Name.Bucket != deeds && r.Now-n.stepped > n.Config.Lease:
		return nil // it was not live: it has only now come back
	case now != nil && now.Owed != 0:
		return nil
	case now != nil && now.Owner == was.Owner, own != nil && own.Deleted, n.unreachable[was.Owner] && c.Name.Bucket != deeds:
		return nil
	}
	return errors.New("a live owner lost an established key")
}

// checkFirstWins: where nothing goes wrong, a claim never loses its key to a later one that is just as new.
// A claim has the date of its last update, which may have come in this very step.
func (r *run) checkFirstWins(c replica.Change) error {
	was, now := c.Before.Holder(), c.After.Holder()
	if r.weather == fair && was != nil && now != nil && now.Standing == merge.Provisional && now.Owner != was.Owner &&
		now.Version > c.After.Of(was.Owner).Version && !c.After.Of(was.Owner).Deleted {
		return errors.New("a later claim beat an earlier one")
	}
	return nil
}

// checkStaysDeleted: what a node has seen deleted does not come back there.
func (r *run) checkStaysDeleted(n *honest, c replica.Change) error {
	row := n.Config.Policies[c.Name.Bucket]
	key := func(rec merge.Record) authored {
		if row.Owned {
			return authored{c.Name, rec.Owner}
		}
		return authored{name: c.Name}
	}
	for _, rec := range c.Before {
		// Once a dead owner's tombstone is collected, the owner answers for its keys again if it returns.
		if row.Reaped() && c.After.Of(rec.Owner) == nil {
			delete(n.deleted, key(rec))
		}
	}
	for _, rec := range c.After {
		switch {
		case r.misdated(rec.Entry):
			// It has replaced what was there, and gives way to anything so that it cannot pin the key.
			if delete(n.deleted, key(rec)); !row.Owned {
				delete(n.wrote, c.Name)
			}
		case rec.Deleted:
			n.deleted[key(rec)] = rec.Version
		case rec.Visible() && rec.Version < n.deleted[key(rec)]:
			return errors.New("a deleted entry came back")
		}
	}
	return nil
}

// checkSettled returns what is still amiss in a healed world.
func (r *run) checkSettled() error {
	running := r.staying()
	for _, n := range running {
		if !n.Running() {
			return fmt.Errorf("%s is not running", n.Name)
		}
	}
	for _, n := range running {
		for _, check := range []func(*honest, []*honest) error{r.checkAgreement, r.checkLiveness, r.checkWritesLast, r.checkVector} {
			if err := check(n, running); err != nil {
				return fmt.Errorf("after %s, %s: %w", r.Now.Round(time.Second), n.Name, err)
			}
		}
	}
	return nil
}

func (r *run) names() (names []entry.Name) {
	for _, bucket := range []string{protocol.MachinesBucket, locks, deeds, notes} {
		for i := range keysPerBucket {
			names = append(names, keyIn(bucket, i))
		}
	}
	return names
}

// sides returns the entries that a node's root covers for a key.
func sides(slot merge.Slot) (entries []entry.Entry) {
	for _, rec := range slot {
		if rec.Visible() {
			entries = append(entries, rec.Entry)
		}
	}
	slices.SortFunc(entries, entry.Compare)
	return entries
}

// checkAgreement: all hold the same entries, so where they differ on a holder, they name the same conflict.
func (r *run) checkAgreement(n *honest, running []*honest) error {
	first := running[0]
	for _, name := range r.names() {
		ours, theirs := n.Core.Slot(name), first.Core.Slot(name)
		if !slices.EqualFunc(sides(ours), sides(theirs), func(a, b entry.Entry) bool { return entry.Compare(a, b) == 0 }) {
			return fmt.Errorf("%s is %s, and on %s it is %s", name, r.Describe(ours), first.Name, r.Describe(theirs))
		}
		named := slices.ContainsFunc(n.Core.Troubles().Conflicts, func(d replica.Dispute) bool { return d.Name == name })
		switch holder := ours.Holder(); {
		case holder == nil:
		case named != (len(sides(ours)) > 1), !named && holder.Owner != theirs.Holder().Owner:
			return fmt.Errorf("%s is %s, which its warnings do not say", name, r.Describe(ours))
		case named && r.weather == fair:
			return fmt.Errorf("%s is in conflict, although nothing went wrong", name)
		}
	}
	// Each node of a full ledger keeps the junk that reached it first.
	ours, _ := n.Core.Root()
	if theirs, _ := first.Core.Root(); ours != theirs && r.weather != flood {
		return fmt.Errorf("its root differs from %s's", first.Name)
	}
	return nil
}

// checkLiveness: those that run are live and have their claims; those that do not are reaped.
func (r *run) checkLiveness(n *honest, running []*honest) error {
	for _, other := range running {
		if n.Core.Life(other.ID) != merge.Live {
			return fmt.Errorf("it does not take %s for live", other.Name)
		}
	}
	for _, hold := range n.holds {
		if n.Core.Slot(hold.Name).Holder() == nil {
			return fmt.Errorf("it has not claimed %s, which is free", hold.Name)
		}
	}
	for _, name := range r.names() {
		for _, e := range sides(n.Core.Slot(name)) {
			if owner := r.byID[e.Owner]; n.Config.Policies[name.Bucket].Reaped() && (owner == nil || !owner.Running()) {
				return fmt.Errorf("%s still has dead %s in it", name, r.Name(e.Owner))
			}
		}
	}
	return nil
}

// checkWritesLast: a write that returned is replaced only by a later one. So
// nothing that its owner deleted is back, on any node.
func (r *run) checkWritesLast(n *honest, _ []*honest) error {
	for _, name := range r.names() {
		wrote, found := n.wrote[name]
		slot := n.Core.Slot(name)
		now := slot.Newest()
		if n.Config.Policies[name.Bucket].Owned {
			now = slot.Of(n.ID)
		}
		collected := now == nil && (wrote.Deleted || r.weather == forgetful)
		if found && !collected && (now == nil || entry.Compare(now.Entry, wrote) < 0) {
			return fmt.Errorf("its write to %s is lost: %s", name, r.Describe(slot))
		}
	}
	return nil
}

// checkVector: no claim of a liar's has advanced a vector clock past what an origin has written.
func (r *run) checkVector(n *honest, _ []*honest) error {
	for origin, seen := range n.Core.Vector() {
		if r.isHonest(origin.Peer) && seen > r.history.issued[origin] {
			return errors.New("its vector clock is ahead of an origin")
		}
	}
	return nil
}
