package dns

import (
	"net/netip"
	"slices"
)

// Admits reports whether client may use the resolver: this host, a live member
// and the ranges of Config.Clients may, wherever it listens. A guest may not, since it could ask for every name.
func (r *Resolver) Admits(client netip.Addr) bool {
	x := r.source.Directory().index()
	if x.guests[client] {
		return false
	}
	return client.IsLoopback() || x.members[client] ||
		slices.ContainsFunc(r.config.Clients, func(p netip.Prefix) bool { return p.Contains(client) }) ||
		r.local.Has(client)
}

// listensOn reports whether a question sent to server would come back to us.
func (r *Resolver) listensOn(server netip.AddrPort) bool {
	return slices.ContainsFunc(*r.listening.Load(), func(own netip.AddrPort) bool {
		return own == server || own.Port() == server.Port() && own.Addr().IsUnspecified() &&
			(server.Addr().IsLoopback() || r.local.Has(server.Addr()))
	})
}
