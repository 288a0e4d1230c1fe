package api

import (
	"context"
	"errors"
	"net/http"
	"sync"

	"golang.org/x/net/netutil"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// operatorHeader marks a request that reached the control socket from the operator's.
const operatorHeader = "Edgevpn-Operator"

var errOperator = errors.New("an operator may look at the network, and run up, down and set: use sudo for this")

// ListenOperator opens the socket of the user who is the daemon's operator, for [Forward] to serve.
func ListenOperator(ctx context.Context, path string, uid int) (*Listener, error) {
	l, err := platform.ListenForUser(ctx, path, uid)
	if err != nil {
		return nil, err
	}
	return &Listener{Listener: netutil.LimitListener(l, maxConnections), operator: true}, nil
}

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
		"GET /api/access",
		"GET /api/devices",
		"GET /api/services",
		"GET /api/files",
		"GET /api/zones",
		"POST /api/ping/{peer}",
		"POST /api/diagnose/{target}",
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
	// Of the ledger, whose values may be secrets, the dashboard needs only who offers a proxy exit.
	return pattern != "" || r.Method == http.MethodGet && r.URL.RequestURI() == "/api/entries?bucket="+protocol.EgressBucket
}
