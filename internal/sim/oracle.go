package sim

import (
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// The oracle is what only the world knows: who runs, what has really reached
// whom, and what each owner has really claimed and ended, whatever became of its
// store. The checks ask it, and never a node's own reasons.

// history is the oracle's knowledge of the whole run.
type history struct {
	healed bool
	// agreed holds the entries of the world when it was last found settled.
	agreed []entry.Entry
	// reset holds the nodes whose clock has been changed, and ahead those where it was ahead or unset.
	reset, ahead map[*Node]bool
	// upset holds when a node's clock or disk last kept it from telling how long it was away.
	upset map[*Node]time.Duration
	// issued holds the highest sequence number of each honest origin, and numbered all that were used.
	issued   map[protocol.Origin]uint64
	numbered map[protocol.Span]protocol.Hash
	// holding says since when an honest owner has held a key without a break, on its own node.
	holding map[authored]time.Duration
	// endings holds the last tombstone of an honest writer that reached another honest node.
	endings map[authored]*ending
}

func newHistory() history {
	return history{
		reset: map[*Node]bool{}, ahead: map[*Node]bool{}, upset: map[*Node]time.Duration{}, issued: map[protocol.Origin]uint64{},
		numbered: map[protocol.Span]protocol.Hash{}, holding: map[authored]time.Duration{}, endings: map[authored]*ending{},
	}
}

// authored is a key and its owner. The owner is empty in an open bucket.
type authored struct {
	name  entry.Name
	owner peer.ID
}

// ending is a tombstone. It binds the network while one of the nodes that stored it has not lost its store.
type ending struct {
	version uint64
	keepers map[*honest]bool
}

// loss is a key that a node took from an owner because it found the owner dead.
type loss struct {
	owner peer.ID
	at    time.Duration
	// owed says that the node could show no majority, and final that it had a clear one.
	owed, final bool
}

// honest is a node whose every step is checked.
type honest struct {
	*Node
	gone    bool // for good
	working bool // this step is its user's doing

	session
	stepped time.Duration // when it last ran
	starts  int
	copied  int64 // when, by its own clock, the last copy that it was restored from was made
	saved   int64 // likewise, when the store that it last started on was written
	// deleted holds the version of each tombstone that it has had and stored.
	deleted map[authored]uint64
	// wrote holds its last write to each key, for as long as it has kept its store.
	wrote  map[entry.Name]entry.Entry
	losses map[entry.Name][]loss // oldest first
}

// session is what has happened to a node since it started.
type session struct {
	core *replica.Replica
	// away is for how long it had not run before this step.
	away time.Duration
	// fresh says that this is its first step, and connected that it has had a neighbour.
	fresh, connected bool
	// from and message are what this step received, if anything.
	from    *Node
	message protocol.Sync

	evidence map[peer.ID]*evidence
	clocks   map[*Node]time.Duration // the skew of the last time that each neighbour told
	// misled holds the claims of the store that a neighbour has backed.
	// agreed says that one has backed all of it.
	misled map[authored]bool
	agreed bool
	// lost holds since when each claim of its own has been lost, while it could have signed so.
	lost map[entry.Name]time.Duration
	// amended holds the version of each ended claim that its user has written over, unawares.
	amended map[entry.Name]uint64
	// asked holds the version of its user's last write to each key, as last signed.
	asked map[entry.Name]uint64
	// arrived holds when each key last changed hands.
	arrived map[entry.Name]time.Duration
	// introduced holds when it first took an entry of each owner's.
	introduced map[peer.ID]time.Duration
}

func (r *run) watch(n *Node) *honest {
	h := &honest{Node: n, deleted: map[authored]uint64{}, wrote: map[entry.Name]entry.Entry{}, losses: map[entry.Name][]loss{}}
	n.Contact = func(from *Node, m protocol.Sync) { r.beginStep(h); r.noteContact(h, from, m) }
	n.Dialled = func(owner peer.ID, reached bool) { r.beginStep(h); r.noteDial(h, owner, reached) }
	n.Say = func(m *protocol.Sync) bool { r.checkHints(h, *m); return true }
	n.Observe = func(out replica.Output) {
		r.beginStep(h)
		r.checkStep(h, out)
		h.away, h.fresh, h.from, h.message = 0, false, nil, protocol.Sync{}
	}
	return h
}

// beginStep notices that a node has started or woken. It may be called more than once in a step.
func (r *run) beginStep(n *honest) {
	if n.core != n.Core {
		n.session = session{
			core: n.Core, fresh: true, arrived: map[entry.Name]time.Duration{}, amended: map[entry.Name]uint64{},
			evidence: map[peer.ID]*evidence{}, clocks: map[*Node]time.Duration{}, introduced: map[peer.ID]time.Duration{},
			misled: map[authored]bool{}, lost: map[entry.Name]time.Duration{}, asked: map[entry.Name]uint64{},
		}
		n.starts++
		r.noteStart(n)
	}
	if n.away = max(n.away, r.Now-n.stepped); r.Now-max(n.stepped, n.started) > noticedSleep {
		r.noteWaking(n)
	}
	n.stepped = r.Now
}

func offersIn(m protocol.Sync) []protocol.Offer {
	switch {
	case m.Push != nil:
		return m.Push.Offers
	case m.Answer != nil:
		return m.Answer.Offers
	}
	return nil
}

func vouches(o protocol.Offer) bool {
	return !o.Deleted && (o.Hint == protocol.HintSettled || o.Hint == protocol.HintRival)
}

func (r *run) noteContact(n *honest, from *Node, m protocol.Sync) {
	n.from, n.message, n.connected = from, m, true
	r.noteEvidence(n, from, m)
	switch {
	case m == protocol.Sync{}:
		delete(n.clocks, from)
	case m.Root != nil:
		root, _ := n.Core.Root()
		n.agreed = n.agreed || m.Root.Hash == root
		n.clocks[from] = time.Unix(m.Root.Time, 0).Sub(r.Wall())
	case m.Ack != nil:
		for _, held := range m.Ack.Held {
			n.misled[authored{entry.Name{Bucket: held.Bucket, Key: held.Key}, n.ID}] = true
		}
	}
	for _, o := range offersIn(m) {
		if !o.Deleted {
			n.misled[keyOf(n, entry.Entry(o.Entry))] = true
		}
	}
}

// keyOf returns whose word an entry is, as far as deleting it goes.
func keyOf(n *honest, e entry.Entry) authored {
	if n.Config.Policies[e.Bucket].Owned {
		return authored{e.Name(), e.Owner}
	}
	return authored{name: e.Name()}
}

// ended reports whether an entry was deleted, and the network is bound to know.
func (r *run) ended(n *honest, e entry.Entry) bool {
	end := r.history.endings[keyOf(n, e)]
	if end == nil || e.Version >= end.version {
		return false
	}
	for keeper := range end.keepers {
		if !keeper.gone {
			return true
		}
	}
	return false
}

// noteChange brings the oracle up to date with a change that has been checked.
func (r *run) noteChange(n *honest, c replica.Change) {
	own, was, holder := c.After.Of(n.ID), c.Before.Of(n.ID), c.After.Holder()
	if before := c.Before.Holder(); holder != nil && (before == nil || before.Owner != holder.Owner) {
		n.arrived[c.Name] = r.Now
	}
	for _, e := range arrivals(c) {
		if !e.Deleted && n.introduced[e.Owner] == 0 {
			n.introduced[e.Owner] = r.Now
		}
	}
	mine := authored{c.Name, n.ID}
	if _, held := r.history.holding[mine]; own == nil || holder != own || own.Standing != merge.Established {
		delete(r.history.holding, mine)
	} else if !held {
		r.history.holding[mine] = r.Now
	}
	if own == nil || own.Deleted || own.Visible() || was == nil || was.Version != own.Version || was.Visible() {
		delete(n.lost, c.Name)
	}
	if own != nil && !own.Deleted && !own.Visible() && n.lost[c.Name] == 0 && r.mode == merge.Enforce {
		n.lost[c.Name] = r.Now
	}
	if own == nil || !own.Visible() || was == nil || own.Standing != was.Standing || own.Since != was.Since {
		delete(n.amended, c.Name)
	} else if r.signed(n, c) && n.starts > 1 && own.Standing >= merge.Hearsay && !n.misled[keyOf(n, own.Entry)] && r.ended(n, was.Entry) && n.amended[c.Name] == 0 {
		n.amended[c.Name] = was.Version
	}
	if r.signed(n, c) && n.Core.StoreFailure() == nil {
		if n.wrote[c.Name] = own.Entry; r.misdated(own.Entry) || own.Recanted != 0 {
			delete(n.wrote, c.Name)
		}
	}
	if own == nil && n.message.Gossip != nil && r.history.reset[n.Node] {
		delete(n.wrote, c.Name) // by its clock, the store that it was restored from is days old
	}
	if _, upset := r.history.upset[n.Node]; own == nil && n.message.Gossip != nil && upset && !n.agreed &&
		r.Wall().Sub(time.Unix(n.saved, 0)) > n.Config.Limits.Retention {
		delete(n.wrote, c.Name) // a full disk has kept a whole run out of its store, which is then like an ancient copy
	}
	if own == nil && was != nil && was.Reaps {
		delete(n.wrote, c.Name) // it only reaped another's entry, and that tombstone is now collected
	}
	r.noteLoss(n, c)
	r.notePurge(n, c)
	r.noteTombstones(n, c)
}

// signed reports whether a change has a write that the node has just made.
func (r *run) signed(n *honest, c replica.Change) bool {
	own, was := c.After.Of(n.ID), c.Before.Of(n.ID)
	return n.from == nil && own != nil && own.Stamp != nil && own.Stamp.Epoch == n.Core.Meta().Epoch && (was == nil || was.Stamp != own.Stamp)
}

func (r *run) noteLoss(n *honest, c replica.Change) {
	was := c.Before.Holder()
	if was == nil || r.mode != merge.Enforce {
		return
	}
	now, e := c.After.Of(was.Owner), n.evidence[was.Owner]
	if n.Core.Life(was.Owner) == merge.Dead && (now == nil || !now.Visible()) {
		lost := loss{owner: was.Owner, at: r.Now}
		if e != nil {
			lost.owed, lost.final = e.doubtful && n.Core.StoreFailure() == nil, e.certain
		}
		// Whatever the node owed this owner before is settled by this.
		for i := range n.losses[c.Name] {
			if earlier := &n.losses[c.Name][i]; earlier.owner == was.Owner {
				earlier.owed = earlier.owed && lost.owed
			}
		}
		n.losses[c.Name] = append(n.losses[c.Name], lost)
		n.noteLostHeirs(c, r.Now)
	}
}

// noteLostHeirs: a rival that was found dead in the same step as the holder may have had the key in between.
func (n *honest) noteLostHeirs(c replica.Change, now time.Duration) {
	for _, rival := range c.Before.Rivals() {
		if e := n.evidence[rival.Owner]; e != nil && e.dead && e.died == now {
			n.losses[c.Name] = append(n.losses[c.Name], loss{owner: rival.Owner, at: now, final: e.certain})
		}
	}
}

// notePurge: a claim that a node has dropped for being from the future, or has seen its owner end, is owed nothing there.
func (r *run) notePurge(n *honest, c replica.Change) {
	for i, lost := range n.losses[c.Name] {
		was, now := c.Before.Of(lost.owner), c.After.Of(lost.owner)
		if was != nil && (now == nil && r.misdated(was.Entry) || now != nil && now.Deleted) {
			n.losses[c.Name][i].owed = false
		}
	}
}

func (r *run) noteTombstones(n *honest, c replica.Change) {
	row := n.Config.Policies[c.Name.Bucket]
	for _, rec := range c.Before {
		// A record that is collected no longer stops a liar's replay, or what a bad network lets through.
		if key := keyOf(n, rec.Entry); c.After.Of(rec.Owner) == nil && (row.Owned || len(c.After) == 0) {
			if row.Reaped() {
				delete(n.deleted, key)
			}
			if end := r.history.endings[key]; end != nil && (r.scenario == stormy || len(r.liars) > 0) {
				delete(end.keepers, n)
			}
		}
	}
	for _, rec := range c.After {
		switch key := keyOf(n, rec.Entry); {
		case r.misdated(rec.Entry):
			// It has replaced what was there, and gives way to anything so that it cannot pin the key.
			r.forgetDeletion(n, key)
			if !row.Owned {
				delete(n.wrote, c.Name)
			}
		case rec.Deleted:
			n.deleted[key] = rec.Version
			r.noteEnding(n, key, rec)
		}
	}
}

func (r *run) noteEnding(n *honest, key authored, tombstone merge.Record) {
	if tombstone.Owner == n.ID || tombstone.Reaps || tombstone.Unproven || !r.isHonest(tombstone.Owner) || n.Core.StoreFailure() != nil {
		return
	}
	end := r.history.endings[key]
	if end == nil || end.version < tombstone.Version {
		end = &ending{version: tombstone.Version, keepers: map[*honest]bool{}}
		r.history.endings[key] = end
	}
	if end.version == tombstone.Version {
		end.keepers[n] = true
	}
}

func (r *run) forgetDeletion(n *honest, key authored) {
	delete(n.deleted, key)
	if end := r.history.endings[key]; end != nil {
		delete(end.keepers, n)
	}
}

// noteKilled relieves a node of what its disk does not have. Other nodes still answer for that.
func (r *run) noteKilled(n *honest, storeLost bool) {
	stored := func(key authored, version uint64) bool {
		return slices.ContainsFunc(n.Disk.KeyStates[key.name.Hash()], func(rec merge.Record) bool {
			return rec.Version >= version && !r.misdated(rec.Entry) && (key.owner == "" || key.owner == rec.Owner)
		})
	}
	maps.DeleteFunc(n.deleted, func(key authored, version uint64) bool { return !stored(key, version) })
	if n.saved = n.Disk.Meta.SavedAt; !storeLost {
		return
	}
	for key, end := range r.history.endings {
		if !stored(key, end.version) {
			delete(end.keepers, n)
		}
	}
	clear(n.wrote)
	n.copied = n.Disk.Meta.SavedAt
	maps.DeleteFunc(r.history.holding, func(key authored, _ time.Duration) bool { return key.owner == n.ID })
	for _, losses := range n.losses {
		for i := range losses {
			losses[i].owed = false
		}
	}
}

func (r *run) isHonest(id peer.ID) bool {
	return slices.ContainsFunc(r.honest, func(n *honest) bool { return n.ID == id })
}

// alive reports whether an owner's process exists. A made-up identity has none.
func (r *run) alive(id peer.ID) bool { return r.byID[id] != nil && r.byID[id].Core != nil }

// surplus reports whether an owner is part of a flood. Full rosters keep different ones, and drop the heartbeats of the rest.
func (r *run) surplus(id peer.ID) bool { return r.scenario == flood && r.byID[id] == nil }

// misdated reports whether an entry was written while some clock ran ahead.
func (r *run) misdated(e entry.Entry) bool {
	return e.Version > uint64(r.Wall().Add(2*replica.MaxSkew).UnixNano())
}

// toldTimes returns the least and the greatest skew among a node's own clock and its neighbours'.
func (n *honest) toldTimes() (earliest, latest time.Duration) {
	earliest, latest = n.Skew, n.Skew
	for _, s := range n.streams {
		if skew, told := n.clocks[s.peer]; told {
			earliest, latest = min(earliest, skew), max(latest, skew)
		}
	}
	return earliest, latest
}
