package reach

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/pkg/node/link"
)

// The seeker dials the peers that the ledger cannot vouch for: bootstrap peers,
// those that discovery found, and members that have gone missing. Links among
// live members are made by whoever needs them.
const (
	maxSeeking   = 8 // dials at once
	visitTimeout = 8 * time.Second
	// fewLinks is the number below which a newly found peer is dialled at once.
	// With more, another member has likely met it, and the ledger will say so.
	fewLinks = 3
	// newsGrace is the time that the ledger gets for that.
	newsGrace = 3 * time.Second
	// meetEvery paces dials to peers that discovery found, which on a LAN come
	// by the hundred: fewLinks of them while links are few, and otherwise one.
	meetEvery = time.Second

	firstRetry = 100 * time.Millisecond // doubling, up to one of:
	eagerRetry = 10 * time.Second       // for a bootstrap peer, or anyone while we are alone
	calmRetry  = 5 * time.Minute        // the same after eagerTries
	slowRetry  = time.Hour              // for the rest
	eagerTries = 60

	// strangerTries is when a peer that discovery found and nobody knows is
	// forgotten (sooner in company), and missedTries, about a week, when a missing member is.
	strangerTries = 8
	missedTries   = 180

	// A failed dial costs some 20 kB, so a network with many missing members
	// looks for them at a rate that does not depend on their number.
	missingEvery, missingBurst = 15 * time.Minute, 64
)

// situation is what the seeker's choices depend on, besides the address book.
type situation struct {
	now       time.Time
	connected map[peer.ID]bool // members with a link, and non-members with a connection
	links     int
	outside   bool // DHT servers or outside relays are needed
	jitter    float64
}

func (r *Reach) seek() {
	budget, jitter := rate.NewLimiter(rate.Every(missingEvery), missingBurst), rand.Float64()
	r.onChange(func() time.Duration {
		s := situation{now: time.Now(), connected: map[peer.ID]bool{}, outside: r.searching.Load() || r.wantOutside.Load(), jitter: jitter}
		for _, l := range r.links.Links() {
			if s.connected[l.Peer] = true; !l.Guest {
				s.links++
			}
		}
		for _, p := range r.host.Network().Peers() {
			s.connected[p] = s.connected[p] || r.links.Foreign(p)
		}
		due, wait := r.addressBook.due(s, budget)
		for _, p := range due {
			r.work.Go(func() { r.dial(p) })
		}
		return wait
	})
}

func (r *Reach) dial(p peer.ID) {
	var err error
	if p != r.id {
		err = r.links.Connect(r.ctx, p)
	} else if !slices.ContainsFunc(r.links.Duplicates(), func(t link.Duplicate) bool { return t.Witness == p }) {
		err = r.links.Dial(r.ctx, p, r.routes(p))
	}
	if errors.Is(err, link.ErrForeign) {
		err = r.awaitPunch(p)
	}
	if r.ctx.Err() != nil {
		return
	}
	if err != nil && !errors.Is(err, link.ErrForeign) {
		r.log.Debug("cannot reach a peer", zap.Stringer("peer", p), zap.Error(err))
	}
	r.addressBook.dialled(p, err, r.alone())
	r.changed.Raise()
}

// Visit connects to a peer that is no member, such as an exempt peer, by all that is
// known of it and by extra. If that fails it asks the DHT where the peer is.
func (r *Reach) Visit(ctx context.Context, p peer.ID, extra []ma.Multiaddr) error {
	if r.host.Network().Connectedness(p) == network.Connected {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()
	err := r.visit(ctx, p, union(extra, r.host.Peerstore().Addrs(p)))
	if err != nil && r.kademlia != nil {
		if found, _ := r.kademlia.Locate(ctx, p); len(found) > 0 {
			return r.visit(ctx, p, union(found))
		}
	}
	return err
}

func (r *Reach) visit(ctx context.Context, p peer.ID, addrs []ma.Multiaddr) error {
	ctx, cancel := context.WithTimeout(ctx, visitTimeout)
	defer cancel()
	c := r.addressBook.get(p)
	conn, err := r.host.Dial(ctx, p, r.reachability.Load().plan(p, c, slices.Concat(addrs, c.heard)))
	if err == nil {
		<-r.host.IDService().IdentifyWait(conn)
	}
	return err
}

// due marks the contacts to dial now, and says when the next will be due.
func (b *addressBook) due(s situation, budget *rate.Limiter) (due []peer.ID, wait time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	room, wait := maxSeeking, forever
	for p, c := range b.contacts {
		if s.connected[p] {
			c.touched, c.fresh = s.now, false
		}
		if c.dialling {
			room--
		} else if at, wanted := c.nextDial(s, len(b.contacts)); !wanted || s.connected[p] {
			continue
		} else if at.After(s.now) {
			wait = min(wait, at.Sub(s.now))
		} else {
			due = append(due, p)
		}
	}
	slices.SortFunc(due, func(x, y peer.ID) int { return b.contacts[x].compare(b.contacts[y]) })
	return slices.DeleteFunc(due, func(p peer.ID) bool {
		c := b.contacts[p]
		if room <= 0 && len(c.given) == 0 {
			return true // the end of a dial brings us back
		}
		if !c.member && len(c.given) == 0 && !b.mayMeetLocked(s) {
			wait = min(wait, b.metSince.Add(meetEvery).Sub(s.now))
			return true
		}
		if routine := s.links > 0 && c.member && !c.fresh && len(c.given) == 0; routine && !budget.AllowN(s.now, 1) {
			wait = min(wait, missingEvery)
			return true
		}
		if c.failures == 0 {
			c.firstTry = s.now
		}
		c.dialling, c.fresh, room = true, false, room-1
		return false
	}), wait
}

func (b *addressBook) mayMeetLocked(s situation) bool {
	if s.now.Sub(b.metSince) >= meetEvery {
		b.met, b.metSince = 0, s.now
	}
	b.met++
	return b.met == 1 || b.met <= fewLinks && s.links < fewLinks
}

// nextDial says whether and when to dial a contact that is not connected.
func (c *contact) nextDial(s situation, contacts int) (at time.Time, wanted bool) {
	bootstrap, limit := len(c.given) > 0, slowRetry
	switch {
	case c.foreign && !c.fresh && (!bootstrap || !s.outside):
		return at, false
	case c.fresh && (bootstrap || s.links < fewLinks):
		return s.now, true
	case c.Live && s.links > 0 && (!bootstrap || c.failures == 0):
		return at, false
	case c.fresh:
		return c.since.Add(time.Duration((1 + s.jitter) * float64(newsGrace))), true
	case errors.Is(c.err, link.ErrWrongToken), errors.Is(c.err, link.ErrRefused) && s.links > 0, errors.Is(c.err, link.ErrDuplicate):
		return c.failedAt.Add(min(backoff(c.failures+6), calmRetry)), true // it answered, and will say the same again
	case c.Live && s.links > 0: // a bootstrap peer that only we cannot reach
	case (bootstrap || s.links == 0) && c.failures > eagerTries:
		limit = calmRetry
	case bootstrap:
		limit = eagerRetry
	case s.links == 0:
		limit = min(eagerRetry*time.Duration(1+contacts/maxSeeking), calmRetry)
	}
	return c.failedAt.Add(min(backoff(c.failures), limit)), true
}

// backoff is the wait after so many failures, before any limit.
func backoff(failures int) time.Duration { return firstRetry << min(failures, 20) }

// compare puts first the contact that is likelier to answer.
func (c *contact) compare(other *contact) int {
	rank := func(c *contact) (rank int) {
		for _, merit := range []bool{len(c.given) > 0, c.fresh, c.Relay, len(c.heard) > 0} {
			if rank *= 2; !merit {
				rank++
			}
		}
		return rank
	}
	return cmp.Or(c.failures-other.failures, rank(c)-rank(other), cmp.Compare(other.order, c.order))
}

// dialled records how a dial ended.
func (b *addressBook) dialled(p peer.ID, err error, alone bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	c := b.contacts[p]
	if c == nil {
		return
	}
	// Even a success sets failedAt, which paces a peer that hangs up at once.
	c.dialling, c.failedAt, c.err = false, time.Now(), nil
	switch {
	case p == b.self:
		delete(b.contacts, p)
		return
	case errors.Is(err, link.ErrForeign):
		c.foreign, c.failures = true, 0
		return
	case err == nil:
		return
	}
	if c.failures, c.err = c.failures+1, err; !alone {
		c.missed++
	}
	hopeless := c.missed > missedTries && !c.Live || !c.member && c.failures+c.missed >= strangerTries
	if hopeless && len(c.given) == 0 {
		delete(b.contacts, p)
	}
}
