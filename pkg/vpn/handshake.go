package vpn

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/path"
	"github.com/mudler/edgevpn/pkg/vpn/session"
)

const (
	// exchangeTimeout bounds the two offers, once there is a stream.
	exchangeTimeout = 5 * time.Second
	// Attempts overlap, since one may hang on a connection that has died
	// unnoticed. The pause between them doubles.
	maxAttempts                  = 4
	firstPause, longestPause     = 250 * time.Millisecond, 4 * time.Second
	rekeyRetry                   = time.Second
	offersPerSecond, offersBurst = 10, 20
)

// dialling is the state of the handshakes that this end opens.
type dialling struct {
	attempts   int // under way
	last, next time.Time
	pause      time.Duration
	// rekey is the offer that was last sent in a datagram, at rekeyAt.
	rekey   *session.Handshake
	rekeyAt time.Time
}

// needsHandshake reports whether only a new stream can help: there are no
// keys, the peer may have lost them, the last resort is needed and gone, or
// it lies on a link that has been bettered, which one end sees to.
func (c *controller) needsHandshake() bool {
	way, _ := c.finder.Current()
	switch {
	case c.ring.Current() == nil || c.finder.Failing():
		return true
	case c.stream == nil:
		return way.Kind == path.Stream
	}
	return c.v.node.ID() < c.remote.id && c.v.links.Superseded(c.stream.conn.Conn())
}

// dialIfDue opens a handshake, and returns when it would open the next.
func (c *controller) dialIfDue() (next time.Time) {
	d := &c.dialling
	if d.attempts == maxAttempts {
		return time.Time{}
	}
	if c.now.Before(d.next) {
		return d.next
	}
	if c.ring.Current() != nil && c.finder.Failing() || d.attempts > 0 {
		c.v.links.Probe(c.remote.id)
	}
	d.pause = min(max(2*d.pause, firstPause), longestPause)
	d.last, d.next = c.now, c.now.Add(d.pause)
	if d.attempts > 0 || c.ring.Current() == nil {
		d.next = d.next.Add(firstPause)
	}
	h, err := c.ring.Open(rand.Uint32())
	if err != nil {
		c.handshakeFailed(err)
		return d.next
	}
	d.attempts++
	c.v.spawn(func() {
		conn, answer, err := c.v.exchange(c.ctx, c.remote, h)
		select {
		case c.dialled <- dialResult{h, conn, answer, err}:
		case <-c.ctx.Done():
			if conn != nil {
				_ = conn.Reset()
			}
		}
	})
	return d.next
}

type dialResult struct {
	handshake *session.Handshake
	conn      network.Stream
	answer    protocol.KeyOffer
	err       error
}

func (v *VPN) exchange(ctx context.Context, r *remote, h *session.Handshake) (network.Stream, protocol.KeyOffer, error) {
	dialCtx, cancel := context.WithTimeout(ctx, v.config.Timeout)
	defer cancel()
	conn, err := v.node.OpenStream(dialCtx, r.id, protocol.TunnelProtocol)
	if err != nil {
		return nil, protocol.KeyOffer{}, err
	}
	if v.links.LacksHybrid(conn.Conn()) {
		h.DropKEM()
	}
	answer, err := swapOffers(ctx, conn, h.Offer.Append(nil))
	if err != nil {
		return nil, protocol.KeyOffer{}, err
	}
	return conn, answer, nil
}

// swapOffers writes ours, if any, and reads theirs. It resets the stream if it fails.
func swapOffers(ctx context.Context, conn network.Stream, ours []byte) (theirs protocol.KeyOffer, err error) {
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.Reset() })()
	if ours != nil {
		_, err = conn.Write(ours)
	}
	if err == nil {
		theirs, err = protocol.ReadKeyOffer(conn)
	}
	if err != nil {
		_ = conn.Reset()
	}
	return theirs, err
}

func (c *controller) finishDial(result dialResult) {
	c.dialling.attempts--
	if result.err != nil {
		c.handshakeFailed(result.err)
		return
	}
	c.adopt(result.conn, result.handshake, result.answer, nil)
}

// accept takes a stream that a member has opened.
func (v *VPN) accept(conn network.Stream) {
	offer, err := swapOffers(v.ctx, conn, nil)
	if err != nil {
		v.counters.add(handshakeFailures, 1)
		return
	}
	id := conn.Conn().RemotePeer()
	if r := v.remotes.find(id); (r == nil || !r.inSession()) && !v.roomForSession(v.config.maxSessions) {
		_ = conn.Reset()
		return
	}
	taken := make(chan struct{})
	posted := v.post(v.remotes.get(v.network, id), func(c *controller) {
		defer close(taken)
		if h := c.answer(offer); h != nil {
			c.adopt(conn, h, offer, h.Offer.Append(nil))
		} else {
			_ = conn.Reset()
		}
	})
	if posted {
		select {
		case <-taken:
			return
		case <-v.ctx.Done():
		}
	}
	_ = conn.Reset()
}

// answer returns our side of a handshake that the peer opened, or nil.
func (c *controller) answer(offer protocol.KeyOffer) *session.Handshake {
	if !c.offers.AllowN(c.now, 1) {
		c.v.counters.add(dropHandshakeRate, 1)
		return nil
	}
	h, err := c.ring.Answer(rand.Uint32(), offer)
	if err != nil {
		c.handshakeFailed(err)
	}
	return h
}

// install finishes a handshake and starts receiving with its key, or returns nil.
func (c *controller) install(h *session.Handshake, theirs protocol.KeyOffer) *session.Key {
	key, err := h.Finish(theirs)
	if err == nil && !c.v.keys.add(key, c.remote) {
		err = errors.New("the key's index is taken")
	}
	if err != nil {
		c.handshakeFailed(err)
		return nil
	}
	c.ring.Add(key, c.now)
	return key
}

// adopt finishes a handshake on a stream, and keeps the better of two streams.
func (c *controller) adopt(conn network.Stream, h *session.Handshake, theirs protocol.KeyOffer, greeting []byte) {
	key := c.install(h, theirs)
	if key == nil {
		_ = conn.Reset()
		return
	}
	c.v.counters.add(handshakes, 1)
	c.lastHeard = c.now
	// The answering end has a key to send with only once the opener has used it.
	c.dialling.next = c.now.Add(2 * firstPause)
	winner, loser := c.v.runStream(c.remote, conn, key, greeting), c.stream
	if loser != nil && loser.key.Supersedes(key) {
		winner, loser = loser, winner
	}
	if loser != nil {
		loser.retire()
	}
	c.stream = winner
}

func (c *controller) handshakeFailed(err error) {
	c.v.counters.add(handshakeFailures, 1)
	c.v.log.Debug("tunnel handshake failed", zap.Stringer("peer", c.remote.id), zap.Error(err))
}

func (c *controller) streamEnded(s *stream) {
	if c.stream == s {
		c.stream = nil
		c.finder.Check(c.now)
	}
}

// connected hears of each new libp2p connection. The peer may have restarted,
// or be within reach again.
func (v *VPN) connected(_ network.Network, conn network.Conn) {
	r := v.remotes.find(conn.RemotePeer())
	if r == nil {
		return
	}
	v.spawn(func() { v.traceLink(conn) })
	v.tell(r, func(c *controller) {
		c.finder.Check(c.now)
		c.dialling.next, c.dialling.pause = c.dialling.last.Add(firstPause), 0
	})
}

// rekeyIfDue offers a new key inside the tunnel, so that a session does not
// depend on the connection that began it.
func (c *controller) rekeyIfDue() {
	d := &c.dialling
	if !c.ring.Due(c.now) || d.rekey != nil && c.now.Sub(d.rekeyAt) < max(rekeyRetry, 2*c.finder.Latency()) {
		return
	}
	h, err := c.ring.Open(rand.Uint32())
	if err != nil {
		c.handshakeFailed(err)
		return
	}
	if c.key.Flags&protocol.Hybrid == 0 {
		h.DropKEM()
	}
	d.rekey, d.rekeyAt = h, c.now
	way, _ := c.finder.Current()
	c.sendOffer(way, protocol.TypeOffer, h.Offer.Append(nil))
}

// sendOffer sends an offer or an answer, in fragments that every path carries if it is larger than those.
func (c *controller) sendOffer(way path.Way, t protocol.DatagramType, body []byte) {
	const room = path.SafeSize - protocol.Overhead
	if len(body) <= room {
		c.send(way, t, body)
		return
	}
	for f := range fragments(append([]byte{byte(t)}, body...), room) {
		c.send(way, protocol.TypeFragment, f.Append(nil))
	}
}

func (c *controller) handleOffer(m message) bool {
	offer, ok := protocol.ParseKeyOffer(m.body)
	if !ok {
		return false
	}
	if h := c.answer(offer); h != nil && c.install(h, offer) != nil {
		c.sendOffer(m.way, protocol.TypeAnswer, protocol.KeyAnswer{To: offer.Index, Offer: h.Offer}.Append(nil))
	}
	return true
}

func (c *controller) handleAnswer(m message) bool {
	answer, ok := protocol.ParseKeyAnswer(m.body)
	if h := c.dialling.rekey; ok && h != nil && h.Offer.Index == answer.To {
		c.dialling.rekey = nil
		if c.install(h, answer.Offer) != nil {
			c.v.counters.add(rekeys, 1)
		}
	}
	return ok
}
