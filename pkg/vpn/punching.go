package vpn

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/pkg/node/udp"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/path"
	"github.com/mudler/edgevpn/pkg/vpn/punch"
)

// This file decides when a session searches a NAT's ports. portsearch.go does it.
const (
	// searchDelay gives the plain punch its chance.
	searchDelay = 1500 * time.Millisecond
	// The pause after a search doubles. It starts lower if the peer or a relay did not answer, which costs next to nothing.
	unansweredPause, failedPause, longestSearchPause = 2 * time.Second, 30 * time.Second, 30 * time.Minute
	// All searches together make at most so many entries in our NAT's table.
	natEntriesPerSecond, natEntriesBurst = 10, 2000
	// maxPlaces is how many of a peer's public addresses are remembered.
	maxPlaces = 32
)

// searches is what all of a node's searches share.
type searches struct {
	busy    atomic.Bool // one runs at a time
	entries *rate.Limiter

	mu       sync.Mutex
	awaited  protocol.Sighting // by the one that runs, from one of witness
	witness  []*remote
	affirmed chan<- struct{}
}

// searchRecord is what has come of the searches with one peer. It outlasts their sessions, and belongs to the controller.
type searchRecord struct {
	ended, next time.Time
	pause       time.Duration
	outcome     searchOutcome
	places      []netip.Addr // the peer's public IPv4 addresses, the latest to appear last
}

// locate takes the peer's endpoints. A new address may have another NAT, so the pause starts over.
func (r *searchRecord) locate(endpoints []netip.AddrPort) {
	for _, e := range endpoints {
		if at := e.Addr(); at.Is4() && iprange.IsPublic(at) && !slices.Contains(r.places, at) {
			r.places = append(r.places[max(len(r.places)+1-maxPlaces, 0):], at)
			if r.pause > failedPause {
				r.pause, r.next = failedPause, r.ended.Add(failedPause)
			}
		}
	}
}

type searchOutcome uint8

const (
	searchUnanswered searchOutcome = iota
	searchNeedless
	searchHopeless
	searchFailed
)

// punching is a session's part in them.
type punching struct {
	search *portSearch // nil unless one runs
	stop   context.CancelFunc
	ended  chan searchResult
	lookAt time.Time // whether one can start
	kept   udp.Local // the socket that the last one found a way by, if any
}

type searchResult struct {
	outcome searchOutcome
	way     path.Way // to try, unless it is zero
}

// hindrance says, after a colon, what is known of why there is no direct path.
func (c *controller) hindrance() string {
	switch outcome := c.remote.searched.outcome; {
	case c.punching.search != nil && c.punching.search.begun.Load():
		return " yet: a NAT is in the way, and its ports are being searched"
	case outcome == searchHopeless:
		return ": both ends are behind symmetric NATs, so forward the UDP port at one of them"
	case outcome == searchFailed:
		return ": a search of the NATs' ports found no way through, so forward the UDP port at one end"
	}
	return ""
}

// searchIfDue starts or stops a search, and returns when it would start one.
func (c *controller) searchIfDue() (next time.Time) {
	record := &c.remote.searched
	switch {
	case c.isDirect():
		if *record = (searchRecord{}); c.punching.search != nil {
			c.punching.stop()
		}
		return time.Time{}
	case c.punching.search != nil || c.now.Sub(c.lastOwnPacket) >= neededFor || c.finder.Failing() || c.finder.Choice().Cause != 0:
		return time.Time{}
	}
	due := []time.Time{c.remote.lastReport().indirectSince.Add(searchDelay), record.next, c.punching.lookAt}
	if next = slices.MaxFunc(due, time.Time.Compare); c.now.Before(next) {
		return next
	}
	// The end whose NAT may be the trouble begins, but it knows nothing of our pings.
	if _, nat := c.v.reach.Outside(); nat != types.NATOrdinary && nat != types.NATNone || c.now.Sub(c.lastPing) < neededFor {
		c.startSearch()
	}
	c.punching.lookAt = c.now.Add(searchDelay)
	return c.punching.lookAt
}

func (c *controller) isDirect() bool {
	way, _ := c.finder.Current()
	return way.Kind == path.Direct && !c.finder.Failing()
}

func (c *controller) startSearch() bool {
	v := c.v
	if c.key == nil || c.key.Flags&protocol.NATReports == 0 || c.isDirect() || !v.socket.CanKeep() ||
		v.searches.entries.Tokens() < punch.MaxSockets+punch.Samples || v.searches.busy.Swap(true) {
		return false
	}
	s := &portSearch{v: v, peer: c.remote, reports: make(chan protocol.NATReport, 1)}
	ctx, stop := context.WithCancel(c.ctx)
	ended := make(chan searchResult, 1)
	if !v.spawn(func() {
		defer v.searches.busy.Store(false)
		ended <- s.run(ctx)
	}) {
		stop()
		return false
	}
	c.punching.search, c.punching.stop, c.punching.ended = s, stop, ended
	return true
}

func (c *controller) finishSearch(result searchResult) {
	p, record := &c.punching, &c.remote.searched
	p.stop()
	p.search, p.ended = nil, nil
	least := failedPause
	if record.outcome = result.outcome; result.outcome == searchUnanswered {
		least = unansweredPause
	}
	record.pause = min(max(2*record.pause, least), longestSearchPause)
	record.ended, record.next = c.now, c.now.Add(record.pause+rand.N(record.pause/4))
	if result.way != (path.Way{}) {
		c.v.log.Debug("a search of ports has found a way", zap.Stringer("peer", c.remote.id), zap.Uint16("port", result.way.Local.Port))
		c.v.socket.Release(p.kept)
		p.kept = result.way.Local
		c.finder.Try(result.way, c.now)
	}
}

// endPunching closes the session's sockets.
func (c *controller) endPunching() {
	if p := &c.punching; p.search != nil {
		p.stop()
		c.finishSearch(<-p.ended)
	}
	if c.punching.kept != (udp.Local{}) {
		c.v.socket.Release(c.punching.kept)
		c.punching.kept = udp.Local{}
	}
}

func (c *controller) handleNATReport(m message) bool {
	report, ok := protocol.ParseNATReport(m.body)
	if at := report.Endpoint.Addr(); !ok || !at.Is4() || !iprange.IsPublic(at) || !c.v.usable(report.Endpoint) {
		return ok
	}
	// The peer's pause has the same length as ours, unless it has restarted or wants us to work for nothing.
	record := c.remote.searched
	if c.punching.search == nil && (report.Answer || c.now.Before(record.next.Add(-record.pause/2)) || !c.startSearch()) {
		return true
	}
	select {
	case c.punching.search.reports <- report:
	default:
	}
	return true
}

func (c *controller) handleSighting(m message) bool {
	sighting, ok := protocol.ParseSighting(m.body)
	if ok && sighting.Confirmed {
		c.v.searches.affirm(c.remote, sighting)
		return true
	}
	seen := c.v.remotes.withHandle(sighting.Of)
	if ok && c.v.relay.on && seen != nil && c.v.node.Trust().Acquainted(c.remote.id, seen.id) && c.v.hasSeen(seen, netip.AddrFrom4(sighting.At)) {
		sighting.Confirmed = true
		c.send(m.way, protocol.TypeSighting, sighting.Append(nil))
	}
	return ok
}

// hasSeen reports whether a member has answered us from a public address, or from our own LAN behind it.
func (v *VPN) hasSeen(member *remote, at netip.Addr) bool {
	report := member.lastReport()
	if !report.way.IsLAN() {
		return report.outside.Addr() == at
	}
	ours := v.endpoints()
	return report.outside.Addr() == at || slices.ContainsFunc(slices.Concat(ours.Local, ours.Mapped), func(e netip.AddrPort) bool { return e.Addr() == at })
}

// await returns a channel that is closed once one of the witnesses has confirmed the sighting.
func (s *searches) await(sighting protocol.Sighting, witnesses []*remote) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	affirmed := make(chan struct{})
	sighting.Confirmed = true
	s.awaited, s.witness, s.affirmed = sighting, witnesses, affirmed
	return affirmed
}

func (s *searches) affirm(by *remote, sighting protocol.Sighting) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sighting == s.awaited && slices.Contains(s.witness, by) {
		close(s.affirmed)
		s.witness = nil
	}
}
