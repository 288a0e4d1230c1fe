package reach

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/ipfs/go-cid"
	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/pkg/discovery"
)

// A round in the public DHT opens dozens of connections, so a node with company
// makes few: enough to stay findable, and to notice a second group that formed
// at the same time.
const (
	roundTimeout = time.Minute
	// A node that is alone waits firstRound, doubling up to lastRound.
	firstRound, lastRound = 500 * time.Millisecond, 12 * time.Minute
	// One with company waits calmRound times calmFactor after each round, up to quietRound.
	calmRound, calmFactor, quietRound = 2 * time.Second, 12, 4 * time.Hour
	// busyRounds is the wait under which connections stay open for the next round.
	busyRounds = 20 * time.Second
	// Changes of address bring a round forward, but only so often.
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
	serving   bool
}

func (r *Reach) searchDHT() {
	s := &search{Reach: r, announced: map[cid.Cid]time.Time{}}
	early := rate.NewLimiter(rate.Every(earlyEvery), earlyBurst)
	// A lone node must be there in each window in which 0.35 looks.
	longest := cmp.Or(r.config.SearchInterval, lastRound)
	if otp := r.config.Network.OTP.DHT; otp.Key != "" {
		longest = min(longest, max(time.Duration(otp.Interval)*time.Second, time.Minute))
	}
	lonely, calm := firstRound, calmRound
	// Where the only way into the DHT is a member, its ledger says more, and sooner.
	if s.enter() && !s.knowsOutsider() {
		r.waitUntil(r.ctx, newsGrace, s.knowsOutsider)
	}
	for first := true; s.awaitTurn() && s.enter(); first = false {
		windows := s.keepsWindows()
		s.round(first || windows || r.alone())
		alone, wait := r.alone(), calm
		if alone {
			wait, lonely, calm = lonely, min(2*lonely, longest), calmRound
		} else {
			lonely, calm = firstRound, min(calm*calmFactor, quietRound)
		}
		if windows {
			wait = min(wait, longest)
		}
		r.searching.Store(wait < busyRounds)
		sleep(r.ctx, firstRound)
		r.waitUntil(r.ctx, wait-firstRound, func() bool {
			s.chooseRole()
			return !alone && r.alone() || !windows && s.keepsWindows() || !sameAddrs(s.addrs, r.publicAddrs()) && (alone || early.Allow())
		})
	}
}

func (s *search) knowsOutsider() bool {
	return s.book.public || slices.ContainsFunc(s.host.Network().Peers(), s.Foreign)
}

// awaitTurn spreads the rounds of a large network, and reports whether the node still runs.
func (s *search) awaitTurn() bool {
	for s.ctx.Err() == nil && s.needless() {
		s.searching.Store(false)
		s.waitUntil(s.ctx, forever, func() bool { s.chooseRole(); return !s.needless() })
	}
	wait := turn(s.book.countLive()+1, rand.Float64())
	urgent := func() bool { s.chooseRole(); return s.alone() || s.keepsWindows() }
	if wait > 0 && !urgent() {
		s.searching.Store(false)
		s.waitUntil(s.ctx, wait, urgent)
	}
	return s.ctx.Err() == nil
}

// needless reports whether a round could find nobody new: every way into the
// DHT is a member, which names itself to whoever looks for the network there.
func (s *search) needless() bool {
	return s.config.SearchInterval == 0 && !s.HasGuests() && !s.alone() && s.book.bootstrapsAreMembers()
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
// first of the live members always does.
func (s *search) keepsWindows() bool {
	return s.config.SearchInterval > 0 || s.HasGuests() || !s.book.public && s.book.leads()
}

// chooseRole makes a reachable member a server of a network's own DHT. Guests
// may have no other server, so they waive one of the two conditions.
func (s *search) chooseRole() {
	own, reachable := !s.book.public, s.place.Load().reachable()
	if serve := own && reachable || (own || reachable) && s.HasGuests(); serve != s.serving && s.kademlia.Serve(serve) == nil {
		s.serving = serve
	}
}

// round announces the node where it is not yet, and looks for others.
func (s *search) round(windowsToo bool) {
	ctx, cancel := context.WithTimeout(s.ctx, roundTimeout)
	defer cancel()
	s.rounds.Add(1)
	s.weighSightings()
	if now := s.publicAddrs(); !sameAddrs(s.addrs, now) {
		s.addrs = now
		clear(s.announced)
	}
	keys := []cid.Cid{discovery.LastingRendezvous(s.config.Network)}
	if windowsToo {
		keys = append(keys, discovery.Windows(s.config.Network, time.Now())...)
	}
	var queries sync.WaitGroup
	failures := make([]error, len(keys))
	for i, key := range keys {
		queries.Go(func() { s.kademlia.Find(ctx, key, s.heard) })
		if time.Since(s.announced[key]) >= quietRound {
			queries.Go(func() { failures[i] = s.kademlia.Announce(ctx, key) })
		}
	}
	queries.Wait()
	for key := range s.announced {
		if !slices.Contains(keys, key) {
			delete(s.announced, key)
		}
	}
	for i, key := range keys {
		if failures[i] != nil {
			s.log.Debug("cannot announce in the DHT", zap.Error(failures[i]))
		} else if time.Since(s.announced[key]) >= quietRound {
			s.announced[key] = time.Now()
		}
	}
}
