package services

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// A member needs one link. The rest is room for those that it retired or lost, which take a minute to time out.
const (
	maxLinksPerMember = 16
	maxLinks          = 4096
)

// serveLink answers the connections that caller opens over conn.
func (m *Local) serveLink(caller peer.ID, conn net.Conn) {
	defer conn.Close()
	if !m.callers.Acquire(caller, maxLinksPerMember, maxLinks) {
		return
	}
	defer m.callers.Release(caller)
	// yamux resets streams past its own limit without a word, so that limit leaves room to explain ours.
	session := newSession(conn, false, MaxPerMember+2*acceptBacklog, &m.budget)
	acceptAll(m.ctx, session, func(ctx context.Context, c *Conn) {
		if !m.served.Acquire(caller, MaxPerMember, MaxConnections) {
			_ = WriteVerdict(c, Refuse(protocol.RefusedBusy,
				"the owner serves at most %d connections to one member and %d in all: close some", MaxPerMember, MaxConnections))
			return
		}
		defer m.served.Release(caller)
		m.serveConn(ctx, caller, c)
	})
}

// serveConn hands c to the offer that it names.
func (m *Local) serveConn(ctx context.Context, caller peer.ID, c *Conn) {
	request, err := ReadRequest[protocol.Open](c)
	if err != nil {
		return
	}
	k := entryKey{Kind(request.Bucket), request.Name}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	abort := func() { c.Abort(); cancel() }
	leave, err := m.admit(&visit{caller, k, isLaneRequest(request.Target), abort})
	if err != nil {
		_ = WriteVerdict(c, err)
		return
	}
	defer leave()
	o, err := m.enter(k)
	if err != nil {
		_ = WriteVerdict(c, err)
		return
	}
	defer o.handlers.Done()
	if WriteVerdict(c, nil) != nil {
		return
	}
	defer context.AfterFunc(o.ctx, abort)()
	if c.Ends = m.ends(caller, request.Target); !m.laneOpen(caller) {
		c.Here, c.There = netip.Addr{}, netip.Addr{}
	}
	c.movable = &o.movable
	o.Handle(ctx, c)
}

// enter returns the offer under k, with one more handler counted.
func (m *Local) enter(k entryKey) (*offer, error) {
	if err := k.check(); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	o := m.offers[k]
	if o == nil || o.claim.State() == blockchain.ClaimRefused {
		return nil, Refuse(protocol.RefusedMissing, "%s is no longer offered by its owner: offer it again", k)
	}
	o.handlers.Add(1)
	return o, nil
}

// ReadRequest reads a frame that the caller owes at once.
func ReadRequest[T any](c *Conn) (T, error) {
	_ = c.SetReadDeadline(time.Now().Add(handshakeTimeout)) // a stream's deadlines cannot fail
	defer func() { _ = c.SetReadDeadline(time.Time{}) }()
	return protocol.ReadFrame[T](c, protocol.MaxStreamFrame)
}
