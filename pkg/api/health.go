package api

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"syscall"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/health"
)

// The probes say little more than yes or no, so they need no token.
const (
	livePath  = "/healthz"
	readyPath = "/readyz"
)

func (s *Server) healthRoutes() []route {
	probe := func(check func() error) handler {
		return func(w http.ResponseWriter, _ *http.Request) error {
			if err := check(); err != nil {
				return fail(http.StatusServiceUnavailable, err)
			}
			return reply(w, types.Health{Status: "ok"})
		}
	}
	return []route{
		{pattern: "GET " + livePath, handle: probe(s.checkLive)},
		{pattern: "GET " + readyPath, handle: probe(s.checkReady)},
	}
}

func isProbe(r *http.Request) bool { return r.URL.Path == livePath || r.URL.Path == readyPath }

// checkLive fails for what only a restart cures. Gathering the status takes
// every part's lock, so a node that is stuck gives no answer.
func (s *Server) checkLive() error {
	if slices.ContainsFunc(s.Status().Warnings, func(w health.Warning) bool { return w.Code == "interface-lost" }) {
		return errors.New("the tunnel's interface is broken: if that lasts, `edgevpn status` says why")
	}
	return nil
}

// checkReady asks for no peer, because the first node of a network has none.
func (s *Server) checkReady() error {
	if err := s.node.Trust().Ready(); err != nil {
		return err
	}
	if err := s.checkStorage(); err != nil {
		return err
	}
	for _, part := range s.parts {
		if starting, ok := part.(interface{ Ready() error }); ok {
			if err := starting.Ready(); err != nil {
				return err
			}
		}
	}
	return s.checkLive()
}

// checkStorage tries a write, since a quiet node may go for minutes without one. A restart cures nothing here.
func (s *Server) checkStorage() error {
	err := cmp.Or(s.node.State().Probe(), s.ledger.StoreFailure())
	if err == nil {
		return nil
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno // whoever asks has no token, and learns no path
	}
	return fmt.Errorf("the ledger cannot be stored (%w): free some space for the state directory, or make its disk writable", err)
}
