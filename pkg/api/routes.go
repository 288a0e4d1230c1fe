package api

import (
	_ "embed" // the OpenAPI description
	"errors"
	"net/http"
	"net/http/pprof"
	"slices"

	"github.com/mudler/edgevpn/pkg/protocol"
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
	return slices.Concat(s.healthRoutes(), s.entryRoutes(), s.trafficRoutes(), dashboardRoutes(), s.zoneRoutes(), s.deviceRoutes(), s.keptRoutes(), s.certificateRoutes(), s.settingsRoutes(), []route{
		{pattern: "GET /api/status", handle: answer(s.Status)},
		{pattern: "GET /api/peers", handle: answer(s.peers)},
		{pattern: "GET /api/whois/{member}", handle: s.whois},
		{pattern: "GET /api/claims", handle: answer(s.node.Claims)},
		{pattern: "POST /api/ping/{peer}", handle: s.ping},
		{pattern: "POST /api/diagnose/{target}", handle: s.diagnose},
		{pattern: "POST /api/netcheck", handle: s.netcheck},

		{pattern: "GET /api/blockchain", handle: answer(s.ledger.LastBlock)},
		{pattern: "GET /api/ledger", handle: answer(s.ledger.CurrentData)},
		{pattern: "GET /api/ledger/{bucket}", handle: s.getBucket},
		{pattern: "GET /api/ledger/{bucket}/{key}", handle: s.getKey},
		{pattern: "PUT /api/ledger/{bucket}/{key}", handle: s.putJSON},
		{pattern: "PUT /api/ledger/{bucket}/{key}/{value...}", handle: s.putString},
		{pattern: "DELETE /api/ledger/{bucket}", handle: s.deleteBucket},
		{pattern: "DELETE /api/ledger/{bucket}/{key}", handle: onKey(s.ledger.Delete)},
		{pattern: "POST /api/release/{bucket}/{key}", handle: onKey(s.ledger.Release)},
		{pattern: "GET /api/why/{bucket}/{key}", handle: s.why},
		{pattern: "GET /api/why", handle: s.why},
		{pattern: "POST /api/verify", handle: s.verify},

		{pattern: "GET /api/summary", handle: answer(s.summary)},
		{pattern: "GET /api/machines", handle: answer(s.machines)},
		{pattern: "GET /api/nodes", handle: answer(func() []Presence { return presence(s.ledger.LiveOwners(), true) })},
		{pattern: "GET /api/peerstore", handle: answer(func() []Presence { return presence(s.node.Host().Peerstore().Peers(), false) })},
		{pattern: "GET /api/users", handle: listValues[protocol.User](s.ledger, protocol.UsersBucket)},
		{pattern: "GET /api/services", handle: listValues[protocol.Service](s.ledger, protocol.ServicesBucket)},
		{pattern: "GET /api/files", handle: listValues[protocol.File](s.ledger, protocol.FilesBucket)},

		// No route signs anything: the admin commands do, and hand in the result.
		{pattern: "GET /api/members", handle: s.members},
		{pattern: "GET /api/access", handle: s.access},
		{pattern: "GET /api/entrances", handle: answer(func() []string { return orEmpty(s.node.InviteAddrs()) })},
		{pattern: "GET /api/roster", handle: s.roster, controlOnly: true},
		{pattern: "POST /api/login", handle: s.login, controlOnly: true},
		{pattern: "POST /api/roster", handle: s.submit, controlOnly: true},
		{pattern: "GET /api/peergate", handle: s.peergate},
		{pattern: "PUT /api/peergate/{state}", handle: s.peergate},

		{pattern: "GET /api/dns", handle: answer(s.publishedNames)},
		{pattern: "POST /api/dns", handle: s.publishName},
		{pattern: "DELETE /api/dns/{name}", handle: s.withdrawName},
		{pattern: "GET /api/directory", handle: answer(s.names.Directory)},
		{pattern: "GET /api/directory/changes", handle: s.followDirectory},

		// Whoever gets through speaks for the node, and can offer and dial in its name.
		{pattern: "GET /api/mesh", handle: s.lendMesh, controlOnly: true},
		{pattern: "GET /metrics", handle: s.prometheusHandler()},
		{pattern: "GET /api/openapi.yaml", handle: serveOpenAPI},
	})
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
