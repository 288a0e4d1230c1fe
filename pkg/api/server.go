// Package api serves a node's local HTTP API: on the control socket, for the
// edgevpn command, and on request on a TCP address. openapi.yaml describes it.
package api

import (
	"net/http"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/services/certs"
	"github.com/mudler/edgevpn/pkg/services/devices"
	"github.com/mudler/edgevpn/pkg/services/diagnose"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/services/forward"
	"github.com/mudler/edgevpn/pkg/services/routes"
	"github.com/mudler/edgevpn/pkg/services/serve"
	"github.com/mudler/edgevpn/pkg/services/zones"
	"github.com/mudler/edgevpn/pkg/vpn"
)

// Part is a component of the daemon whose warnings belong in its status.
type Part interface {
	Warnings() []health.Warning
}

// Counting is a Part that adds counters to the status too.
type Counting interface {
	Counters() map[string]uint64
}

// Config says what a Server speaks for.
type Config struct {
	Node     *node.Node       // already started
	Tunnel   *vpn.VPN         // nil for a node without one
	Routes   *routes.Service  // nil for a node without an address
	Devices  *devices.Service // likewise
	Names    *dns.Registry
	Zones    *zones.Service
	Certs    *certs.Service
	Sites    *serve.Service  // nil for a node without an address
	Forwards *forward.Keeper // nil for a command's own node
	Mesh     *services.Local
	Keeper   Keeper        // nil unless the settings can be changed through the API
	Host     diagnose.Host // for ping and netcheck
	Parts    []Part
	Version  string
	Debug    bool // also serve Go's profiles
}

// Server is the API of one node, on any number of listeners.
type Server struct {
	*Listeners
	node     *node.Node
	ledger   *blockchain.Ledger
	tunnel   *vpn.VPN
	names    *dns.Registry
	zones    *zones.Service
	certs    *certs.Service
	sites    *serve.Service
	forwards *forward.Keeper
	routing  *routes.Service
	devices  *devices.Service
	mesh     *services.Local
	keeper   Keeper
	host     diagnose.Host
	parts    []Part
	version  string
	debug    bool
	meter    tunnelMeter
}

// New returns a server that listens nowhere yet.
func New(c Config) *Server {
	return &Server{
		Listeners: newListeners(c.Node.Logger()),
		node:      c.Node, ledger: node.PartsOf(c.Node).Ledger, tunnel: c.Tunnel, names: c.Names, zones: c.Zones, routing: c.Routes, mesh: c.Mesh, parts: c.Parts,
		devices: c.Devices, host: c.Host, certs: c.Certs, keeper: c.Keeper, version: c.Version, debug: c.Debug, meter: tunnelMeter{readAt: time.Now()},
		sites: c.Sites, forwards: c.Forwards,
	}
}

// Serve answers on l in the background. The server owns l from here on.
func (s *Server) Serve(l *Listener) {
	public, control := s.router(false), s.router(true)
	s.serve(l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if l.control && r.Header.Get(forwardedHeader) == "" {
			control.ServeHTTP(w, r)
		} else {
			public.ServeHTTP(w, r)
		}
	}))
}
