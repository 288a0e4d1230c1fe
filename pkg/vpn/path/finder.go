package path

import (
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// shortestTimeout is how long a probe is given on a fast path.
	shortestTimeout = 200 * time.Millisecond
	// lateReply is how long a reply still counts after its probe was sent.
	lateReply = 5 * time.Second
	// burst is how many probes a way gets to prove itself.
	burst = 5

	// The current way is probed this long after its last reply: while we send,
	// while the last packet is recent, and from then on to keep NATs open.
	sendingInterval   = time.Second
	recentInterval    = 3 * time.Second
	keepaliveInterval = 25 * time.Second
	recent            = 30 * time.Second
	// retryInterval paces the probes of a silent way that is wanted back.
	retryInterval = 2 * time.Second
	// forgetAfter is how long a way that has answered remains a fallback.
	forgetAfter = 10 * time.Minute

	// An unanswered probe counts against the current way, but less if it is
	// lossy or the peer's packets keep arriving by it, as they do on a congested link.
	missStrikes, congestedStrikes = 4, 1
	doubtStrikes                  = 1 * missStrikes // try all the others, and take one as good
	failStrikes                   = 2 * missStrikes // take any that answers
	downStrikes                   = 6 * missStrikes // there is no path

	maxCandidates = 48

	// quickestMemory is the time, in seconds, over which quickest follows a round trip that has grown.
	quickestMemory = 32
)

// Wire sends what a Finder asks for.
type Wire interface {
	// Probe sends several probes as one train.
	Probe(Way, ...protocol.Probe)
	// Opener sends a datagram that routers discard after so many hops.
	Opener(to netip.AddrPort, hops uint8)
	// Trace sends what has Forget called if the way leads through the tunnel itself,
	// before a later probe is answered. It reports false if that is not possible.
	Trace(Way) bool
	Signal(Way, protocol.Signal)
	// OwnSignal returns our own endpoints and relays.
	OwnSignal() protocol.Signal
}

// Traffic is what the data path has seen since the last Tick.
type Traffic struct {
	Sent, Received bool
	// OnlyPings means that what was sent was the node's own pings, such as those that watch an exit.
	OnlyPings bool
	// ReceivedByCurrent means that some of it came by the current way.
	ReceivedByCurrent bool
	// SentLarge means that some of it was larger than every path carries.
	SentLarge bool
	// SentBulk means that some of it could have gone in jumbo datagrams.
	SentBulk bool
	// Heavy means that enough went either way to build a queue of its own.
	Heavy bool
}

// candidate is a way that may work.
type candidate struct {
	way     Way
	tries   int       // probes left in this burst
	due     time.Time // of the next probe
	asked   time.Time // when the last probe left, until there is a reply
	replied time.Time
	latest  time.Duration
	// quickest follows the shortest round trip. Ways are compared by it, so
	// that the queue behind our own traffic does not drive us off a good one.
	quickest time.Duration
	size     sizer
	trains   trainCheck
	standing
}

func (c *candidate) timeout() time.Duration {
	return min(max(shortestTimeout, 2*c.latest), retryInterval)
}

type sentProbe struct {
	to   *candidate
	at   time.Time
	size int
	// number is its place in the way's lossMeter, or 0.
	number uint32
	// inTrain says that it did not travel alone.
	inTrain bool
	// traced says that it followed a Trace.
	traced bool
}

// Finder keeps the best working way to one peer. A way is taken only once it
// has answered a probe, and the others stay as fallbacks.
type Finder struct {
	wire       Wire
	largest    int // the datagram that the interface's MTU makes
	random     *rand.Rand
	candidates []*candidate
	probes     map[uint64]sentProbe
	relays     []peer.ID
	search     search
	// streamRelay is the relay whose circuit the stream crosses, while we would rather send it envelopes.
	streamRelay peer.ID

	current  *candidate // nil until Connected
	strikes  int
	heard    bool      // by the current way, since its last probe
	lastUsed time.Time // a packet went either way
	now      time.Time

	lastSent, lastPacket, steadyUntil, heavyUntil time.Time
}

// NewFinder returns a Finder with no way yet. Probe IDs are challenges, so
// random must be unpredictable.
func NewFinder(wire Wire, largest int, random *rand.Rand) *Finder {
	return &Finder{wire: wire, largest: largest, random: random, probes: map[uint64]sentProbe{}, search: newSearch()}
}

// Current returns the way to send by, even if it is Down, and the largest
// datagram that it is known to carry.
func (f *Finder) Current() (way Way, limit int) {
	switch {
	case f.current == nil:
		return Way{}, 0
	case f.current.way == OverStream():
		return f.current.way, protocol.MaxDatagram
	}
	return f.current.way, f.current.size.limit
}

// Narrow reports whether the current way has proved too small for the MTU.
func (f *Finder) Narrow() bool { return f.current != nil && f.current.size.narrow() }

// LosesTrains reports whether datagrams must go by the current way one by one.
func (f *Finder) LosesTrains() bool { return f.current != nil && f.current.trains.broken() }

// Latency returns the current way's last round-trip time.
func (f *Finder) Latency() time.Duration {
	if f.current == nil {
		return 0
	}
	return f.current.latest
}

// Distance returns the current way's round-trip time when nothing is queued.
func (f *Finder) Distance() time.Duration { return f.current.quickest }

// Failing reports whether probes are going unanswered on every way.
func (f *Finder) Failing() bool { return f.current == nil || f.strikes >= failStrikes }

// Down reports whether that has gone on for long enough to say there is no path.
func (f *Finder) Down() bool { return f.current == nil || f.strikes >= downStrikes }

// Connected tells of a new stream, which works since a handshake just did.
func (f *Finder) Connected(now time.Time) {
	f.now = now
	if f.Failing() {
		f.take(f.candidate(OverStream()))
	}
	f.Check(now)
}

// Check probes the current way now, unless a probe is on its way.
func (f *Finder) Check(now time.Time) {
	if c := f.current; c != nil && (c.asked.IsZero() || f.Down()) {
		c.due = now
	}
}

// Try probes a way, such as one that the peer's datagrams have come by.
func (f *Finder) Try(way Way, now time.Time) {
	if c := f.candidate(way); c != f.current {
		c.tries, c.due = burst, earlier(c.due, now)
	}
}

// Sighted tells that a datagram came by this way. Anyone may have resent it
// from there, so the way must still answer a probe.
func (f *Finder) Sighted(way Way, now time.Time) {
	c := f.candidate(way)
	if f.current == nil || c == f.current || c.tries > 0 {
		return
	}
	if way.rank() < f.current.way.rank() && !c.shunned() || now.Sub(c.replied) > keepaliveInterval+lateReply {
		f.Try(way, now)
		f.Check(now)
	}
}

// SetRelays names the members through which to keep a way ready.
func (f *Finder) SetRelays(relays []peer.ID, now time.Time) {
	for _, id := range relays {
		if !slices.Contains(f.relays, id) {
			f.Try(Through(id), now)
		}
	}
	for _, id := range f.relays {
		if !slices.Contains(relays, id) {
			f.candidate(Through(id)).tries = 0
		}
	}
	f.relays = relays
}

// SetStreamRelay names the relay whose circuit the stream crosses, or none. Envelopes through
// that relay are preferred to the stream, and the stream to those through any other.
func (f *Finder) SetStreamRelay(relay peer.ID, now time.Time) {
	if relay != f.streamRelay {
		f.streamRelay = relay
		if way := StreamThrough(relay); f.current != nil && f.rank(way) < f.rank(f.current.way) {
			f.Try(way, now)
		}
	}
}

// rank is the way's own, unless it is a needless detour.
func (f *Finder) rank(way Way) int {
	if way.Kind == Stream && way.Via != "" && way.Via != f.streamRelay {
		return OverStream().rank() + 1
	}
	return way.rank()
}

// Forget drops the ways to an address. If the current one is among them, the stream stands in until another answers.
func (f *Finder) Forget(addr netip.Addr, now time.Time) {
	leadsThere := func(c *candidate) bool { return c.way.Endpoint.Addr() == addr }
	f.now, f.candidates = now, slices.DeleteFunc(f.candidates, leadsThere)
	if f.current != nil && leadsThere(f.current) {
		f.take(f.candidate(OverStream()))
		f.search.hasten(now)
		f.retryOthers()
		f.Check(now)
	}
}

// candidate finds or adds the way's candidate.
func (f *Finder) candidate(way Way) *candidate {
	if i := slices.IndexFunc(f.candidates, func(c *candidate) bool { return c.way == way }); i >= 0 {
		return f.candidates[i]
	}
	if len(f.candidates) == maxCandidates {
		// Ways that have answered outlast any number that have not.
		stalest := -1
		for i, c := range f.candidates {
			if c != f.current && c.way != OverStream() && (stalest < 0 || c.replied.Before(f.candidates[stalest].replied)) {
				stalest = i
			}
		}
		f.candidates = slices.Delete(f.candidates, stalest, stalest+1)
	}
	c := &candidate{way: way, size: newSizer(f.largest)}
	f.candidates = append(f.candidates, c)
	return c
}

// Replied takes a reply. It returns the way that was probed, if any was.
func (f *Finder) Replied(id uint64, now time.Time) (way Way, ok bool) {
	probe, ok := f.probes[id]
	if !ok || !slices.Contains(f.candidates, probe.to) {
		return Way{}, false
	}
	delete(f.probes, id)
	f.now = now
	c := probe.to
	c.latest = max(now.Sub(probe.at), time.Microsecond)
	if c.replied.IsZero() || c.latest < c.quickest {
		c.quickest = c.latest
	}
	// A long transfer never lets its queue run empty, and would take that along to any other way.
	if c.way.Kind == Stream || !now.Before(f.heavyUntil) {
		c.quickest += time.Duration(float64(c.latest-c.quickest) * min(now.Sub(c.replied).Seconds(), 1) / quickestMemory)
	}
	c.replied, c.asked, c.tries = now, time.Time{}, 0
	c.size.passed(probe.size)
	if probe.inTrain {
		c.trains.passed(now)
	}
	if probe.number != 0 {
		f.record(c, probe.number)
	}
	switch better, cause := f.prefer(c); {
	case c == f.current:
		if f.Down() {
			c.size.restart()
			f.search.hasten(now)
		}
		f.strikes = 0
	case !better:
	case c.way.Kind == Direct && !probe.traced && f.wire.Trace(c.way):
		id := f.random.Uint64()
		f.probes[id] = sentProbe{to: c, at: now, traced: true}
		f.wire.Probe(c.way, protocol.Probe{ID: id})
		c.tries, c.due = burst, now.Add(c.timeout())
		return c.way, true
	default:
		if cause != 0 {
			f.shun(cause)
		}
		f.take(c)
	}
	if c.due = now.Add(keepaliveInterval); c.shunned() && f.wantsBack(c) {
		c.due = now.Add(retryInterval)
	}
	return c.way, true
}

func (f *Finder) take(c *candidate) {
	if f.current != nil {
		f.current.tries = 0
		f.current.due = f.now.Add(retryInterval)
	}
	// What was tried in the meantime may have gone by a way that was dead.
	if f.strikes > 0 || c.way.Kind == Relay {
		f.search.hasten(f.now)
	}
	f.current, f.strikes = c, 0
	c.leftFor, c.taken, c.wins = 0, f.now, 0
	c.size.restart()
}

// Tick sends what is due, and returns when it next has something to do. If
// the session is not wanted at this end, it only finishes what it has begun.
func (f *Finder) Tick(now time.Time, traffic Traffic, wanted bool) (next time.Time) {
	f.now, next = now, now.Add(keepaliveInterval)
	if f.current == nil {
		return next
	}
	maps.DeleteFunc(f.probes, func(_ uint64, p sentProbe) bool { return now.Sub(p.at) > lateReply })
	if traffic.Sent || traffic.Received {
		f.lastUsed = now
	}
	f.heard = f.heard || traffic.ReceivedByCurrent
	next = earlier(next, f.watchCurrent(traffic, wanted))
	for _, c := range f.candidates {
		if c != f.current && (c.tries > 0 || wanted && f.standsBy(c)) {
			next = earlier(next, f.watchOther(c))
		}
	}
	next = earlier(next, f.sample(traffic))
	if f.current.way != OverStream() && f.strikes < doubtStrikes {
		next = earlier(next, f.measureCurrent(traffic.SentLarge))
		next = earlier(next, f.measureJumbo(traffic.SentBulk))
	}
	if wanted && (f.current.way.Kind != Direct || f.Failing()) {
		next = earlier(next, f.searchIfDue())
	}
	return next
}

func (f *Finder) watchCurrent(traffic Traffic, wanted bool) (next time.Time) {
	c := f.current
	if c.asked.IsZero() {
		switch {
		case traffic.Sent && !traffic.ReceivedByCurrent:
			c.due = earlier(c.due, c.replied.Add(shortestTimeout))
		case traffic.Sent:
			c.due = earlier(c.due, c.replied.Add(sendingInterval))
		case f.now.Sub(f.lastUsed) < recent:
			c.due = earlier(c.due, c.replied.Add(recentInterval))
		case !wanted && c.due.Sub(c.replied) == keepaliveInterval:
			return time.Time{}
		}
	}
	if f.now.Before(c.due) {
		return c.due
	}
	if !c.asked.IsZero() {
		if f.strikes == 0 && c.way.Kind == Direct {
			f.wire.Trace(c.way) // a new route may have led it into the tunnel
		}
		f.strike()
	}
	f.probe(c, 0)
	c.asked, c.due, f.heard = f.now, f.now.Add(c.timeout()), false
	if f.Down() {
		c.due = f.now.Add(sendingInterval)
	}
	return c.due
}

func (f *Finder) measureCurrent(sendingLarge bool) (next time.Time) {
	c := f.current
	for _, size := range c.size.due(f.now, c.timeout(), sendingLarge) {
		f.probe(c, size)
	}
	if c.trains.due(f.now, c.timeout(), sendingLarge) {
		f.probe(c, c.size.limit, c.size.limit)
	}
	if c.trains.undecided() {
		next = c.trains.next
	}
	return earlier(next, c.size.deadline)
}

func (f *Finder) strike() {
	if f.heard || f.current.loss.lossy {
		f.strikes += congestedStrikes
	} else {
		f.strikes += missStrikes
	}
	if f.strikes >= doubtStrikes {
		f.retryOthers()
	}
}

func (f *Finder) retryOthers() {
	for _, c := range f.candidates {
		if c != f.current && f.isFallback(c) {
			c.tries, c.due = max(c.tries, 1), f.now
		}
	}
}

func (f *Finder) isFallback(c *candidate) bool {
	return c.way == OverStream() || slices.Contains(f.relays, c.way.Via) || f.now.Sub(c.replied) < forgetAfter
}

// wantsBack reports whether c would be better than the current way for traffic that is flowing.
func (f *Finder) wantsBack(c *candidate) bool {
	return f.rank(c.way) < f.rank(f.current.way) && f.now.Sub(f.lastUsed) < recent
}

// standsBy reports whether c is probed for as long as the session is wanted:
// a chosen relay, a better stream, a better way that has answered of late, or one that needs no hole
// punched and is public or has worked.
func (f *Finder) standsBy(c *candidate) bool {
	if c.way.Kind == Relay {
		return slices.Contains(f.relays, c.way.Via)
	}
	if c.way.Kind == Stream {
		return f.rank(c.way) < f.rank(f.current.way)
	}
	plausible := !c.way.IsLAN() || !c.replied.IsZero()
	open := plausible && slices.Contains(f.search.theirs.Local, c.way.Endpoint) || f.now.Sub(c.replied) < longestPause
	return open && c.way.rank() < f.current.way.rank()
}

func (f *Finder) watchOther(c *candidate) (next time.Time) {
	if f.now.Before(c.due) {
		return c.due
	}
	f.probe(c, 0)
	c.tries = max(c.tries-1, 0)
	switch {
	case c.tries > 0:
		c.due = f.now.Add(c.timeout())
	case f.wantsBack(c):
		c.due = f.now.Add(retryInterval)
	default:
		c.due = f.now.Add(keepaliveInterval)
	}
	return c.due
}

func (f *Finder) probe(c *candidate, sizes ...int) {
	probes := make([]protocol.Probe, len(sizes))
	for i, size := range sizes {
		probes[i] = protocol.Probe{ID: f.random.Uint64(), Size: size}
		sent := sentProbe{to: c, at: f.now, size: size, inTrain: len(sizes) > 1}
		if size == 0 {
			sent.number, c.sampled = c.loss.next(), f.now
		}
		f.probes[probes[i].ID] = sent
	}
	f.wire.Probe(c.way, probes...)
}

// earlier returns the earlier time, where zero stands for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
