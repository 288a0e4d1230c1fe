package services

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// TargetTimeout is how long an owner tries to connect to a service's or a caller's target.
const TargetTimeout = 10 * time.Second

// Reach dials a service or an exit, and waits until its owner has connected to the target behind it.
func Reach(ctx context.Context, m Mesh, kind Kind, name, target string) (*Conn, error) {
	c, err := m.Dial(ctx, kind, name, target)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, TargetTimeout+dialPatience, errSilent)
	defer cancel()
	var ticket string
	if err := c.Await(ctx, func() (err error) { ticket, err = readVerdict(c); return err }); err != nil {
		c.Abort()
		return nil, err
	}
	if c.Here.IsValid() {
		c.ticket = ticket
		c.redial = func(ctx context.Context, target string) (*Conn, error) { return m.Dial(ctx, kind, name, target) }
	}
	return c, nil
}

// DialTarget is the owner's half of Reach: it connects to a service's target, and tells the caller. It returns nil if
// either fails, or if c was a request for a lane, which it has then served.
func DialTarget(ctx context.Context, c *Conn, service, network, address string, log *zap.Logger) net.Conn {
	if ServeLane(ctx, c) {
		return nil
	}
	dialer := net.Dialer{Timeout: TargetTimeout}
	target, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		log.Warn("cannot connect to the target", zap.String("caller_name", c.PeerName), zap.Stringer("caller", c.Peer), zap.Error(err))
		_ = WriteVerdict(c, DialRefusal(fmt.Sprintf("the target behind service %q", service), err))
		return nil
	}
	if Connected(c) != nil {
		_ = target.Close()
		return nil
	}
	return target
}

// Connected tells the caller that its target has answered. From then on, Splice may move c to a lane.
func Connected(c *Conn) error {
	if c.Here.IsValid() && c.movable != nil {
		c.ticket = rand.Text()
	}
	return protocol.WriteFrame(c, protocol.Verdict{Ticket: c.ticket})
}
