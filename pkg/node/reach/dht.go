package reach

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/discovery"
	"github.com/mudler/edgevpn/pkg/node/transport"
)

// A round in the public DHT opens dozens of connections, so a node with company
// makes few: enough to know which servers should hold its record, and to notice
// a second group that formed at the same time.
const (
	roundTimeout = time.Minute
	// A node that is alone waits firstRound, doubling up to lastRound.
	firstRound, lastRound = 500 * time.Millisecond, 12 * time.Minute
	// One with company waits calmRound times calmFactor after each round, up to quietRound.
	calmRound, calmFactor, quietRound = 2 * time.Second, 12, 4 * time.Hour
	// busyRounds is the wait under which connections stay open for the next round.
	busyRounds = 20 * time.Second
	// A change of address or the loss of the record's servers brings a round forward, but only so often.
	earlyEvery, earlyBurst = 30 * time.Minute, 8
	// Any one member's record lets a newcomer in, so in a network of more than
	// promptMembers each round is put off by up to turnEach for every further one.
	promptMembers, turnEach = 4, time.Minute
)

// search is the DHT loop's memory.
type search struct {
	*Reach
	addrs     []ma.Multiaddr // what the records in announced hold
	announced map[cid.Cid]time.Time
	found     map[peer.ID]bool // by the last round, under the lasting rendezvous
	waysIn    []ma.Multiaddr   // those of addrs that anyone can dial
	failing   time.Time        // since when no server has taken the lasting record; zero if one has
	serving   bool
	started   time.Time
}

func (r *Reach) searchDHT() {
	s := &search{Reach: r, announced: map[cid.Cid]time.Time{}, started: time.Now()}
	early := rate.NewLimiter(rate.Every(earlyEvery), earlyBurst)
	// A lone node must be there in each window in which 0.35 looks.
	longest := cmp.Or(r.config.SearchInterval, lastRound)
	if otp := r.token().OTP.DHT; otp.Key != "" {
		longest = min(longest, max(time.Duration(otp.Interval)*time.Second, time.Minute))
	}
	lonely, calm := firstRound, calmRound
	// Where the only way into the DHT is a member, its ledger says more, and sooner.
	if s.enter() && !s.knowsOutsider() {
		r.waitUntil(r.ctx, newsGrace, s.knowsOutsider)
	}
	for first := true; s.awaitTurn() && s.enter(); first = false {
		s.settle()
		inWindows := first || s.keepsWindows() || r.alone()
		s.round(inWindows)
		windows := inWindows && s.keepsWindows()
		alone, wait := r.alone(), calm
		if alone {
			wait, lonely, calm = lonely, min(2*lonely, longest), calmRound
		} else {
			lonely, calm = firstRound, min(calm*calmFactor, quietRound)
		}
		if windows {
			wait = min(wait, longest)
		}
		if !s.failing.IsZero() {
			wait = min(wait, max(time.Since(s.failing), calmRound), lastRound)
		}
		r.searching.Store(wait < busyRounds)
		wake.Sleep(r.ctx, firstRound)
		r.waitUntil(r.ctx, wait-firstRound, func() bool {
			s.chooseRole()
			return !alone && r.alone() || !windows && s.keepsWindows() || s.outdated() && (alone || early.Allow())
		})
	}
}

// outdated reports whether the servers lack the node's present addresses.
func (s *search) outdated() bool {
	return s.record.lost.Load() || !sameAddrs(s.addrs, s.kademlia.Addrs())
}

// settle stops listing our addresses once the node has run for settleTime.
// Servers that hear of it drop them, so the round that follows announces anew.
func (s *search) settle() {
	if time.Since(s.started) >= settleTime && !s.mustList() && !s.record.unlisted.Swap(true) {
		wake.Sleep(s.ctx, transport.IdentifyLag)
		clear(s.announced)
	}
}

// mustList reports whether others learn from identify where we are, as a
// server's neighbours and 0.35 peers do.
func (s *search) mustList() bool { return s.serving || s.links.HasExempt() }

func (s *search) knowsOutsider() bool {
	return s.addressBook.public || slices.ContainsFunc(s.host.Network().Peers(), s.links.Foreign)
}

// awaitTurn spreads the rounds of a large network, and reports whether the node still runs.
func (s *search) awaitTurn() bool {
	for s.ctx.Err() == nil && s.needsNoRounds() {
		s.searching.Store(false)
		s.waitUntil(s.ctx, forever, func() bool { s.chooseRole(); return !s.needsNoRounds() })
	}
	wait := turn(s.addressBook.countLive()+1, rand.Float64())
	urgent := func() bool { s.chooseRole(); return s.alone() || s.keepsWindows() || s.unfindable() }
	if wait > 0 && !urgent() {
		s.searching.Store(false)
		s.waitUntil(s.ctx, wait, urgent)
	}
	return s.ctx.Err() == nil
}

// unfindable reports whether the node has no record that is of use to a newcomer.
// It cannot count on the others' then, since they all lack one for the same
// reasons: they started together, the servers failed, or their relay went.
func (s *search) unfindable() bool {
	if _, stored := s.announced[discovery.LastingRendezvous(s.token())]; !stored || s.record.lost.Load() {
		return true
	}
	now := s.reachability.Load().waysIn()
	return s.outdated() && !slices.ContainsFunc(s.waysIn, func(addr ma.Multiaddr) bool { return ma.Contains(now, addr) })
}

// needsNoRounds reports whether a round could find nobody new: every way into the
// DHT is a member, which names itself to whoever looks for the network there.
func (r *Reach) needsNoRounds() bool {
	return r.config.SearchInterval == 0 && !r.links.HasExempt() && !r.alone() && r.addressBook.bootstrapsAreMembers()
}

// turn is how long one of so many members puts off a round, for a lot from 0 to 1.
func turn(members int, lot float64) time.Duration {
	return time.Duration(lot * float64(min(time.Duration(max(members-promptMembers, 0))*turnEach, quietRound)))
}

// enter waits for a connection to a DHT server, which the seeker makes.
func (s *search) enter() bool {
	s.searching.Store(true)
	s.changed.Raise()
	for s.ctx.Err() == nil {
		if s.waitUntil(s.ctx, forever, func() bool { s.chooseRole(); return s.kademlia.Enter() }) {
			break
		}
	}
	return s.ctx.Err() == nil
}

// keepsWindows reports whether to go on announcing in each window, which is
// the only place where 0.35 looks. In a network's own DHT that is cheap, so the
// first of the live members that are found there always does.
func (s *search) keepsWindows() bool {
	return s.config.SearchInterval > 0 || s.links.HasExempt() ||
		!s.config.NativeOnly && !s.addressBook.public && s.addressBook.countLiveWhere(func(p peer.ID) bool { return p < s.id && s.found[p] }) == 0
}

// chooseRole makes a reachable member a server of a network's own DHT. Exempt
// peers may have no other server, so they waive one of the two conditions.
func (s *search) chooseRole() {
	own, reachable := !s.addressBook.public, s.reachability.Load().reachable()
	if serve := own && reachable || (own || reachable) && s.links.HasExempt(); serve != s.serving && s.kademlia.Serve(serve) == nil {
		s.serving = serve
	}
	if s.mustList() {
		s.record.unlisted.Store(false)
	}
}

// round announces the node where it is not yet, and looks for others.
func (s *search) round(windowsToo bool) {
	ctx, cancel := context.WithTimeout(s.ctx, roundTimeout)
	defer cancel()
	s.rounds.Add(1)
	keys := []cid.Cid{discovery.LastingRendezvous(s.token())}
	if windowsToo && !s.config.NativeOnly {
		keys = append(keys, discovery.Windows(s.token(), time.Now())...)
	}
	var queries sync.WaitGroup
	found, announced := map[peer.ID]bool{}, make([]bool, len(keys))
	for i, key := range keys {
		queries.Go(func() {
			s.kademlia.Find(ctx, key, func(p peer.AddrInfo) {
				if s.heard(p); i == 0 {
					found[p.ID] = true
				}
			})
		})
	}
	s.readAddrs(ctx)
	maps.DeleteFunc(s.announced, func(key cid.Cid, at time.Time) bool {
		return !slices.Contains(keys, key) || time.Since(at) >= quietRound
	})
	for i, key := range keys {
		if _, done := s.announced[key]; !done {
			queries.Go(func() { announced[i] = s.announce(ctx, key, i == 0) })
		}
	}
	queries.Wait()
	s.found = found
	for i, key := range keys {
		if announced[i] {
			s.announced[key] = time.Now()
		}
	}
}

// readAddrs takes the addresses to announce, after a wait for the first relay, which the search may well meet.
func (s *search) readAddrs(ctx context.Context) {
	s.weighObservations()
	s.waitUntil(ctx, roundTimeout, func() bool {
		p := s.reachability.Load()
		return len(p.seen.endpoints) == 0 || !p.awaitsCircuit()
	})
	if s.outdated() {
		s.addrs = s.kademlia.Addrs()
		s.waysIn = ma.FilterAddrs(s.reachability.Load().waysIn(), func(addr ma.Multiaddr) bool { return ma.Contains(s.addrs, addr) })
		s.record.lost.Store(false)
		clear(s.announced)
	}
}

func (s *search) announce(ctx context.Context, key cid.Cid, lasting bool) bool {
	servers, err := s.kademlia.Announce(ctx, key, s.addrs)
	if err != nil {
		s.log.Debug("cannot announce in the DHT", zap.Error(err))
	}
	switch {
	case !lasting:
	case err == nil:
		s.failing = time.Time{}
		s.record.stored.Store(&stored{servers, s.addrs})
	case len(s.addrs) > 0: // or else the first address brings a round
		s.failing = cmp.Or(s.failing, time.Now())
	}
	return err == nil
}
