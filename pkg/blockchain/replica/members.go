package replica

import (
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// MaxDials bounds the dials that a driver has been asked for and has not answered.
const MaxDials = 64

// roster holds the other owners whose life we follow.
type roster struct {
	byID   map[peer.ID]*member
	active []*member // not dead; in order of arrival
	dead   []*member // in order of death
	dials  int
}

// member is an owner's life, as far as we can tell. All its times are our own.
//
//	         evidence                lease over              dial failed, and we are not cut off
//	(any) ------------> Live -------------------> Doubted ---------------------------------------> Dead
type member struct {
	id    peer.ID
	score uint32 // in the election
	life  merge.Life
	lease time.Duration
	heard time.Duration // the last evidence, or when we learned of it
	died  time.Duration
	// evidence is heard without the leases that a start or a sleep grants. It is zero if there has been none in this run.
	evidence time.Duration

	direct      bool // some evidence of it has been more than a heartbeat
	met         bool // and has come in this run
	dialling    bool
	dialled     time.Duration
	unreachable bool // a dial since the last evidence has failed
	spared      bool // and we were in the minority
	presumed    bool // it is dead, unless it was we who were cut off

	reapAt time.Duration // when it is our turn to reap it
	buried bool          // it is dead and reaped, and the store says so

	gossip
}

// Member describes another owner.
type Member struct {
	ID     peer.ID
	Life   merge.Life
	Lease  time.Duration
	Silent time.Duration // since the last evidence
	Mode   merge.Mode    // ours, if it has sent no heartbeat
	Beats  bool          // a heartbeat has come within its lease, which never holds for EdgeVPN 0.35
}

// Life returns what we believe about an owner.
func (r *Replica) Life(owner peer.ID) merge.Life {
	if owner == r.self {
		return merge.Live
	}
	if m := r.members.byID[owner]; m != nil {
		return m.life
	}
	return merge.Doubted
}

func (r *Replica) isPresumed(owner peer.ID) bool {
	m := r.members.byID[owner]
	return m != nil && m.presumed
}

// Member describes an owner, if we follow it.
func (r *Replica) Member(owner peer.ID) (Member, bool) {
	m := r.members.byID[owner]
	if m == nil {
		return Member{}, false
	}
	described := Member{ID: m.id, Life: m.life, Lease: m.lease, Silent: r.clock.now - m.heard, Mode: r.config.Mode}
	if m.beat != nil {
		described.Mode, described.Beats = merge.Mode(m.beat.Mode), r.clock.now-m.beatAt < m.lease
	}
	return described, true
}

// SinceEvidence returns how long ago an owner last showed that it runs, if it has since we started.
func (r *Replica) SinceEvidence(owner peer.ID) (time.Duration, bool) {
	if m := r.members.byID[owner]; m != nil && m.evidence != 0 {
		return r.clock.now - m.evidence, true
	}
	return 0, false
}

// Live lists the live owners, ourselves first.
func (r *Replica) Live() []peer.ID {
	live := []peer.ID{r.self}
	for _, m := range r.members.active {
		if m.life == merge.Live {
			live = append(live, m.id)
		}
	}
	return live
}

// member returns an owner's member, making one if there is room. An owner of
// which we have only entries is in doubt, and gets the shortest lease to show itself.
func (r *Replica) member(id peer.ID) *member {
	if m := r.members.byID[id]; m != nil {
		return m
	}
	m := &member{id: id, score: electionScore(id), lease: MinLease, heard: r.clock.now, gossip: gossip{pulledAt: r.clock.now}}
	if id == r.self || !protocol.HasPublicKey(id) || !r.enlist(m) {
		return nil
	}
	r.members.byID[id] = m
	return m
}

func (r *Replica) enlist(m *member) bool {
	if len(r.members.active) >= r.config.Limits.Members || !r.mayLive(m.id) {
		return false
	}
	r.members.active = append(r.members.active, m)
	r.quota.seat(m.id)
	return true
}

// Heard is evidence that an owner runs: it has answered a dial, or sent us authenticated traffic.
func (r *Replica) Heard(owner peer.ID) {
	if m := r.believe(owner); m != nil {
		m.met, m.evidence = true, r.clock.now
	}
}

// believe gives an owner a full lease, and a place even in a full roster.
func (r *Replica) believe(owner peer.ID) *member {
	if known := r.members.byID[owner]; (known == nil || known.life == merge.Dead) && owner != r.self && r.mayLive(owner) {
		r.makeRoom()
	}
	m := r.member(owner)
	if m != nil {
		if m.direct = true; m.beat == nil {
			m.lease = max(m.lease, r.config.Lease)
		}
		r.revive(m)
		r.takeSeat(m)
	}
	return m
}

// takeSeat gives a member that we hear directly the reserve of the latest arrivals
// that we know only by their heartbeats, if a full ledger has no other for it. The
// earlier half keep theirs.
func (r *Replica) takeSeat(m *member) {
	active := r.members.active
	for i := len(active) - 1; m.life == merge.Live && !r.quota.of(m.id).seated && i >= len(active)/2; i-- {
		if !active[i].direct {
			r.quota.unseat(active[i].id)
			r.quota.seat(m.id)
		}
	}
}

// makeRoom stops following the latest arrival that we know only by its
// heartbeats, if the roster is full. The earlier half is never touched, so a
// flood of identities displaces only its own. Whatever the owner holds stays its own.
func (r *Replica) makeRoom() {
	active, limit := r.members.active, r.config.Limits.Members
	for i := len(active) - 1; len(active) >= limit && i >= limit/2; i-- {
		if m := active[i]; !m.direct {
			r.setLife(m, merge.Doubted)
			r.quota.unseat(m.id)
			delete(r.members.byID, m.id)
			r.members.active = slices.Delete(active, i, i+1)
			return
		}
	}
}

func (r *Replica) revive(m *member) {
	if m.life == merge.Dead {
		if !r.enlist(m) {
			return
		}
		r.members.dead = slices.DeleteFunc(r.members.dead, func(other *member) bool { return other == m })
		r.setBuried(m, false)
		r.reconsider()
	}
	r.quota.seat(m.id) // there may have been no room when it came
	m.heard, m.unreachable, m.spared, m.presumed = r.clock.now, false, false, false
	r.setLife(m, merge.Live)
}

// Dialled answers a request in Output.Dial.
func (r *Replica) Dialled(owner peer.ID, reached bool) {
	r.members.dials--
	if m := r.members.byID[owner]; m != nil {
		m.dialling, m.unreachable = false, m.heard <= m.dialled
	}
	if reached {
		r.Heard(owner)
	}
}

func (r *Replica) setLife(m *member, life merge.Life) {
	r.step.out.LifeChanged = r.step.out.LifeChanged || m.life != life
	m.life = life
}

// judgeMembers dials the owners whose lease is running out, and gives up on those that stay silent.
func (r *Replica) judgeMembers() {
	now := r.clock.now
	var evidence *census
	for _, m := range r.members.active {
		silent := now - m.heard
		if silent >= m.lease {
			r.setLife(m, merge.Doubted)
		}
		if silent >= m.lease && m.unreachable {
			if evidence == nil {
				evidence = r.takeCensus()
			}
			if r.judgeSilent(evidence, m); m.life == merge.Dead {
				continue
			}
		}
		if silent >= m.lease*8/10 && !m.dialling && !m.unreachable && r.members.dials < MaxDials {
			m.dialling, m.dialled = true, now
			r.members.dials++
			r.step.out.Dial = append(r.step.out.Dial, m.id)
		}
		if now-max(m.beatAt, m.pulledAt) >= m.lease*6/10 {
			r.pull(m)
		}
	}
	r.members.active = slices.DeleteFunc(r.members.active, func(m *member) bool { return m.life == merge.Dead })
}

func (r *Replica) die(m *member) {
	r.setLife(m, merge.Dead)
	m.died, m.reapAt = r.clock.now, r.clock.now+r.reapDelay(m)
	r.members.dead = append(r.members.dead, m)
	r.sweepPlan.dying = append(r.sweepPlan.dying, m)
	r.quota.unseat(m.id)
	r.endConflicts()
	r.reconsider()
	if oldest := r.members.dead[0]; len(r.members.dead) > r.config.Limits.DeadOwners {
		r.forget(oldest)
	}
}

// forget drops the oldest dead-owner record, and with it whatever that owner left.
func (r *Replica) forget(m *member) {
	if r.quota.of(m.id).used.Entries > 0 {
		r.sweepPlan.forgotten = append(r.sweepPlan.forgotten, m.id)
	}
	r.setBuried(m, false)
	r.members.dead = r.members.dead[1:]
	delete(r.members.byID, m.id)
}

func (r *Replica) setBuried(m *member, buried bool) {
	if m.buried != buried {
		m.buried, r.unsaved.deadOwners[m.id] = buried, true
	}
}

// deadOwner returns what the store should hold for m, which may be nil.
func (m *member) deadOwner() DeadOwner {
	if m == nil || !m.buried {
		return DeadOwner{}
	}
	return DeadOwner{Died: m.died, Beat: m.beat}
}

// wake gives every owner a full lease, since their silence was our own.
func (r *Replica) wake() {
	for _, m := range r.members.active {
		m.heard, m.beatAt, m.unreachable, m.spared = r.clock.now, r.clock.now, false, false
	}
	r.beatSoon()
	r.reconsider()
}

// loadMembers keeps the buried dead, and gives every other known owner a full lease.
func (r *Replica) loadMembers(deadOwners map[peer.ID]DeadOwner) {
	for _, id := range slices.Sorted(maps.Keys(deadOwners)) {
		m := &member{id: id, score: electionScore(id), life: merge.Dead, lease: r.config.Lease, died: deadOwners[id].Died, buried: true}
		m.heard, m.beat = m.died, deadOwners[id].Beat
		r.members.byID[id], r.members.dead = m, append(r.members.dead, m)
	}
	slices.SortStableFunc(r.members.dead, func(a, b *member) int { return int(a.died/time.Second - b.died/time.Second) })
	for c := range r.table.all() {
		for i := range c.keyState {
			switch owner := c.keyState[i].Owner; {
			case !mortal(r.config.Policies[c.name.Bucket]) || r.Life(owner) != merge.Doubted:
			case c.keyState[i].Visible():
				r.believe(owner)
			default:
				r.member(owner)
			}
		}
	}
}
