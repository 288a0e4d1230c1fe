package sim

import (
	"slices"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// episode has a node claim a key, take a backup, perhaps give the key up, and then stay away in some manner.
func (r *run) episode() {
	n := pick(r.World, r.honest)
	r.focus = entry.Name{}
	r.focus = r.someName()
	r.change(n, r.focus, false)
	r.bustle(pick(r.World, []time.Duration{time.Second, 10 * time.Second}), 2*time.Second)
	backup := n.Backup()
	r.change(n, r.focus, r.Rand.IntN(2) == 0)
	r.bustle(pick(r.World, []time.Duration{time.Second, 10 * time.Second}), time.Second)
	r.Run(pick(r.World, []time.Duration{time.Second, time.Second, 25 * time.Second}))

	away := pick(r.World, []time.Duration{time.Second, 30 * time.Second, 30 * time.Second, 90 * time.Second, 200 * time.Second})
	switch r.Rand.IntN(8) {
	case 0:
		r.cutOff(n)
	case 1:
		r.cutOff(n)
		r.kill(n, nil)
		n.Start()
	case 2:
		r.cutOff(n)
		n.Freeze(away / 2)
	case 3:
		n.Freeze(away)
	case 4:
		r.kill(n, nil)
	case 5:
		r.cutOff(n)
		r.kill(n, &backup)
		if n.Start(); r.Rand.IntN(2) == 0 {
			r.change(n, r.focus, false)
		} else {
			r.provoke(n)
		}
	default:
		r.kill(n, &backup)
	}
	// In some absences nobody wants the key, and little else happens.
	pause := away / 10
	if r.Rand.IntN(3) == 0 {
		r.focus, pause = entry.Name{}, away/2
	}
	if away > time.Second {
		r.bustle(away, pause)
	}

	r.tracef("%s is back", n.Name)
	for _, other := range r.Nodes {
		other.Side = 0
	}
	if n.Core == nil {
		n.Start()
	}
	r.bustle(10*time.Second, 2*time.Second)
}

// provoke has the liars that a restored node meets first delete its claim, which it must not sign anew in defence.
// They do so at once and hang up, since a first exchange would tell it that it has withdrawn the claim.
func (r *run) provoke(n *honest) {
	for _, l := range r.liars {
		if met := func() bool { return slices.Contains(n.Neighbours(), l.Node) }; l.Side == n.Side && r.RunUntil(2*r.Discovery, r.Latency/2, met) {
			l.Send(n.Node, protocol.Sync{Push: &protocol.Push{Offers: []protocol.Offer{{Entry: protocol.Entry(l.tombstone(r.focus)), Hint: protocol.HintReaps}}}})
			l.HangUp(n.Node)
		}
	}
}

// cutOff leaves a node alone, or with the liars, and perhaps with one more.
func (r *run) cutOff(n *honest) {
	side := []*Node{n.Node, pick(r.World, []*Node{n.Node, n.Node, pick(r.World, r.Nodes)})}
	for _, l := range r.liars {
		side = append(side, pick(r.World, []*Node{l.Node, l.Node, n.Node}))
	}
	for _, other := range side {
		r.tracef("%s is cut off", other.Name)
		other.Side = 1
	}
}

// fault is one of a storm's.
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
		r.After(r.between(0, pick(r.World, []time.Duration{3 * time.Second, chaos / 2})), func() {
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
		full := r.between(0, 15*time.Second)
		n.DiskFull, r.history.upset[n.Node] = true, r.Now+full
		r.After(full, func() { n.DiskFull = false })
	}
}

func (r *run) setClock(n *Node, skew time.Duration) {
	if n.Skew == skew {
		return
	}
	r.tracef("%s's clock is off by %s", n.Name, skew)
	r.history.reset[n] = true
	if n.Skew = skew; skew > 0 || skew == unset {
		r.history.ahead[n] = true
	}
	r.history.upset[n] = r.Now
}

// kill stops a node, and gives it another disk if there is one.
func (r *run) kill(n *honest, disk *replica.State) {
	n.Kill()
	if disk != nil {
		r.tracef("%s loses its store, and has one with %d keys", n.Name, len(disk.KeyStates))
		n.Disk, r.history.upset[n.Node] = *disk, r.Now
	}
	r.noteKilled(n, disk != nil)
}

// crash kills a node and, most of the time, starts it again: from another disk if one is given.
func (r *run) crash(n *honest, disk *replica.State) {
	r.kill(n, disk)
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
			r.setClock(n.Node, 0)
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
		n.working = true
		_ = n.Write(replica.Write{Name: name, Value: r.value(name, n.ID)})
		n.working = false
	})
}

func (r *run) holdsMisdated(n *honest) bool {
	return slices.ContainsFunc(allNames, func(name entry.Name) bool {
		return slices.ContainsFunc(n.Core.KeyState(name), func(rec merge.Record) bool { return rec.Owner != n.ID && r.misdated(rec.Entry) })
	})
}
