package replica

import (
	"slices"
	"time"

	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// A node repairs from one neighbour at a time, so that a joiner fetches the
	// ledger once. A second round may start if the first is slow, and none may
	// last for ever, so no neighbour can hold repair up.
	maxRounds     = 2
	roundPatience = 3 * time.Second
	roundLimit    = time.Minute
	answerTimeout = 20 * time.Second

	// Roots always differ while pushes are under way. So for pushedRest after a
	// round, the next one on that link waits until it has pushed nothing for pushLull.
	pushLull, pushedRest = 2 * time.Second, 10 * time.Second

	// The pause after a round that changed nothing doubles between these.
	minBackoff = time.Second
	maxBackoff = 4 * time.Minute
)

// repairState is what repair needs beyond the links.
type repairState struct {
	exchanged bool          // some comparison of roots, or some round, has finished
	equalAt   time.Duration // when our root last equalled a neighbour's
	floor     uint64        // the highest that a neighbour has told us
	asks      uint64
}

// repairs is a link's side of that. Each end pulls for itself.
type repairs struct {
	greeted   bool // it has sent a root
	nextProbe time.Duration
	differs   bool // its last root was not ours, and no round has followed
	round     *round
	lastRound time.Duration // when that ended
	backoff   time.Duration
	// fetchingUntil is when it no longer counts as fetching our entries page by page.
	fetchingUntil time.Duration
	// pushingUntil is pushLull after its last push, and restingUntil pushedRest after the last round.
	pushingUntil, restingUntil time.Duration

	// stuck is the first difference that the last rounds all found.
	stuck      difference
	stuckSince time.Duration
}

// Exchanged reports whether a first exchange with some neighbour has finished.
func (r *Replica) Exchanged() bool { return r.repair.exchanged }

// stuck reports whether repair has got nowhere with some neighbour, twice running.
func (r *Replica) stuck() bool {
	return slices.ContainsFunc(r.links, func(l *link) bool { return l.backoff > minBackoff })
}

func (l *link) probeBy(when time.Duration) { l.nextProbe = min(l.nextProbe, when) }

// reconsider has every link compared soon, because what we refused before may now be acceptable.
func (r *Replica) reconsider() {
	for _, l := range r.links {
		l.backoff = 0
		l.probeBy(r.clock.now + time.Second)
	}
}

func (r *Replica) sendRoot(l *link, probe bool) {
	root := &protocol.Root{Hash: r.table.tree.Root(), Time: r.clock.wall.Unix(), Floor: r.meta.Floor, Probe: probe}
	r.send(l, protocol.Sync{Root: root})
	// The lower ID probes, and the other only if it does not.
	if l.nextProbe = r.clock.now + RootInterval; r.self > l.peer {
		l.nextProbe += RootInterval / 6
	}
	if l.greeted || r.absence.ended == 0 {
		r.remind(l)
	}
}

func (r *Replica) onRoot(l *link, root *protocol.Root) {
	l.clock = r.clock.origin(root.Time)
	r.pollClocks()
	r.heedFloor(root.Floor)
	r.step.out.Comparisons++
	// Claims from before an absence have waited for what the neighbour knows of us.
	waited := !l.greeted && r.absence.ended != 0
	if l.greeted = true; root.Probe {
		r.sendRoot(l, false)
	} else if waited {
		r.remind(l)
	}
	if l.differs = root.Hash != r.table.tree.Root(); !l.differs {
		r.agree(l)
	}
}

// agree notes that a neighbour holds exactly what we do.
func (r *Replica) agree(l *link) {
	l.backoff, l.stuck, l.stuckSince = 0, difference{}, 0
	l.current = true
	r.caughtUp()
	r.repair.exchanged, r.repair.equalAt = true, r.clock.now
	r.log.closeGaps()
	for _, c := range r.claims.unacked {
		// After an absence, an equal root may be one that has waited for us all along.
		if own := c.keyState.Of(r.self); own != nil && own.Acked == 0 {
			r.acknowledge(c, false)
		}
	}
	r.unsaved.meta = r.unsaved.meta || r.meta.SyncedSeq != r.meta.Seq || r.meta.SyncedAt == 0
	r.meta.SyncedAt, r.meta.SyncedSeq = max(version(r.clock.network()), 1), r.meta.Seq
}

func (r *Replica) tickRepair(l *link) {
	now := r.clock.now
	if d := l.round; d != nil && (now-d.asked > answerTimeout || now-d.started > roundLimit) {
		r.endRound(l)
	}
	if now >= l.nextProbe {
		r.sendRoot(l, true)
	}
	// Equal roots do not say who holds a key in conflict, so a trusted peer has to be asked.
	if l.trusted && l.round == nil && now-l.lastRound >= time.Second {
		if cells := r.doubtful(); len(cells) > 0 {
			r.consult(l, cells)
		}
	}
}

// catchingUp reports whether a neighbour is fetching many entries from us. Repair from it
// would then bring mostly those back, so it waits, but not if it has got nowhere for long.
func (l *link) catchingUp(now time.Duration) bool {
	return now < l.fetchingUntil && l.backoff < 8*minBackoff
}

// startRound begins repair from the neighbour that has waited longest, trusted ones first.
func (r *Replica) startRound() {
	var next *link
	now, running := r.clock.now, 0
	for _, l := range r.links {
		switch {
		case l.round != nil:
			if running++; running == maxRounds || now-l.round.started < roundPatience {
				return
			}
		case !l.differs || now < l.lastRound+l.backoff || l.catchingUp(now) || now < min(l.pushingUntil, l.restingUntil):
		case next == nil || l.lastRound < next.lastRound || l.lastRound == next.lastRound && l.trusted && !next.trusted:
			next = l
		}
	}
	if next != nil {
		next.differs = false
		r.step.out.Repairs++
		r.beginRound(next)
	}
}

// endRound decides when to compare with this neighbour again.
func (r *Replica) endRound(l *link) {
	d, now := l.round, r.clock.now
	l.round, l.lastRound = nil, now
	r.repair.exchanged = r.repair.exchanged || d.complete
	if !d.consulting {
		l.restingUntil = now + pushedRest
	}
	if d.gained > 0 {
		l.backoff = 0
	} else {
		l.backoff = min(max(2*l.backoff, minBackoff), maxBackoff)
	}
	if d.first != l.stuck || l.stuckSince == 0 {
		l.stuck, l.stuckSince = d.first, now
	}
	l.probeBy(now + l.backoff)
	if d.unspread {
		for _, other := range r.links {
			other.probeBy(now)
		}
	}
}
