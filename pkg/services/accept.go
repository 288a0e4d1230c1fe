package services

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"go.uber.org/zap"
)

// acceptPause is how long a listener rests after a failure, such as a lack of file descriptors.
const acceptPause = 100 * time.Millisecond

// ServeTCP runs handle on a goroutine for each connection to l, and resets those beyond MaxPerMember at once. When
// ctx ends it closes l, aborts the connections and waits for their handlers.
func ServeTCP(ctx context.Context, l *net.TCPListener, log *zap.Logger, handle func(context.Context, *net.TCPConn)) {
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	var handlers sync.WaitGroup
	defer handlers.Wait()
	running := make(chan struct{}, MaxPerMember)
	for {
		c, err := l.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			log.Warn("cannot accept a connection", zap.Error(err))
			time.Sleep(acceptPause)
			continue
		}
		select {
		case running <- struct{}{}:
		default:
			log.Warn("refused a connection: too many are open", zap.Int("limit", MaxPerMember))
			Abort(c)
			continue
		}
		handlers.Go(func() {
			defer func() { <-running }()
			defer c.Close()
			defer context.AfterFunc(ctx, func() { Abort(c) })()
			handle(ctx, c)
		})
	}
}
