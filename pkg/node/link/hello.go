package link

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	libp2pprotocol "github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"

	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	helloTimeout = 10 * time.Second
	// notAdmitted resets the hello of a peer that has the token, but that Admit refuses.
	notAdmitted network.StreamErrorCode = 0x45560001
)

var errBarred = errors.New("the peer is not admitted")

// greet proves the token on a connection that we dialled, and admits it. The
// connection is closed on failure, unless the peer is no EdgeVPN node at all.
func (m *Manager) greet(ctx context.Context, c network.Conn) error {
	if !m.beginHello(c) {
		return errors.Join(io.ErrClosedPipe, c.Close())
	}
	keep := context.AfterFunc(ctx, func() { _ = c.Close() })
	l, err := m.askHello(ctx, c)
	if errors.Is(err, multistream.ErrNotSupported[libp2pprotocol.ID]{}) {
		<-m.host.IDService().IdentifyWait(c)
		keep()
		return ErrForeign
	}
	if !keep() {
		return ctx.Err()
	}
	return m.finishHello(c, l, err)
}

func (m *Manager) askHello(ctx context.Context, c network.Conn) (*link, error) {
	s, err := c.NewStream(network.WithAllowLimitedConn(ctx, "hello"))
	if err != nil {
		return nil, err
	}
	l, err := m.helloAsDialler(s)
	if err != nil && !errors.Is(err, ErrWrongToken) {
		_ = s.Reset()
	}
	return l, err
}

func (m *Manager) helloAsDialler(s network.Stream) (*link, error) {
	if err := errors.Join(s.SetProtocol(protocol.HelloProtocol), s.SetDeadline(time.Now().Add(helloTimeout))); err != nil {
		return nil, err
	}
	t := greeter{HelloTranscript: protocol.HelloTranscript{Dialler: string(m.host.ID()), Listener: string(s.Conn().RemotePeer()), DiallerNonce: newNonce()}}
	// The first frame goes out with the protocol's name, to save a round trip.
	opening := multistream.NewMSSelect[libp2pprotocol.ID](s, protocol.HelloProtocol)
	challenge, rtt, err := exchange(opening, m.opening(t.DiallerNonce))
	if err != nil {
		// A peer that lacks the protocol may reset the stream before we read its refusal.
		<-m.host.IDService().IdentifyWait(s.Conn())
		if m.isForeign(s.Conn().RemotePeer()) {
			return nil, multistream.ErrNotSupported[libp2pprotocol.ID]{}
		}
		return nil, err
	}
	if t.ListenerNonce, err = nonceOf(challenge); err != nil {
		return nil, err
	}
	m.noteOpening(&t, challenge)
	answer, _, err := exchange(s, m.proof(t, protocol.HelloDialler, s.Conn()))
	if reset, ok := errors.AsType[*network.StreamError](err); ok && reset.ErrorCode == network.StreamGated {
		return nil, ErrWrongToken
	} else if ok && reset.ErrorCode == notAdmitted {
		return nil, ErrRefused
	} else if err != nil {
		return nil, err
	}
	if err := m.verify(t, protocol.HelloListener, answer); err != nil {
		return nil, err
	}
	if err := m.admit(s.Conn().RemotePeer()); err != nil {
		return nil, err
	}
	if err := m.vet(s, t, true, answer.Greeting); err != nil {
		return nil, err
	}
	return newLink(s, t, *answer.Greeting, rtt), s.SetDeadline(time.Time{})
}

// answerHello handles the hello of a peer that dialled us. A connection gets one try.
func (m *Manager) answerHello(s network.Stream) {
	if !m.beginHello(s.Conn()) {
		m.counters.junk.Add(1)
		_ = s.Reset()
		return
	}
	l, err := m.helloAsListener(s)
	switch {
	case errors.Is(err, ErrWrongToken):
		// Closing the connection now would lose the reason. The dialler closes
		// it on reading this, or else it times out as any stranger's does.
		m.counters.refused.Add(1)
		_ = s.ResetWithError(network.StreamGated)
	case errors.Is(err, errBarred):
		_ = s.ResetWithError(notAdmitted)
	case errors.Is(err, errVetted):
		_ = s.Close() // and not the connection, for the same reason
	default:
		_ = m.finishHello(s.Conn(), l, err)
	}
}

func (m *Manager) helloAsListener(s network.Stream) (*link, error) {
	if err := s.SetDeadline(time.Now().Add(helloTimeout)); err != nil {
		return nil, err
	}
	opening, err := protocol.ReadFrame[protocol.Hello](s, protocol.MaxLinkFrame)
	if err != nil {
		return nil, err
	}
	t := greeter{HelloTranscript: protocol.HelloTranscript{Dialler: string(s.Conn().RemotePeer()), Listener: string(m.host.ID()), ListenerNonce: newNonce()}}
	if t.DiallerNonce, err = nonceOf(opening); err != nil {
		return nil, err
	}
	m.noteOpening(&t, opening)
	answer, rtt, err := exchange(s, m.opening(t.ListenerNonce))
	if err != nil {
		return nil, err
	}
	if err := m.verify(t, protocol.HelloDialler, answer); err != nil {
		return nil, err
	}
	if err := m.admit(s.Conn().RemotePeer()); err != nil {
		return nil, err
	}
	if err := protocol.WriteFrame(s, m.proof(t, protocol.HelloListener, s.Conn())); err != nil {
		return nil, err
	}
	if err := m.vet(s, t, false, answer.Greeting); err != nil {
		return nil, err
	}
	return newLink(s, t, *answer.Greeting, rtt), s.SetDeadline(time.Time{})
}

func (m *Manager) proof(t greeter, role protocol.HelloRole, c network.Conn) protocol.Hello {
	return protocol.Hello{Proof: t.Proof(m.secretOf(t), role), Greeting: &protocol.Greeting{
		Hybrid:   true,
		Instance: m.instance, Time: time.Now().UnixMilli(), Observed: remoteEndpoint(c), Relay: m.config.Relay, Guarded: m.guarded(),
	}}
}

func (m *Manager) verify(t greeter, role protocol.HelloRole, h protocol.Hello) error {
	if h.Greeting == nil {
		return fmt.Errorf("%w: a proof with no greeting", protocol.ErrBadFrame)
	}
	prover := peer.ID(t.Dialler)
	if role == protocol.HelloListener {
		prover = peer.ID(t.Listener)
	}
	if !hmac.Equal(h.Proof, t.Proof(m.secretOf(t), role)) && (m.config.Known == nil || !h.Greeting.Guarded || !m.config.Known(prover)) {
		return ErrWrongToken
	}
	return nil
}

func (m *Manager) admit(p peer.ID) error {
	if m.config.Admit == nil {
		return nil
	}
	if err := m.config.Admit(p); err != nil {
		m.counters.barred.Add(1)
		return fmt.Errorf("%w: %w", errBarred, err)
	}
	return nil
}

// exchange sends a frame and reads the answer, and times the two.
func exchange(s io.ReadWriter, h protocol.Hello) (protocol.Hello, time.Duration, error) {
	start := time.Now()
	if err := protocol.WriteFrame(s, h); err != nil {
		return protocol.Hello{}, 0, err
	}
	answer, err := protocol.ReadFrame[protocol.Hello](s, protocol.MaxLinkFrame)
	return answer, time.Since(start), err
}

func newNonce() []byte {
	nonce := make([]byte, protocol.HelloNonceSize)
	rand.Read(nonce)
	return nonce
}

func nonceOf(h protocol.Hello) ([]byte, error) {
	if len(h.Nonce) != protocol.HelloNonceSize {
		return nil, fmt.Errorf("%w: a nonce of %d bytes", protocol.ErrBadFrame, len(h.Nonce))
	}
	return h.Nonce, nil
}

func linkID(t protocol.HelloTranscript) uint64 {
	return binary.BigEndian.Uint64(t.DiallerNonce) ^ binary.BigEndian.Uint64(t.ListenerNonce)
}

// finishHello admits l, or counts the failure err and closes c.
func (m *Manager) finishHello(c network.Conn, l *link, err error) error {
	if err == nil {
		// A Readmit that ran since the last question has not seen this link.
		defer m.readmit(c)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case errors.Is(err, ErrWrongToken):
		m.counters.refused.Add(1)
	case errors.Is(err, protocol.ErrBadFrame):
		m.counters.junk.Add(1)
	case err != nil:
	case l.instance == m.instance:
		err = ErrSelf
	case m.strangers[c] == nil || m.closed:
		err = io.ErrClosedPipe
	default:
		m.admitLocked(l)
		return nil
	}
	m.closeLocked(c)
	return err
}

func (m *Manager) admitLocked(l *link) {
	m.counters.admitted.Add(1)
	m.forgetLocked(l.conn) // as a stranger
	m.links[l.conn] = l
	r := m.remoteLocked(l.conn.RemotePeer())
	r.unused = 0
	m.checkIdentityLocked(r, l)
	r.links = append(r.links, l)
	m.goLocked(l.writeMessages)
	m.goLocked(func() { m.readMessages(l) })
	if info := l.infoLocked(); l.carries() {
		m.goLocked(func() { m.config.Arrived(info) })
	}
	m.changedLocked()
}
