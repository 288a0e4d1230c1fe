package vpn

import (
	"context"
	crand "crypto/rand"
	"math/rand/v2"
	"net/netip"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/path"
	"github.com/mudler/edgevpn/pkg/vpn/session"
)

const (
	// The data path's marks are collected this often, until there have been
	// none for attentionSpan.
	collectInterval = 200 * time.Millisecond
	attentionSpan   = 3 * time.Second
	// Traffic is heavy if so many bytes pass between two collections, which is 8 Mbit/s.
	heavyBytes = 200_000

	// An end wants a session for wantedFor after its last packet, and dials
	// for it for neededFor. The session ends when neither end wants it, which
	// shows as quietFor of silence, or when it is down and not needed.
	wantedFor = 2 * time.Minute
	neededFor = 10 * time.Second
	quietFor  = time.Minute
)

// controller runs one peer's session: it makes and changes keys, has the path
// found, and publishes the outcome as the peer's outlet. All its state belongs
// to its goroutine.
type controller struct {
	v      *VPN
	remote *remote
	ctx    context.Context // ends with the session
	now    time.Time

	ring     *session.Ring
	key      *session.Key // the ring's current one, as of the last step
	offers   *rate.Limiter
	traces   *rate.Limiter // that the peer's probes cause
	dialling dialling
	dialled  chan dialResult
	stream   *stream // nil if it has ended
	greeted  *stream // the last that the finder was told of

	finder   *path.Finder
	relays   relayChoice
	punching punching
	observed observation
	outside  netip.AddrPort // the last beyond our LAN, in IPv4, from which the peer answered
	pings    []pingRequest
	volume   uint64 // the bytes sent and received, as of the last collection

	began, connected time.Time // the controller, and the first key
	collectAt        time.Time
	lastMarks        time.Time
	lastOwnPacket    time.Time // to or from this host
	lastPing         time.Time // of the user's, which the peer's host does not see
	lastUse          time.Time // that, or an envelope
	lastHeard        time.Time
	lastNoted        time.Time // to the ledger, as a sign of life
}

func (v *VPN) newController(r *remote) *controller {
	c := &controller{
		v: v, remote: r, began: time.Now(), volume: r.rx.Load() + r.tx.Load(),
		offers: rate.NewLimiter(offersPerSecond, offersBurst), dialled: make(chan dialResult),
		traces: rate.NewLimiter(tracesPerSecond, tracesBurst),
	}
	parties := session.Parties{Network: v.network, Local: v.node.ID(), Remote: r.id, Flags: session.HostFlags()}
	c.ring = session.NewRing(parties, v.config.RekeyInterval, v.keys.remove)
	c.resetFinder()
	return c
}

func (c *controller) resetFinder() {
	var seed [32]byte
	crand.Read(seed[:])
	c.finder = path.NewFinder(c, c.v.config.InterfaceMTU+protocol.Overhead, rand.New(rand.NewChaCha8(seed)))
	c.relays, c.connected = relayChoice{}, time.Time{}
}

func (c *controller) run(events <-chan event) {
	var cancel context.CancelFunc
	c.ctx, cancel = context.WithCancel(c.v.ctx)
	defer cancel()
	defer c.v.links.Keep(c.remote.id)()
	timer := time.NewTimer(neededFor)
	defer timer.Stop()
	for {
		select {
		case e := <-events:
			c.now = time.Now()
			e(c)
		case result := <-c.dialled:
			c.now = time.Now()
			c.finishDial(result)
		case result := <-c.punching.ended:
			c.now = time.Now()
			c.finishSearch(result)
		case <-timer.C:
			c.now = time.Now()
		case <-c.ctx.Done():
			c.hangUp()
			return
		}
		next := c.step()
		if c.over() {
			c.hangUp()
			if c.resign(events) {
				return
			}
			c.began, next = c.now, c.now
		}
		timer.Reset(time.Until(next))
	}
}

// step does whatever is due, and returns when to do so again.
func (c *controller) step() (next time.Time) {
	if c.remote.evicted.Swap(false) {
		c.hangUp()
	}
	traffic := c.collect()
	wanted := c.now.Sub(c.lastUse) < wantedFor
	c.ring.Expire(c.now)
	c.noticeKeys()
	next = c.now.Add(neededFor)
	soonest := func(t time.Time) {
		if !t.IsZero() && t.Before(next) {
			next = t
		}
	}
	if c.key != nil {
		c.chooseRelays()
		c.chooseStreamRelay()
		soonest(c.finder.Tick(c.now, traffic, wanted))
		if wanted {
			c.rekeyIfDue()
		}
	}
	if !c.needsHandshake() {
		c.dialling.pause = 0
	} else if c.now.Sub(c.lastUse) < neededFor {
		soonest(c.dialIfDue())
	}
	if c.lastHeard.Sub(c.lastNoted) >= time.Second {
		c.lastNoted = c.lastHeard
		c.v.ledger.NoteAlive(c.remote.id)
	}
	c.publish()
	if c.key != nil {
		soonest(c.searchIfDue())
	}
	if c.staysAttentive() {
		soonest(c.collectAt)
	}
	return next
}

// collect takes the data path's marks, if it is time to.
func (c *controller) collect() path.Traffic {
	if c.now.Before(c.collectAt) {
		return path.Traffic{}
	}
	m := marks(c.remote.marks.Swap(0))
	sentPackets := m&(markSent|markCarried) != 0
	if c.awaitsPing() {
		m, c.lastPing = m|markSent, c.now
	}
	if m != 0 {
		c.lastMarks = c.now
	}
	if c.now.Sub(c.lastMarks) < attentionSpan {
		c.collectAt = c.now.Add(collectInterval)
	}
	if m&(markSent|markReceived) != 0 {
		c.lastOwnPacket = c.now
	}
	if m&(markSent|markReceived|markCarried) != 0 {
		c.lastUse = c.now
	}
	if m&markHeard != 0 {
		c.lastHeard = c.now
	}
	before := c.volume
	c.volume = c.remote.rx.Load() + c.remote.tx.Load()
	return path.Traffic{
		Sent: m&(markSent|markCarried) != 0, OnlyPings: !sentPackets, Received: m&markReceived != 0, Heavy: c.volume-before >= heavyBytes,
		ReceivedByCurrent: m&markByCurrent != 0, SentLarge: m&markLarge != 0, SentBulk: m&markBulk != 0,
	}
}

// staysAttentive decides whether to go on collecting by the clock. If not, the
// data path wakes the controller with the next mark.
func (c *controller) staysAttentive() bool {
	r := c.remote
	if c.now.Sub(c.lastMarks) >= attentionSpan {
		r.attentive.Store(false)
		if r.marks.Load() == 0 {
			return false
		}
	}
	r.attentive.Store(true)
	return true
}

// noticeKeys follows a change of the key to send with, or of the stream.
func (c *controller) noticeKeys() {
	key := c.ring.Current()
	if key != c.key {
		c.key = key
		c.finder.Check(c.now) // the probe shows the peer that we hold the key
	}
	if s := c.stream; key != nil && s != nil && s != c.greeted && !s.key.Supersedes(key) {
		c.greeted = s
		if c.connected.IsZero() {
			c.connected = c.now
		}
		c.finder.Connected(c.now)
		if endpoint, ok := quicEndpoint(s.conn.Conn()); ok && c.v.usable(endpoint) {
			c.finder.Try(path.To(endpoint), c.now)
		}
	}
}

// outletBy returns the outlet for a way, or nil if there is none.
func (c *controller) outletBy(way path.Way) *outlet {
	out := &outlet{key: c.ring.Current(), way: way}
	switch {
	case way.Via != "":
		out.relay = c.v.remotes.find(way.Via)
	case way.Kind == path.Stream:
		out.stream = c.stream
	default:
	}
	if out.key == nil || way.Kind != path.Direct && out.relay == nil && out.stream == nil {
		return nil
	}
	return out
}

// publish gives the data path the present outlet, and sends what waited for one.
func (c *controller) publish() {
	r := c.remote
	way, limit := c.finder.Current()
	out, old := c.outletBy(way), r.outlet.Load()
	if out != nil {
		out.room, out.narrow, out.singly = limit-protocol.Overhead, c.finder.Narrow(), c.finder.LosesTrains()
		if out.stream != nil {
			out.stream.queue.setRoundTrip(c.finder.Distance())
		}
		out.jumbo = max(c.finder.Jumbo()-protocol.Overhead, 0)
		if old == nil || old.way != way {
			c.pathChanged(way)
		}
	}
	if out == nil || old == nil || *out != *old {
		r.outlet.Store(out)
	}
	c.updateReport()
	if out != nil {
		c.release(out)
	}
}

func (c *controller) pathChanged(way path.Way) {
	c.v.counters.add(pathChanges, 1)
	c.v.log.Debug("tunnel path", zap.Stringer("peer", c.remote.id), zap.Stringer("path", way.Kind),
		zap.Stringer("endpoint", way.Endpoint), zap.Stringer("via", way.Via))
	if way.Kind == path.Direct {
		c.v.reach.Upgrade(c.remote.id) // QUIC can use the same hole
	}
}

func (c *controller) release(out *outlet) {
	r := c.remote
	r.mu.Lock()
	waiting := len(r.held) > 0
	r.mu.Unlock()
	if !waiting {
		return
	}
	c.withOutbound(out, func(o *outbound) {
		for _, held := range r.takeHeld() {
			if c.now.Sub(held.since) > holdTime {
				c.v.counters.add(dropNoSession, 1)
			} else {
				o.send(&held.Packet)
			}
		}
		o.Flush()
	})
}

func (c *controller) over() bool {
	idle, silent := c.now.Sub(c.lastUse), min(c.now.Sub(c.lastHeard), c.now.Sub(c.began))
	down := c.key == nil || c.finder.Down()
	return down && min(idle, silent) >= neededFor || idle >= wantedFor && silent >= quietFor
}

// hangUp tells the peer that the session is over, and forgets it.
func (c *controller) hangUp() {
	way, _ := c.finder.Current()
	c.send(way, protocol.TypeClose, []byte{})
	c.forget()
	c.v.counters.add(dropNoSession, len(c.remote.takeHeld()))
}

// forget drops the keys, the stream and all that is known of paths.
func (c *controller) forget() {
	if c.stream != nil {
		c.stream.retire()
	}
	c.endPunching()
	c.ring.Clear()
	c.key, c.stream = nil, nil
	c.dialling.next, c.dialling.pause = time.Time{}, 0
	c.resetFinder()
	c.publish()
}

// resign ends the controller unless more work has come.
func (c *controller) resign(events <-chan event) bool {
	r := c.remote
	r.mu.Lock()
	defer r.mu.Unlock()
	r.attentive.Store(false)
	if len(events) > 0 || r.marks.Load() != 0 {
		return false
	}
	r.events = nil
	r.pathless.Store(false)
	c.v.sessions.Add(-1)
	return true
}
