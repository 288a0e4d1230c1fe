package services

import (
	"context"
	"time"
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
