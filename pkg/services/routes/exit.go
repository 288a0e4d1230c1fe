package routes

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/platform"
)

const (
	// maxProbedExits leaves half of maxProbed to the subnets' routers.
	maxProbedExits = maxProbed / 2

	// Equals have measureTime after the first answer among them to give theirs. For settleTime after
	// the choice a clearly nearer one still takes over, since a first answer often comes by a detour.
	measureTime = 500 * time.Millisecond
	settleTime  = 5 * time.Second
	clearGain   = 5 * time.Millisecond

	// A preferred exit that has failed must answer for firstHold before it is taken again, and twice as long
	// after each further failure, up to longestHold. Its failures are forgotten after forgetFailures without one.
	firstHold      = 10 * time.Second
	longestHold    = 32 * firstHold
	forgetFailures = time.Hour

	// recoveryTime is how long the exit in use may take to answer after the others, when all have been silent.
	recoveryTime = 2 * probeInterval
)

// exitHistory is what one choice of an exit hands to the next.
type exitHistory struct {
	current peer.ID
	settled time.Time // from when it stays, however near its equals are
	failed  map[peer.ID]failures
}

// failures counts how often an exit has been left because it was silent or gone.
type failures struct {
	count int
	last  time.Time
}

// candidate is an exit that the settings allow, with the place of its first entry.
type candidate struct {
	id   peer.ID
	rank int
}

func (in *situation) offersExit(id peer.ID) bool { return in.offers[id].Exit && in.grants.MayExit(id) }

// candidates returns the exits on offer that the settings allow: by rank, and within that the nearest first.
func (in *situation) candidates() (all []candidate) {
	seen := map[peer.ID]bool{}
	for rank, entry := range in.exits {
		for _, id := range entry.members {
			if !seen[id] && in.offersExit(id) {
				seen[id], all = true, append(all, candidate{id, rank})
			}
		}
	}
	distance := func(c candidate) time.Duration { return cmp.Or(in.runs[c.id].trip, time.Hour) }
	slices.SortStableFunc(all, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(distance(a), distance(b)))
	})
	return all
}

// awaits reports whether a time has yet to come, and has the choice made again then.
func (out *choice) awaits(in *situation, t time.Time) bool {
	if t.After(in.now) && (out.again.IsZero() || t.Before(out.again)) {
		out.again = t
	}
	return t.After(in.now)
}

// useExit leads all else to the chosen exit. Without one, it leads nowhere.
func (out *choice) useExit(in *situation) {
	out.status.ExitNode = in.Exit
	out.exit = exitHistory{settled: in.history.settled, failed: map[peer.ID]failures{}}
	for id, f := range in.history.failed {
		if in.now.Sub(f.last) < forgetFailures {
			out.exit.failed[id] = f
		}
	}
	all := in.candidates()
	chosen := out.pickExit(in, all)
	if was := in.history.current; was != "" && was != chosen.id && (in.silent(was) || !in.offersExit(was)) {
		out.exit.failed[was] = failures{out.exit.failed[was].count + 1, in.now}
	}
	out.exit.current, out.measuring = chosen.id, chosen.id == "" && len(all) > 0
	for _, family := range iprange.Internet() {
		if chosen.id != "" {
			out.subnets.Routers[family] = []peer.ID{chosen.id}
		} else if in.Exit != "" { // or a member that claims an address on the internet would get its traffic
			out.subnets.Routers[family] = nil
		}
	}
	out.probeExits(in, all, chosen)
	out.listExits(in, all, chosen)
	out.warnOfExits(in, all, chosen)
}

// keepExitResolver leaves the host's DNS with the exit, whichever subnet a member offers around its resolver's address.
func (out *choice) keepExitResolver() {
	for _, family := range iprange.Internet() {
		addr := platform.ExitResolver(family.Addr())
		if resolver := netip.PrefixFrom(addr, addr.BitLen()); out.plan.UseExit && iprange.Within(resolver, out.plan.Routes...) {
			out.subnets.Routers[resolver] = out.subnets.Routers[family]
		}
	}
}

// pickExit stays with an exit unless it fails or a preferred one is sound, since connections do not survive a change.
func (out *choice) pickExit(in *situation, all []candidate) candidate {
	i := slices.IndexFunc(all, func(c candidate) bool { return c.id == in.history.current })
	if i < 0 {
		return out.firstExit(in, all)
	}
	current := all[i]
	settling := out.awaits(in, out.exit.settled)
	if settling && len(all) > 1 {
		out.awaits(in, in.now.Add(probeInterval))
	}
	for _, c := range all {
		switch run := in.runs[c.id]; {
		case c == current || !in.answers[c.id]:
		case in.silent(current.id):
			// If both were silent, the fault may have been this host's own.
			if !run.recovered || run.since.Before(in.runs[current.id].since) || !out.awaits(in, run.since.Add(recoveryTime)) {
				return c
			}
		case c.rank < current.rank:
			// It may have gone on answering while its offer was withdrawn.
			if hold := out.hold(in, c.id); !out.awaits(in, run.since.Add(hold)) && !out.awaits(in, out.exit.failed[c.id].last.Add(hold)) {
				return c
			}
		case c.rank == current.rank && settling && out.hold(in, c.id) == 0:
			if trip := in.runs[current.id].trip; trip-run.trip > max(trip/4, clearGain) {
				return c
			}
		}
	}
	return current
}

// firstExit chooses where there is no exit to stay with. It returns none while equals are being measured.
func (out *choice) firstExit(in *situation, all []candidate) candidate {
	hopeful := slices.DeleteFunc(slices.Clone(all), func(c candidate) bool { return in.silent(c.id) })
	if len(hopeful) == 0 {
		return cmp.Or(all...)
	}
	if i := slices.IndexFunc(hopeful, func(c candidate) bool { return in.answers[c.id] }); i >= 0 && in.history.current != "" {
		return hopeful[i] // the standby
	}
	best := hopeful[0]
	if len(hopeful) > 1 && hopeful[1].rank == best.rank {
		unheard := slices.ContainsFunc(hopeful, func(c candidate) bool { return c.rank == best.rank && !in.answers[c.id] })
		if !in.answers[best.id] || unheard && out.awaits(in, in.runs[best.id].since.Add(measureTime)) {
			return candidate{}
		}
	}
	if in.exits[best.rank].isGroup() || len(in.exits) > 1 {
		out.exit.settled = in.now.Add(settleTime)
		out.awaits(in, in.now.Add(probeInterval))
	}
	return best
}

// hold returns how long an exit must have answered before it takes over from one that works.
func (out *choice) hold(in *situation, id peer.ID) time.Duration {
	count := out.exit.failed[id].count
	if count == 0 && !in.runs[id].recovered {
		return 0
	}
	hold := firstHold
	for ; count > 1 && hold < longestHold; count-- {
		hold *= 2
	}
	return hold
}

// probeExits watches the exit in use, one standby, whose session is thus ready, and those that are preferred
// to either. While one of the two is missing, or the choice is new, it watches all.
func (out *choice) probeExits(in *situation, all []candidate, chosen candidate) {
	standby := slices.IndexFunc(all, func(c candidate) bool { return c != chosen && in.answers[c.id] })
	searching := standby < 0 || !in.answers[chosen.id] || in.now.Before(out.exit.settled)
	if chosen.id != "" {
		out.probe(chosen.id)
	}
	rank := chosen.rank
	if standby >= 0 {
		rank = max(rank, all[standby].rank)
		out.probe(all[standby].id)
	}
	for _, c := range all {
		if (searching || c.rank < rank) && len(out.probed) < maxProbedExits {
			out.probe(c.id)
		}
	}
}

func (out *choice) listExits(in *situation, all []candidate, chosen candidate) {
	for _, id := range slices.Sorted(maps.Keys(in.offers)) {
		if !in.offersExit(id) {
			continue
		}
		exit := Exit{ID: types.PeerID(id), State: types.RouteAvailable}
		switch i := slices.IndexFunc(all, func(c candidate) bool { return c.id == id }); {
		case i < 0:
		case id == chosen.id && in.silent(id):
			exit.State = types.RouteUnreachable
		case id == chosen.id:
			exit.State, exit.Why = types.RouteInUse, in.whyExit(all, chosen)
		case in.silent(id):
			exit.Why = "does not answer"
		case all[i].rank < chosen.rank && out.hold(in, id) > 0:
			exit.Why = fmt.Sprintf("preferred, and taken again once it has answered for %.0f s", out.hold(in, id).Seconds())
		default:
			exit.Why = "standby"
		}
		out.status.Exits = append(out.status.Exits, exit)
	}
}

// whyExit says why an exit is in use, unless the settings name no other.
func (in *situation) whyExit(all []candidate, chosen candidate) (why string) {
	entry, first := in.exits[chosen.rank], in.exits[0]
	switch {
	case entry.auto:
		why = "the nearest exit when it was chosen"
	case entry.isGroup():
		why = fmt.Sprintf("the nearest with tag:%s when it was chosen", entry.tag)
	case chosen.rank > 0:
		why = "next in the list"
	case len(in.exits) > 1:
		why = "first in the list"
	}
	switch {
	case chosen.rank == 0:
		return why
	case all[0].rank > 0:
		return fmt.Sprintf("%s, as %s is offline or offers no exit", why, first.word)
	case in.silent(all[0].id):
		return fmt.Sprintf("%s, as %s does not answer", why, first.word)
	}
	return fmt.Sprintf("%s, until %s has proved steady", why, first.word)
}

func (out *choice) warnOfExits(in *situation, all []candidate, chosen candidate) {
	const blocked = "nothing reaches the internet, because "
	lacking := slices.IndexFunc(in.exits, func(e exitEntry) bool { return !slices.ContainsFunc(e.members, in.offersExit) })
	switch {
	case len(in.exits) == 0:
	case len(all) == 0 && len(in.exits) == 1:
		out.warn("exit-unavailable", blocked+"%s", in.exits[0].lack)
	case len(all) == 0:
		out.warn("exit-unavailable", blocked+"no exit of %q is on offer; %s", in.Exit, in.exits[0].lack)
	case chosen.id == "":
		out.warn("exit-unavailable", blocked+"the exits of %q are being measured: wait a moment", in.Exit)
	case in.silent(chosen.id) && len(all) == 1:
		out.warn("exit-unavailable", blocked+"the exit %q does not answer: check that edgevpn runs there, or choose another with --exit-node", in.exits[chosen.rank].word)
	case in.silent(chosen.id):
		out.warn("exit-unavailable", blocked+"no exit of %q answers: check this host's connection, and that edgevpn runs on them", in.Exit)
	case lacking >= 0:
		out.warn("exit-missing", "another exit is in use, but %s", in.exits[lacking].lack)
	}
}
