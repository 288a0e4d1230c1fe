package api

import (
	_ "embed" // the OpenAPI description
	"errors"
	"net/http"
	"net/http/pprof"
	"slices"
)

//go:embed openapi.yaml
var openAPI string

// route is one line of the API.
type route struct {
	pattern string // as http.ServeMux takes it
	handle  handler
	// controlOnly keeps the route to the control socket, and so to the daemon's user.
	controlOnly bool
}

// routes lists the whole API.
func (s *Server) routes() []route {
	return slices.Concat(
		s.statusRoutes(),
		s.healthRoutes(),
		s.probeRoutes(),
		s.ledgerRoutes(),
		s.entryRoutes(),
		s.inventoryRoutes(),
		s.trafficRoutes(),
		s.trustRoutes(),
		s.prometheusRoutes(),
		s.dashboardRoutes(),
		s.dnsRoutes(),
		s.zoneRoutes(),
		s.meshRoutes(),
		[]route{{pattern: "GET /api/openapi.yaml", handle: serveOpenAPI}},
	)
}

func (s *Server) router(control bool) http.Handler {
	mux := http.NewServeMux()
	for _, r := range s.routes() {
		if control || !r.controlOnly {
			mux.Handle(r.pattern, r.handle)
		}
	}
	if s.debug {
		// Not pprof.Cmdline: the command line can hold the token.
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	mux.Handle("/", handler(func(http.ResponseWriter, *http.Request) error {
		return fail(http.StatusNotFound, errors.New("no such route, or not with this method: GET /api/openapi.yaml lists them"))
	}))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		keepValueWhole(r)
		mux.ServeHTTP(w, r)
	})
}

func serveOpenAPI(w http.ResponseWriter, _ *http.Request) error {
	w.Header().Set("Content-Type", "application/yaml")
	_, _ = w.Write([]byte(openAPI))
	return nil
}
