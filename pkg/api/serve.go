package api

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"
)

const (
	// MaxBodySize bounds a request's body.
	MaxBodySize = 1 << 20
	// maxHeaderSize bounds the request line too, in which a value may travel.
	maxHeaderSize = 256 << 10

	requestTimeout = 10 * time.Second // to send a request's header, and again its body
	idleTimeout    = time.Minute
)

// Listeners are the places where one API is being served.
type Listeners struct {
	log  *zap.Logger
	ctx  context.Context // every request's; Close ends it
	stop context.CancelFunc

	mu      sync.Mutex
	servers []*http.Server
	running sync.WaitGroup // accept loops and handlers; added to under mu, while ctx lasts
}

func newListeners(log *zap.Logger) *Listeners {
	ctx, stop := context.WithCancel(context.Background())
	return &Listeners{log: log.Named("api"), ctx: ctx, stop: stop}
}

// serve answers on l in the background, behind l's guard.
func (s *Listeners) serve(l *Listener, next http.Handler) {
	handler := l.guard(next)
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if s.enter() {
				defer s.running.Done()
				handler.ServeHTTP(w, r)
			}
		}),
		BaseContext:       func(net.Listener) context.Context { return s.ctx },
		ErrorLog:          zap.NewStdLog(s.log),
		MaxHeaderBytes:    maxHeaderSize,
		ReadHeaderTimeout: requestTimeout,
		IdleTimeout:       idleTimeout,
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		_ = l.Close()
		return
	}
	s.servers = append(s.servers, server)
	s.running.Go(func() {
		if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
			s.log.Error("the API stopped listening", zap.Stringer("address", l.Addr()), zap.Error(err))
		}
	})
}

// enter counts a handler in, unless the server is closing.
func (s *Listeners) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return false
	}
	s.running.Add(1)
	return true
}

// Close stops listening, ends every request and waits for the handlers.
func (s *Listeners) Close() error {
	s.mu.Lock()
	s.stop()
	servers := s.servers
	s.servers = nil
	s.mu.Unlock()

	var err error
	for _, server := range servers {
		err = errors.Join(err, server.Close())
	}
	s.running.Wait()
	return err
}
