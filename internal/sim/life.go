package sim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// What docs/internals/ledger.md promises about liveness.
const (
	noticedSleep   = 4 * time.Second
	minorityLeases = 15
)

// evidence is all that has really reached a node about one owner since the node started.
type evidence struct {
	last    time.Duration // of any kind
	graced  time.Duration // when the node last started or woke, which renews every lease
	counter uint64        // of the latest heartbeat
	lease   time.Duration // as that has it, or zero
	known   bool          // the node has met it, or had its entries at the start
	met     bool          // it has reached the node itself
	refused bool          // a dial has failed since the last evidence

	dead bool // so the node has found
	died time.Duration
	// doubtful says that the node had no majority then, and certain that it had a clear one.
	doubtful, certain bool
}

func allowedLease(seconds uint32) time.Duration {
	return min(max(time.Duration(seconds)*time.Second, replica.MinLease), replica.MaxLease)
}

func (n *honest) evidenceOf(owner peer.ID) *evidence {
	if n.evidence[owner] == nil {
		n.evidence[owner] = &evidence{}
	}
	return n.evidence[owner]
}

// leaseOf returns the lease that a node has reason to give an owner.
func (n *honest) leaseOf(e *evidence) time.Duration {
	if e.known {
		return cmp.Or(e.lease, n.Config.Lease)
	}
	return cmp.Or(e.lease, replica.MinLease)
}

func (r *run) noteStart(n *honest) {
	for owner, deadOwner := range n.Disk.DeadOwners {
		e := n.evidenceOf(owner)
		if e.dead = true; deadOwner.Beat != nil {
			e.counter = deadOwner.Beat.Counter
		}
	}
	for _, keyState := range n.Disk.KeyStates {
		for _, rec := range keyState {
			if rec.Visible() && rec.Owner != n.ID && n.Config.Policies[rec.Bucket].Reaped() && !n.evidenceOf(rec.Owner).dead {
				n.evidence[rec.Owner].known, n.evidence[rec.Owner].graced = true, n.started
			}
		}
	}
}

func (r *run) noteWaking(n *honest) {
	for _, e := range n.evidence {
		e.graced = r.Now
	}
	clear(n.lost)
}

func (r *run) noteDial(n *honest, owner peer.ID, reached bool) {
	if n.evidenceOf(owner).refused = true; reached {
		r.noteEvidence(n, r.byID[owner], protocol.Sync{})
	}
}

func (r *run) noteEvidence(n *honest, from *Node, m protocol.Sync) {
	e := n.evidenceOf(from.ID)
	e.last, e.known, e.met, e.refused = r.Now, true, true, false
	if m.Gossip == nil {
		return
	}
	for _, beat := range m.Gossip.Beats {
		if beat.Owner == n.ID {
			continue
		}
		if e := n.evidenceOf(beat.Owner); beat.Counter > e.counter && r.Verify(beat.Owner, beat.SignedBytes(n.Config.Network), beat.Sig) {
			e.last, e.counter, e.lease, e.refused = r.Now, beat.Counter, allowedLease(beat.Lease), false
		}
	}
}

// lingers reports whether an owner is gone, and a node's evidence of it still covers a time.
// Each node times a lease for itself, so others may have given that owner up already.
func (r *run) lingers(n *honest, owner peer.ID, until time.Duration) bool {
	e := n.evidence[owner]
	return !r.alive(owner) && e != nil && !e.dead && max(e.last, e.graced)+n.leaseOf(e) > until
}

// isNewTo reports whether an owner is gone, and a node has only just taken a first entry of its, and has yet to dial it.
func (r *run) isNewTo(n *honest, owner peer.ID) bool {
	since, introduced := n.introduced[owner]
	return !r.alive(owner) && introduced && r.Now < since+maxDialTime
}

// checkLives judges each death that a node has found in this step, and each return.
func (r *run) checkLives(n *honest) {
	var died []peer.ID
	for owner, e := range n.evidence {
		switch dead := n.Core.Life(owner) == merge.Dead; {
		case dead && !e.dead:
			died = append(died, owner)
		case !dead && e.dead:
			if e.dead = false; e.last != r.Now && !r.surplus(owner) {
				r.failf("%s takes a dead owner for live again, with no new evidence", n.Name)
			}
		}
	}
	slices.Sort(died)
	for _, owner := range died {
		if r.surplus(owner) {
			continue
		}
		if err := cmp.Or(r.checkDeath(n, owner), checkConflictsEnd(n, owner)); err != nil {
			r.failf("%s finds %s dead: %v", n.Name, r.Name(owner), err)
		}
	}
	for _, owner := range died {
		n.evidence[owner].dead, n.evidence[owner].died = true, r.Now
	}
}

// checkConflictsEnd: a dead owner is no side in a conflict, unless the key waits for it.
func checkConflictsEnd(n *honest, dead peer.ID) error {
	for _, d := range n.Core.Faults().Conflicts {
		if rec := n.Core.KeyState(d.Name).Of(dead); rec != nil && rec.Visible() && n.Config.Policies[d.Name.Bucket].Reaps(rec.Entry) {
			return errors.New("it is still in a conflict")
		}
	}
	return nil
}

// checkLeases: a heartbeat gives its owner the lease that it asks for, within the bounds.
func (r *run) checkLeases(n *honest) error {
	if n.message.Gossip == nil || r.scenario == flood {
		return nil
	}
	for _, beat := range n.message.Gossip.Beats {
		m, followed := n.Core.Member(beat.Owner)
		if e := n.evidence[beat.Owner]; followed && e != nil && e.lease != 0 && m.Lease != e.lease {
			return fmt.Errorf("gives %s a lease of %s, and not of %s", r.Name(beat.Owner), m.Lease, e.lease)
		}
	}
	return nil
}

// checkDeath: an owner is dead only after a whole lease of silence for which the
// node was awake, after a failed dial, and not because the node is cut off.
func (r *run) checkDeath(n *honest, owner peer.ID) error {
	e, members := n.evidence[owner], len(r.Nodes)
	if r.byID[owner] == nil {
		members++ // no node can tell that it is made up
	}
	since, lease := max(e.last, e.graced), n.leaseOf(e)
	switch {
	case r.Now-since < lease:
		return fmt.Errorf("it has listened for only %s of the lease", r.Now-since)
	case !e.refused:
		return errors.New("no dial has failed")
	case since == 0:
		return nil // it knows of the owner by entries alone
	}
	gone, here, met, near := r.count(n, e, since+lease/2)
	e.doubtful, e.certain = gone >= met, n.starts == 1 && 2*near > members
	if gone > here && r.Now-since < lease+minorityLeases*n.Config.Lease {
		return fmt.Errorf("it is cut off from %d members, and with %d", gone, here)
	}
	return nil
}

// count returns how many members a node has lost since a time, the silent one included,
// and how many it is with: by any evidence, by their own, and by their own just now.
func (r *run) count(n *honest, silent *evidence, since time.Duration) (gone, here, met, near int) {
	gone, here, met, near = 1, 1, 1, 1
	for _, e := range n.evidence {
		switch {
		case e == silent:
		case e.dead:
			if e.doubtful && e.known && e.died > max(silent.last, silent.graced) {
				gone++
			}
		case max(e.last, e.graced) <= since:
			if e.known {
				gone++
			}
		case e.met:
			if here, met = here+1, met+1; r.Now-e.last < replica.MinLease/2 {
				near++
			}
		case len(n.streams) > 1:
			here++
		}
	}
	return gone, here, met, near
}
