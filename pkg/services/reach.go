package services

import (
	"context"
	"fmt"
	"net"
	"time"

	"go.uber.org/zap"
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
	if err := c.Await(ctx, func() error { return ReadVerdict(c) }); err != nil {
		c.Abort()
		return nil, err
	}
	return c, nil
}

// DialTarget is the owner's half of Reach: it connects to a service's target, and tells the caller. It returns nil if
// either fails.
func DialTarget(ctx context.Context, c *Conn, service, network, address string, log *zap.Logger) net.Conn {
	dialer := net.Dialer{Timeout: TargetTimeout}
	target, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		log.Warn("cannot connect to the target", zap.Stringer("caller", c.Peer), zap.Error(err))
		_ = WriteVerdict(c, DialRefusal(fmt.Sprintf("the target behind service %q", service), err))
		return nil
	}
	if WriteVerdict(c, nil) != nil {
		_ = target.Close()
		return nil
	}
	return target
}
