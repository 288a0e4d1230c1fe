package sim

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// What docs/internals/ledger.md promises about claims.
const (
	catchUpTime = time.Minute
	yieldTime   = 25 * time.Second
	crowdedKey  = 64
)

// checkStep judges all that an honest node has done in one step.
func (r *run) checkStep(n *honest, out replica.Output) {
	meta := n.Core.Meta()
	origin := protocol.Origin{Peer: n.ID, Epoch: meta.Epoch}
	r.history.issued[origin] = max(r.history.issued[origin], meta.Seq)
	if answer := n.message.Answer; answer != nil && !n.agreed {
		root, _ := n.Core.Root()
		n.agreed = answer.Root == root
	}
	if out.LifeChanged {
		r.checkLives(n)
	}
	for _, c := range out.Changes {
		if err := r.checkChange(n, c, out.Refusals); err != nil {
			r.failf("on %s, %s went from %s to %s: %v", n.Name, c.Name, r.Describe(c.Before), r.Describe(c.After), err)
		}
		r.noteChange(n, c)
	}
	if entries := n.Core.Count(); len(out.Changes) > 0 && entries > n.Config.Limits.Total.Entries {
		r.failf("%s holds %d entries, which is over the limit", n.Name, entries)
	}
	if err := cmp.Or(r.checkLeases(n), r.checkAmended(n), r.checkReturn(n), r.checkYields(n)); err != nil {
		r.failf("%s %v", n.Name, err)
	}
}

func (r *run) checkChange(n *honest, c replica.Change, refusals []replica.Refusal) error {
	// Under observe a breach of ownership is accepted, but never in silence.
	observed := r.mode == merge.Observe && slices.ContainsFunc(refusals, func(f replica.Refusal) bool { return f.Accepted && f.Name == c.Name })
	if err := cmp.Or(r.checkAdmissible(n, c), r.checkSigned(n, c), r.checkBounds(c)); err != nil {
		return err
	}
	if r.takesThePresentForTheFuture(n, c) {
		for _, rec := range c.Before {
			r.forgetDeletion(n, keyOf(n, rec.Entry))
		}
		delete(n.wrote, c.Name)
		return nil
	}
	if err := cmp.Or(r.checkOrder(n, c), r.checkStaysDeleted(n, c), r.checkStaysReaped(n, c)); err != nil || observed {
		return err
	}
	return cmp.Or(r.checkGenuine(c), r.checkKept(n, c), r.checkFirstWins(c), r.checkEstablishes(n, c), r.checkHearsay(n, c), r.checkSuccession(n, c))
}

// takesThePresentForTheFuture reports whether a change replaces a record with an older
// one, where every clock that the node can see says that the record is from the future.
// No node can tell that from clocks that were ahead and have been set.
func (r *run) takesThePresentForTheFuture(n *honest, c replica.Change) bool {
	if own, was := c.After.Of(n.ID), c.Before.Of(n.ID); own != nil && was != nil && own.Recanted >= was.Version && own.Version < was.Version {
		earliest, _ := n.toldTimes() // two neighbours can outvote its clock about its own entries
		return was.Version > uint64(max(r.Wall().Add(earliest).UnixNano(), 0))
	}
	return n.Skew != unset && slices.ContainsFunc(c.Before, func(rec merge.Record) bool {
		now := c.After.Of(rec.Owner)
		_, latest := n.toldTimes()
		if n.from != nil && n.from.ID == rec.Owner {
			latest = n.Skew // the author itself takes it back
		}
		return (now == nil || now.Version < rec.Version) && !r.misdated(rec.Entry) && rec.Version > uint64(r.Wall().Add(latest+replica.MaxSkew/2).UnixNano())
	})
}

// arrivals returns the entries that a change has brought.
func arrivals(c replica.Change) (entries []entry.Entry) {
	for _, rec := range c.After {
		if was := c.Before.Of(rec.Owner); was == nil || entry.Compare(was.Entry, rec.Entry) != 0 {
			entries = append(entries, rec.Entry)
		}
	}
	return entries
}

// checkAdmissible: no mode takes what is malformed, forbidden, or from the future by every clock in sight.
func (r *run) checkAdmissible(n *honest, c replica.Change) error {
	for _, e := range arrivals(c) {
		switch _, latest := n.toldTimes(); {
		case !e.Deleted && !json.Valid([]byte(e.Value)):
			return errors.New("a malformed entry was taken")
		case e.Bucket == forbidden:
			return errors.New("a forbidden entry was taken")
		case n.from != nil && r.misdated(e) && n.Skew != unset && latest < replica.MaxSkew:
			return errors.New("an entry from the future was taken, although no clock in sight was ahead")
		}
		if event := c.After.Of(e.Owner).Event; event.Stamp != nil && !event.StampVerifies(n.Config.Network, r.Verify) {
			return errors.New("a forged stamp was taken")
		}
	}
	return nil
}

// checkGenuine: every record is its owner's own word, about itself.
func (r *run) checkGenuine(c replica.Change) error {
	for _, e := range arrivals(c) {
		switch machine := e.Bucket == protocol.MachinesBucket && !e.Deleted; {
		case !e.Verifies(r.Verify):
			return errors.New("a forged entry was taken")
		case machine && policy.OwnerInValue(e.Key, e.Value) != entry.IDText(e.Owner):
			return errors.New("an address was bound to a peer that did not claim it")
		case machine && e.Key[0] == ':':
			return errors.New("an address was claimed under a second spelling")
		}
	}
	return nil
}

// checkBounds: strangers cannot pile records on a key.
func (r *run) checkBounds(c replica.Change) error {
	was, now := c.Before.Holder(), c.After.Holder()
	switch {
	case now != nil && (was == nil || was.Owner != now.Owner): // one that gains the key always has a place
	case len(c.After.Rivals()) > max(len(c.Before.Rivals()), merge.MaxRivals):
		return errors.New("the key has too many rivals")
	case len(c.After) > max(len(c.Before), crowdedKey)+1:
		return errors.New("the key has too many records")
	}
	return nil
}

// checkSigned: a node uses no sequence number twice, and signs nothing by itself that it has deleted.
func (r *run) checkSigned(n *honest, c replica.Change) error {
	if !r.signed(n, c) {
		return nil
	}
	own, was := c.After.Of(n.ID), c.Before.Of(n.ID)
	number := protocol.Span{Origin: own.Origin(), First: own.Stamp.Seq}
	if used, found := r.history.numbered[number]; found && used != own.Digest() {
		return errors.New("a sequence number was used twice")
	}
	r.history.numbered[number] = own.Digest()
	held := slices.ContainsFunc(n.holds, func(hold replica.Write) bool { return hold.Name == c.Name })
	// What the user has written in this run came after the deletion, even if a slow clock dated it before.
	if n.working || was != nil && n.asked[c.Name] == was.Version {
		n.asked[c.Name] = own.Version
		return nil
	}
	if !own.Deleted && !held && was != nil && own.Version > was.Version && was.Recanted == 0 && r.ended(n, was.Entry) {
		return errors.New("what was deleted was signed again")
	}
	return nil
}

// checkOrder: no entry is rolled back, unless it is from the future.
func (r *run) checkOrder(n *honest, c replica.Change) error {
	for _, was := range c.Before {
		now := c.After.Of(was.Owner)
		if !n.Config.Policies[c.Name.Bucket].Owned {
			now = c.After.Newest()
		}
		if now != nil && now.Version < was.Version && !r.misdated(was.Entry) {
			return errors.New("an entry was rolled back")
		}
	}
	return nil
}

// checkStaysDeleted: what a node has seen deleted does not come back there.
func (r *run) checkStaysDeleted(n *honest, c replica.Change) error {
	for _, rec := range c.After {
		if rec.Visible() && rec.Version < n.deleted[keyOf(n, rec.Entry)] {
			return errors.New("a deleted entry came back")
		}
	}
	return nil
}

// checkStaysReaped: an owner that the node has found dead gains no leased key there.
func (r *run) checkStaysReaped(n *honest, c replica.Change) error {
	for _, rec := range c.After {
		was, e := c.Before.Of(rec.Owner), n.evidence[rec.Owner]
		if rec.Visible() && (was == nil || !was.Visible()) && n.Config.Policies[c.Name.Bucket].Reaps(rec.Entry) && e != nil && e.dead {
			return errors.New("a dead owner's entry came back")
		}
	}
	return nil
}

// checkKept: an owner loses an established key only by its own word, by a death
// that checkDeath has passed, or to an owner that the node had wrongly given up before.
func (r *run) checkKept(n *honest, c replica.Change) error {
	was, now, row := c.Before.Holder(), c.After.Holder(), n.Config.Policies[c.Name.Bucket]
	if was == nil || was.Standing != merge.Established || !row.Owned || !r.isHonest(was.Owner) || r.misdated(was.Entry) {
		return nil
	}
	own, e := c.After.Of(was.Owner), n.evidence[was.Owner]
	switch {
	case now != nil && now.Owner == was.Owner && now.Standing >= merge.Hearsay, own != nil && own.Deleted:
	case e != nil && e.dead && row.Reaps(was.Entry):
	case now != nil && now.Owner != was.Owner && slices.ContainsFunc(n.losses[c.Name], func(l loss) bool { return l.owner == now.Owner && !l.final }):
	case was.Owner == n.ID && row.Reaps(was.Entry) && (r.mayHaveBeenAway(n) || r.learnsOfAnAncientCopy(n, was)):
	case was.Owner == n.ID && n.starts > 1 && slices.ContainsFunc(offersIn(n.message), func(o protocol.Offer) bool {
		return o.Owner == n.ID && o.Deleted && entry.Entry(o.Entry).Name() == c.Name
	}):
	default:
		return errors.New("a live owner lost an established key")
	}
	return nil
}

// learnsOfAnAncientCopy reports whether a restored node has been shown a heartbeat of its own
// before it has caught up, at a time when a tombstone for that stored record could be collected.
func (r *run) learnsOfAnAncientCopy(n *honest, stored *merge.Record) bool {
	return n.copied != 0 && !n.agreed && (stored.Stamp == nil || stored.Stamp.Epoch != n.Core.Meta().Epoch) &&
		r.Wall().Add(n.Skew).Sub(time.Unix(n.copied, 0)) > n.Config.Limits.Retention &&
		n.message.Gossip != nil && slices.ContainsFunc(n.message.Gossip.Beats, func(b protocol.Heartbeat) bool { return b.Owner == n.ID })
}

// mayHaveBeenAway reports whether a node is back from an absence of a lease, as far as
// it can tell. After a crash it knows only to half a lease how long that was.
func (r *run) mayHaveBeenAway(n *honest) bool {
	upset, found := r.history.upset[n.Node]
	return n.away > n.Config.Lease || n.fresh &&
		(n.away > n.Config.Lease/2 || found && upset > r.Now-n.away-2*n.Config.Lease)
}

// checkReturn: an owner that was away for over its lease does not take its leased keys for established.
func (r *run) checkReturn(n *honest) error {
	_, upset := r.history.upset[n.Node]
	if n.away <= n.Config.Lease+2*time.Second || n.from != nil || upset && r.scenario == stormy {
		return nil
	}
	for _, name := range allNames {
		if own := n.Core.KeyState(name).Of(n.ID); own != nil && own.Visible() && own.Standing != merge.Unacknowledged && n.Config.Policies[name.Bucket].Reaps(own.Entry) {
			return fmt.Errorf("was away for %s, and has %s as %s", n.away, name, r.Describe(n.Core.KeyState(name)))
		}
	}
	return nil
}

// checkAmended: a restored claim that the user has written over does not stay established once its tombstone has come,
// unless the node's clock is so slow that it puts the tombstone in the future. An unset one goes by its neighbours'.
func (r *run) checkAmended(n *honest) error {
	skew := n.Skew
	if skew == unset {
		skew = slices.Min(slices.AppendSeq([]time.Duration{0}, maps.Values(n.clocks)))
	}
	for _, o := range offersIn(n.message) {
		e := entry.Entry(o.Entry)
		if e.Version > uint64(r.Wall().Add(skew+replica.MaxSkew).UnixNano()) {
			continue
		}
		if version := n.amended[e.Name()]; version != 0 && e.Owner == n.ID && e.Deleted && e.Version > version && e.Verifies(r.Verify) &&
			n.catchingUp() && n.Config.Policies[e.Bucket].Owned {
			return fmt.Errorf("still has %s as %s", e.Name(), r.Describe(n.Core.KeyState(e.Name())))
		}
	}
	return nil
}

// catchingUp reports whether a node has started, and has had no reason yet to trust its store.
func (n *honest) catchingUp() bool { return !n.agreed && n.world.Now-n.started < catchUpTime }

// checkYields: a claim that stays lost is ended for good, so that no store can bring it back.
func (r *run) checkYields(n *honest) error {
	if n.DiskFull || n.Core.StoreFailure() != nil {
		clear(n.lost)
	}
	for _, since := range n.lost {
		if r.Now-since > yieldTime+noticedSleep {
			return errors.New("has not signed that it has lost a claim")
		}
	}
	return nil
}

// checkEstablishes: a new claim is established only after its window or on a
// neighbour's word, and our own only once we have had a neighbour.
func (r *run) checkEstablishes(n *honest, c replica.Change) error {
	was, now := c.Before.Holder(), c.After.Holder()
	if was == nil || now == nil || r.mode != merge.Enforce || !n.Config.Policies[c.Name.Bucket].Owned {
		return nil
	}
	settles := was.Owner == now.Owner && was.Standing <= merge.Provisional && now.Standing == merge.Established
	switch {
	case settles && now.Owner == n.ID && !n.connected:
		return errors.New("a claim that no neighbour has seen in this run was established")
	case settles && n.from == nil && r.Now-n.arrived[c.Name] < replica.SettleWindow:
		return errors.New("a claim was established within its window")
	}
	return nil
}

// checkHearsay: what a stranger has just said of a key gives way to a trusted peer's word, and to no other.
func (r *run) checkHearsay(n *honest, c replica.Change) error {
	was, now := c.Before.Holder(), c.After.Holder()
	if was == nil || now == nil || was.Standing != merge.Hearsay || n.from == nil || len(n.losses[c.Name]) > 0 {
		return nil
	}
	if was.Owner == n.ID && n.away > n.Config.Lease {
		return nil // it yields on waking, whatever the first message says
	}
	trusted, left := slices.Contains(n.Trusts, n.from.ID), c.After.Of(was.Owner)
	if !trusted && left != nil && left.Standing == merge.Rival {
		return errors.New("one stranger has overruled another")
	}
	for _, o := range offersIn(n.message) {
		if rec := c.After.Of(o.Owner); trusted && now.Standing == merge.Hearsay && now.Since == was.Since && o.Hint == protocol.HintSettled &&
			rec != nil && rec.Standing == merge.Rival && entry.Compare(rec.Entry, entry.Entry(o.Entry)) == 0 && rec.Name() == entry.Entry(o.Entry).Name() {
			return errors.New("a stranger's word has stood against a trusted peer's")
		}
	}
	return nil
}

// checkSuccession: when the holder leaves a conflict, a rival that still stands gets the key.
func (r *run) checkSuccession(n *honest, c replica.Change) error {
	if c.After.Holder() != nil {
		return nil
	}
	for _, rival := range c.Before.Rivals() {
		now, e := c.After.Of(rival.Owner), n.evidence[rival.Owner]
		if now != nil && !now.Deleted && r.isHonest(rival.Owner) && e != nil && !e.dead && c.Before.Holder().Owner != n.ID {
			return errors.New("no rival has succeeded the holder")
		}
	}
	return nil
}

// checkFirstWins: where nothing goes wrong, a claim never loses its key to a later one that is just as new.
// A claim has the date of its last update, which may have come in this very step. Under observe the latest wins.
func (r *run) checkFirstWins(c replica.Change) error {
	was, now := c.Before.Holder(), c.After.Holder()
	if was == nil || now == nil || now.Owner == was.Owner || r.scenario != fair || c.Name.Bucket == notes || c.After.Of(was.Owner).Deleted {
		return nil
	}
	switch later := entry.Compare(now.Entry, c.After.Of(was.Owner).Entry) > 0; {
	case r.mode == merge.Enforce && later && now.Standing == merge.Provisional:
		return errors.New("a later claim beat an earlier one")
	case r.mode == merge.Observe && !later:
		return errors.New("an earlier claim beat a later one")
	}
	return nil
}

// checkHints: a node that has started does not vouch for a claim that has ended, before it could have learned better.
func (r *run) checkHints(n *honest, m protocol.Sync) {
	if !n.catchingUp() {
		return
	}
	for _, o := range offersIn(m) {
		if e := entry.Entry(o.Entry); vouches(o) && n.starts > 1 && !n.misled[keyOf(n, e)] && r.ended(n, e) {
			r.failf("%s vouches for %s's claim to %s, which has ended", n.Name, r.Name(e.Owner), e.Name())
		}
	}
}
