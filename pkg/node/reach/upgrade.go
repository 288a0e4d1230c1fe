package reach

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/node/transport"
	"github.com/mudler/edgevpn/pkg/node/udp"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// A link over a circuit or TCP is replaced by one over QUIC where that can be
// done. Its dialler leads: the two swap endpoints, open their NATs, and dial.
const (
	firstUpgradeRetry = 2 * time.Second // doubling, up to one of:
	lastUpgradeRetry  = time.Hour
	lastUDPRetry      = 5 * time.Minute // for one link, while UDP works with nobody

	punchTimeout = 5 * time.Second
	upgradeDial  = 2500 * time.Millisecond
	// followerDelay lets the leader's dial win, which spares a second connection.
	followerDelay     = 300 * time.Millisecond
	maxUpgrading      = 8
	maxPunchEndpoints = 12 // endpoints in one punch

	// A link's ends keep in step only by their timers, so they raise the hop limit one
	// at a time, and not in the jumps of protocol.PunchHops.
	firstHops, lastHops = 2, 6
	hopStep             = 120 * time.Millisecond // more than a busy host lags behind the other
)

// upgrade is the state of one peer's link that is not over QUIC.
type upgrade struct {
	running  bool
	failures int
	endedAt  time.Time
	asked    bool             // the tunnel has found a direct path, or something has moved
	tried    []netip.AddrPort // both ends' endpoints at the last try
}

type upgrades struct {
	mu     sync.Mutex
	byPeer map[peer.ID]*upgrade
	// followed is when each peer's last punch was answered, to pace them.
	followed map[peer.ID]time.Time
}

// Upgrade tries now to give a member's link a better transport, if it can have one.
func (r *Reach) Upgrade(p peer.ID) {
	r.upgrades.mu.Lock()
	defer r.upgrades.mu.Unlock()
	if u := r.upgrades.byPeer[p]; u != nil && !u.asked {
		u.asked = true
		r.changed.Raise()
	}
}

func (r *Reach) upgradeLinks() {
	r.onChange(func() time.Duration {
		links := r.links.Links()
		r.upgrades.mu.Lock()
		defer r.upgrades.mu.Unlock()
		limit := lastUDPRetry
		if slices.ContainsFunc(links, func(l link.Info) bool { return l.Kind == transport.QUIC }) {
			limit = lastUpgradeRetry
		}
		next := r.upgrades.runningLocked()
		wait, running := forever, len(next)
		for _, l := range links {
			if l.Kind == transport.QUIC || next[l.Peer] != nil {
				continue
			}
			u := r.upgrades.byPeer[l.Peer]
			if u == nil {
				u = &upgrade{}
			}
			next[l.Peer] = u
			endpoints := slices.Concat(r.UDPEndpoints(), endpointsOf(r.addressBook.get(l.Peer).Addrs))
			if l.Outbound && !slices.Equal(endpoints, u.tried) {
				u.failures = min(u.failures, 1)
			}
			if !l.Outbound && !u.asked {
				continue
			}
			if until := time.Until(u.due(limit)); until > 0 {
				wait = min(wait, until)
			} else if running < maxUpgrading {
				running, u.running, u.asked, u.tried = running+1, true, false, endpoints
				r.work.Go(func() { r.upgradeLink(l, u) })
			}
			if l.Kind != transport.Circuit {
				limit = lastUpgradeRetry
			}
		}
		r.upgrades.byPeer = next
		return wait
	})
}

func (u *upgrades) runningLocked() map[peer.ID]*upgrade {
	running := map[peer.ID]*upgrade{}
	for p, one := range u.byPeer {
		if one.running {
			running[p] = one
		}
	}
	return running
}

func (u *upgrade) due(limit time.Duration) time.Time {
	if u.asked {
		return u.endedAt.Add(firstUpgradeRetry)
	}
	return u.endedAt.Add(min(firstUpgradeRetry<<min(max(u.failures-1, 0), 16), limit))
}

func (r *Reach) upgradeLink(l link.Info, u *upgrade) {
	theirs, err := r.askPunch(l.Peer)
	if err == nil {
		err = r.punch(l, theirs, 0)
	}
	if err != nil {
		r.log.Debug("no better link", zap.Stringer("peer", l.Peer), zap.Error(err))
	}
	r.upgrades.mu.Lock()
	defer r.upgrades.mu.Unlock()
	u.running, u.endedAt, u.failures = false, time.Now(), u.failures+1
	r.changed.Raise()
}

func (r *Reach) askPunch(p peer.ID) (protocol.Punch, error) {
	ctx, cancel := context.WithTimeout(r.ctx, punchTimeout)
	defer cancel()
	s, err := r.links.OpenStream(ctx, p, protocol.PunchProtocol)
	if err != nil {
		return protocol.Punch{}, err
	}
	defer s.Close()
	if err := errors.Join(s.SetDeadline(time.Now().Add(punchTimeout)), r.offerEndpoints(s)); err != nil {
		return protocol.Punch{}, err
	}
	return protocol.ReadFrame[protocol.Punch](s, protocol.MaxLinkFrame)
}

func (r *Reach) offerEndpoints(s network.Stream) error {
	r.weighObservations()
	ours := r.UDPEndpoints()
	return protocol.WriteFrame(s, protocol.Punch{Endpoints: ours[:min(len(ours), maxPunchEndpoints)]})
}

func (r *Reach) answerPunch(s network.Stream) {
	p := s.Conn().RemotePeer()
	_ = s.SetDeadline(time.Now().Add(punchTimeout))
	theirs, err := protocol.ReadFrame[protocol.Punch](s, protocol.MaxLinkFrame)
	if err != nil || !r.upgrades.mayFollow(p) || r.offerEndpoints(s) != nil {
		_ = s.Reset()
		return
	}
	_ = s.Close()
	if l, ok := r.links.Link(p); ok {
		_ = r.punch(l, theirs, followerDelay+2*l.RTT) // the leader tries again
	}
}

// mayFollow keeps a member from making us send to addresses of its choice at will.
func (u *upgrades) mayFollow(p peer.ID) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.followed, func(_ peer.ID, at time.Time) bool { return time.Since(at) > firstUpgradeRetry/2 })
	if _, recent := u.followed[p]; recent {
		return false
	}
	if u.followed == nil {
		u.followed = map[peer.ID]time.Time{}
	}
	u.followed[p] = time.Now()
	return true
}

// punch opens our NAT to the peer's endpoints, waits, and dials them, unless
// the peer's own dial has come through by then.
func (r *Reach) punch(l link.Info, theirs protocol.Punch, wait time.Duration) error {
	var addrs []ma.Multiaddr
	for _, at := range theirs.Endpoints[:min(len(theirs.Endpoints), maxPunchEndpoints)] {
		if at.IsValid() {
			addrs = append(addrs, transport.Addr(transport.QUIC, at))
		}
	}
	c := r.addressBook.get(l.Peer)
	if c.Relay {
		addrs = append(addrs, c.Addrs...) // perhaps only UDP is blocked
	}
	c.Relay = true // it is about to be open to us
	routes := slices.DeleteFunc(r.reachability.Load().plan(l.Peer, c, addrs), func(route transport.Route) bool {
		return transport.KindOf(route.Addr) <= l.Kind
	})
	r.openNAT(routes, l.RTT)
	if r.waitUntil(r.ctx, wait, func() bool { now, _ := r.links.Link(l.Peer); return now.Kind == transport.QUIC }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(r.ctx, upgradeDial+4*l.RTT)
	defer cancel()
	return r.links.Dial(ctx, l.Peer, routes)
}

// openNAT goes through the hop limits, towards those of the routes that cross a NAT.
func (r *Reach) openNAT(routes []transport.Route, rtt time.Duration) {
	var targets []netip.AddrPort
	for _, route := range routes {
		at, _ := transport.Endpoint(route.Addr)
		if transport.KindOf(route.Addr) == transport.QUIC && at.IsValid() && route.Delay == delayFar && !r.Forbidden(at.Addr()) {
			targets = append(targets, at)
		}
	}
	if len(targets) == 0 {
		return
	}
	for hops := uint8(firstHops); hops <= lastHops; hops++ {
		r.sendOpeners(targets, hops)
		wake.Sleep(r.ctx, min(max(hopStep, rtt), 10*hopStep))
	}
}

// sendOpeners sends each target a packet that routers discard after so many hops.
func (r *Reach) sendOpeners(targets []netip.AddrPort, hops uint8) {
	sender := r.socket.NewSender()
	for _, at := range targets {
		sender.SendHops(udp.Opener(), at, hops)
	}
}

// udpFails reports whether every link is over TCP, and one has tried for QUIC in vain.
func (r *Reach) udpFails() bool {
	links := r.links.Links()
	r.upgrades.mu.Lock()
	defer r.upgrades.mu.Unlock()
	failed := false
	for _, l := range links {
		if l.Kind == transport.QUIC {
			return false
		}
		u := r.upgrades.byPeer[l.Peer]
		failed = failed || l.Kind != transport.Circuit && u != nil && u.failures > 0
	}
	return failed
}
