package api

import (
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/services/zones"
)

// OpenAPI is the API's description.
var OpenAPI = openAPI

// Patterns lists the routes, such as "GET /api/status".
func Patterns() (patterns []string) {
	for _, r := range (&Server{names: new(dns.Registry), zones: new(zones.Service)}).routes() {
		patterns = append(patterns, r.pattern)
	}
	return patterns
}
