package vpn

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/path"
)

const (
	// relayDelay gives a direct path its chance before any relay is troubled.
	relayDelay = 200 * time.Millisecond
	// streamRelayDelay gives every way by UDP its chance before envelopes take the place of a circuit.
	streamRelayDelay = time.Second
	// A relay that we have no direct path to after relayPatience goes to the
	// back for relayPenalty.
	relayPatience = 3 * time.Second
	relayPenalty  = time.Minute
	// The relay that ranks first counts as nearer by a quarter and relayMargin, and the next few by half of that.
	relayMargin = 2 * time.Millisecond
)

// relayChoice says when, and for which need, a session's relays were chosen.
type relayChoice struct {
	at    time.Time
	count int
}

// chooseRelays tells the finder which relays to keep a way through: the best
// few of each end while there is no sound direct path, and one of each behind a
// path that is slow, or that a NAT or a move can break. Sessions that only carry envelopes need
// none, and would otherwise keep each other alive.
func (c *controller) chooseRelays() {
	count := protocol.MaxSignalRelays
	switch way, _ := c.finder.Current(); {
	case c.now.Sub(c.lastOwnPacket) >= wantedFor || c.now.Sub(c.connected) < relayDelay:
		count = 0
	case c.finder.Failing() || c.finder.Lossy():
	case way.IsLAN() && !c.finder.Far():
		count = 0
	case way.Kind == path.Direct:
		count = 1
	}
	if count == c.relays.count && (count == 0 || c.now.Sub(c.relays.at) < cacheLife) {
		return
	}
	c.relays = relayChoice{c.now, count}
	var chosen []peer.ID
	if count > 0 {
		ours, theirs := c.v.bestRelays(c.remote), c.finder.TheirRelays()
		for _, r := range ours[:min(count, len(ours))] {
			chosen = append(chosen, r.id)
		}
		for _, handle := range theirs[:min(count, len(theirs))] {
			if r := c.v.remotes.withHandle(handle); r != nil && r != c.remote && !slices.Contains(chosen, r.id) {
				chosen = append(chosen, r.id)
			}
		}
	}
	c.finder.SetRelays(chosen, c.now)
}

// chooseStreamRelay has envelopes take the place of a circuit that carries packets. A circuit is
// encrypted three times over, and its relay must keep all that the slower hop cannot take yet.
func (c *controller) chooseStreamRelay() {
	var relay peer.ID
	switch way, _ := c.finder.Current(); {
	case way.Kind != path.Stream || c.key.Flags&protocol.StreamEnvelopes == 0:
	case c.now.Sub(c.lastOwnPacket) >= wantedFor || c.now.Sub(c.connected) < streamRelayDelay:
	case c.stream == nil:
		return
	default:
		relay = c.stream.relay
	}
	c.finder.SetStreamRelay(relay, c.now)
}

// bestRelays returns the few nearest members that relay, other than target.
func (v *VPN) bestRelays(target *remote) []*remote {
	w := &v.place
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.relaysAt) > cacheLife || len(w.relays) == 0 {
		w.relays, w.relaysAt = v.rankRelays(v.node.Members(), w.relays), time.Now()
	}
	best := slices.DeleteFunc(slices.Clone(w.relays), func(r *remote) bool { return r == target || !v.node.Trust().Acquainted(target.id, r.id) })
	return best[:min(len(best), protocol.MaxSignalRelays)]
}

// rankRelays favours those of the last ranking, and its first most. Every peer opens a session
// with the relays that we name, so a ranking that followed each jitter would link all with all.
func (v *VPN) rankRelays(members []node.Member, last []*remote) []*remote {
	var relays []*remote
	distance := map[*remote]time.Duration{}
	for _, member := range members {
		r := v.remotes.find(member.ID)
		if r == nil || !member.Relay || !member.Live {
			continue
		}
		relays = append(relays, r)
		switch report := r.lastReport(); {
		case time.Since(report.unfitAt) < relayPenalty:
			distance[r] = time.Hour
		case report.distance > 0:
			distance[r] = report.distance
		case !member.Connected:
			distance[r] = time.Minute
		case len(last) > 0: // a neighbour comes next to the first until it has been measured
			distance[r] = last[0].lastReport().distance
		default:
		}
		if place := slices.Index(last, r); place == 0 {
			distance[r] -= distance[r]/4 + relayMargin
		} else if place > 0 {
			distance[r] -= distance[r]/8 + relayMargin/2
		}
	}
	slices.SortFunc(relays, func(a, b *remote) int {
		return cmp.Or(cmp.Compare(distance[a], distance[b]), cmp.Compare(a.id, b.id))
	})
	return relays[:min(len(relays), protocol.MaxSignalRelays+1)]
}
