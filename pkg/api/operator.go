package api

import (
	"errors"
	"net/http"
	"sync"
)

// operatorHeader marks a request that reached the control socket from the operator's.
const operatorHeader = "Edgevpn-Operator"

var errOperator = errors.New("an operator may look at the network, and run up, down and set: use sudo for this")

func isOperator(r *http.Request) bool { return r.Header.Get(operatorHeader) != "" }

// operatorRoutes are all that an operator may call. None shows a key, writes to the ledger in
// the node's name, or has the daemon connect to this host, where it would count as root.
var operatorRoutes = sync.OnceValue(func() *http.ServeMux {
	mux := http.NewServeMux()
	for _, pattern := range []string{
		"GET " + livePath,
		"GET " + readyPath,
		"GET /api/status",
		"GET /api/peers",
		"GET /api/members",
		"GET /api/whois/{member}",
		"GET /api/dns",
		"GET /api/directory",
		"GET /api/ca",
		"POST /api/ping/{peer}",
		"POST /api/netcheck",
		"GET /api/settings",
		"PATCH /api/settings",
		"POST /api/up",
		"POST /api/down",
	} {
		mux.Handle(pattern, http.NotFoundHandler()) // only the patterns are used
	}
	return mux
})

func operatorMay(r *http.Request) bool {
	_, pattern := operatorRoutes().Handler(r)
	return pattern != ""
}
