package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/api/types"
)

// Keeper has a daemon's settings, and keeps the changes to them. The edgevpn command has one.
type Keeper interface {
	Settings() types.Settings
	// Change puts all of a change into effect and stores it, or else none of it.
	Change(types.SettingsChange) error
	// SetUp stores whether the node is to be connected. It acts on that when ctx
	// ends, because the API that was asked ends with it.
	SetUp(ctx context.Context, up bool) error
}

var errNoKeeper = fail(http.StatusConflict, errors.New("this node has its settings from the program or the command that runs it: change them there"))

func (s *Server) settingsRoutes() []route {
	return []route{
		{pattern: "GET /api/settings", handle: s.showSettings, controlOnly: true},
		{pattern: "PATCH /api/settings", handle: s.patchSettings, controlOnly: true},
		{pattern: "POST /api/up", handle: s.setUp(true), controlOnly: true},
		{pattern: "POST /api/down", handle: s.setUp(false), controlOnly: true},
	}
}

func (s *Server) showSettings(w http.ResponseWriter, _ *http.Request) error {
	if s.keeper == nil {
		return errNoKeeper
	}
	return reply(w, s.keeper.Settings())
}

func (s *Server) patchSettings(w http.ResponseWriter, r *http.Request) error {
	change, err := decode[types.SettingsChange](r)
	if err != nil {
		return err
	} else if len(change.Set)+len(change.Reset) == 0 {
		return fail(http.StatusBadRequest, errors.New(`the body changes nothing: give "set" or "reset"`))
	}
	if s.keeper != nil && isOperator(r) {
		for _, setting := range s.keeper.Settings().Settings {
			if _, set := change.Set[setting.Name]; setting.RootOnly && (set || slices.Contains(change.Reset, setting.Name)) {
				return fail(http.StatusForbidden, fmt.Errorf("an operator may not change --%s: use sudo", setting.Name))
			}
		}
	}
	if err := s.changeSettings(r.Context(), change); err != nil {
		return err
	}
	return s.showSettings(w, r)
}

// changeSettings refuses an exit or a router that is not there, since a typing error would cut the host off.
func (s *Server) changeSettings(ctx context.Context, change types.SettingsChange) (err error) {
	if s.keeper == nil {
		return errNoKeeper
	}
	if s.routing != nil {
		routers := strings.Fields(strings.ReplaceAll(change.Set["accept-routes-from"], ",", " "))
		err = s.routing.CheckMembers(ctx, strings.TrimSpace(change.Set["exit-node"]), routers)
	}
	if err == nil {
		err = s.keeper.Change(change)
	}
	if err != nil {
		return fail(http.StatusConflict, err)
	}
	return nil
}

func (s *Server) setUp(up bool) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if s.keeper == nil {
			return errNoKeeper
		} else if err := s.keeper.SetUp(r.Context(), up); err != nil {
			return fail(http.StatusConflict, err)
		}
		body, err := json.Marshal(s.keeper.Settings())
		if err != nil {
			return err
		}
		// The whole answer must be out before the request ends.
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		_, _ = w.Write(body)
		_ = http.NewResponseController(w).Flush()
		return nil
	}
}

// ServeDown serves on the control socket l the API of a daemon whose node is down. That is
// the settings and the probe of life; any other request fails with why.
// It owns l, and stops when the result is closed.
func ServeDown(l *Listener, keeper Keeper, why error, log *zap.Logger) *Listeners {
	s := &Server{Listeners: newListeners(log), keeper: keeper}
	mux := http.NewServeMux()
	mux.Handle("GET "+livePath, answer(func() types.Health { return types.Health{Status: "ok"} }))
	for _, r := range s.settingsRoutes() {
		mux.Handle(r.pattern, r.handle)
	}
	s.serve(l, handler(func(w http.ResponseWriter, r *http.Request) error {
		if _, pattern := mux.Handler(r); pattern == "" || r.Header.Get(forwardedHeader) != "" {
			return fail(http.StatusServiceUnavailable, why)
		}
		mux.ServeHTTP(w, r)
		return nil
	}))
	return s.Listeners
}
