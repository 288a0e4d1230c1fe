package api

import (
	"errors"
	"net/http"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/services/zones"
	"github.com/mudler/edgevpn/pkg/services/zones/zonefile"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

func (s *Server) zoneRoutes() []route {
	z := s.zones
	return []route{
		{pattern: "GET /api/zones", handle: answer(z.List)},
		{pattern: "POST /api/zones", handle: onZoneWith(s.createZone)},
		{pattern: "GET /api/zones/{zone}", handle: onZoneAlone(z.Info)},
		{pattern: "DELETE /api/zones/{zone}", handle: onZoneAlone(func(zone string) (types.Accepted, error) {
			return types.Accepted{State: "Announcing"}, z.Delete(zone)
		})},
		{pattern: "GET /api/zones/{zone}/file", handle: s.exportZone},
		{pattern: "POST /api/zones/{zone}/file", handle: onZone(s.importZone)},
		{pattern: "PUT /api/zones/{zone}/file", handle: onZone(s.importZone)},
		{pattern: "GET /api/zones/{zone}/records", handle: onZone(func(zone string, r *http.Request) ([]types.ZoneRecord, error) {
			return z.Records(zone, selection(r))
		})},
		{pattern: "POST /api/zones/{zone}/records", handle: onZoneWith(z.Add)},
		{pattern: "PUT /api/zones/{zone}/records", handle: onZoneWith(z.Set)},
		{pattern: "DELETE /api/zones/{zone}/records", handle: onZone(func(zone string, r *http.Request) (types.Accepted, error) {
			return types.Accepted{State: "Announcing"}, z.Remove(zone, selection(r))
		})},
		{pattern: "PUT /api/zones/{zone}/writers/{member}", handle: s.onRole(zones.Writer, z.Appoint)},
		{pattern: "DELETE /api/zones/{zone}/writers/{member}", handle: s.onRole(zones.Writer, z.Dismiss)},
		{pattern: "PUT /api/zones/{zone}/servers/{member}", handle: s.onRole(zones.Server, z.Appoint)},
		{pattern: "DELETE /api/zones/{zone}/servers/{member}", handle: s.onRole(zones.Server, z.Dismiss)},
		{pattern: "POST /api/zones/{zone}/keys", handle: onZoneWith(func(zone string, key types.NewZoneKey) (types.Zone, error) {
			return z.AddKey(zone, key.ZoneKey, key.Secret)
		})},
		{pattern: "DELETE /api/zones/{zone}/keys/{name}", handle: onZone(func(zone string, r *http.Request) (types.Zone, error) {
			return z.RemoveKey(zone, r.PathValue("name"))
		})},
		{pattern: "PUT /api/zones/{zone}/dnssec", handle: onZoneAlone(z.Sign)},
		{pattern: "DELETE /api/zones/{zone}/dnssec", handle: onZoneAlone(z.Unsign)},
		{pattern: "PUT /api/zones/{zone}/handover", handle: onZoneWith(func(zone string, wanted types.ZoneHandover) (types.Zone, error) {
			if _, err := s.handOver(zone, types.ZoneHandover{Member: wanted.Member}, false); err != nil {
				return types.Zone{}, err
			}
			return z.Info(zone)
		})},
		{pattern: "POST /api/zones/{zone}/accept", handle: onZoneAlone(z.Accept)},
		{pattern: "PUT /api/zones/{zone}/rollover", handle: onZoneAlone(z.StartRollover)},
		{pattern: "DELETE /api/zones/{zone}/rollover", handle: onZone(func(zone string, r *http.Request) (types.Zone, error) {
			return z.FinishRollover(zone, r.URL.Query().Get("force") == "true")
		})},

		// What an admin does is only prepared here. It counts once the admin's command has endorsed the hash in the answer.
		{pattern: "POST /api/zones/{zone}/admin/handover", controlOnly: true, handle: onZoneWith(func(zone string, wanted types.ZoneHandover) (roster.ID, error) {
			return s.handOver(zone, wanted, true)
		})},
		{pattern: "POST /api/zones/{zone}/admin/delete", controlOnly: true, handle: onZoneAlone(z.DeleteAsAdmin)},
		{pattern: "GET /api/zones/{zone}/admin/reserve", controlOnly: true, handle: onZoneAlone(z.Reserve)},
		{pattern: "POST /api/zone-archives", controlOnly: true, handle: onZoneAlone(func(string) (types.Endorsable, error) { return z.Preserve() })},
	}
}

// onZone answers with what act makes of the zone in the path.
func onZone[T any](act func(zone string, r *http.Request) (T, error)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		result, err := act(r.PathValue("zone"), r)
		if err != nil {
			return zoneFailure(err)
		}
		return reply(w, result)
	}
}

// onZoneAlone is onZone for an action that needs nothing else.
func onZoneAlone[T any](act func(zone string) (T, error)) handler {
	return onZone(func(zone string, _ *http.Request) (T, error) { return act(zone) })
}

// onZoneWith is onZone for an action that takes the request's body.
func onZoneWith[Body, T any](act func(zone string, body Body) (T, error)) handler {
	return onZone(func(zone string, r *http.Request) (result T, err error) {
		body, err := decode[Body](r)
		if err != nil {
			return result, err
		}
		return act(zone, body)
	})
}

func zoneFailure(err error) error {
	switch _, hasStatus := errors.AsType[*statusError](err); {
	case hasStatus:
		return err
	case errors.Is(err, zones.ErrInvalid):
		return fail(http.StatusBadRequest, err)
	case errors.Is(err, zones.ErrNotFound):
		return fail(http.StatusNotFound, err)
	case errors.Is(err, zones.ErrDenied):
		return fail(http.StatusForbidden, err)
	}
	return refused(err)
}

func selection(r *http.Request) types.Selection {
	query := r.URL.Query()
	return types.Selection{Name: query.Get("name"), Type: query.Get("type"), Data: query["data"]}
}

func (s *Server) createZone(_ string, wanted types.NewZone) (_ types.Zone, err error) {
	plan := zones.Plan{Name: wanted.Name, NameServers: wanted.NameServers}
	if own := s.dnsName(s.node.ID()); len(plan.NameServers) == 0 && own != "" {
		plan.NameServers = []string{own}
	}
	if plan.Writers, err = s.findMembers(wanted.Writers...); err != nil {
		return types.Zone{}, err
	}
	if plan.Servers, err = s.findMembers(wanted.Servers...); err != nil {
		return types.Zone{}, err
	}
	return s.zones.Create(plan)
}

func (s *Server) onRole(role types.ZoneRole, change func(string, types.ZoneRole, peer.ID) (types.Zone, error)) handler {
	return onZone(func(zone string, r *http.Request) (types.Zone, error) {
		members, err := s.findMembers(r.PathValue("member"))
		if err != nil && r.Method == http.MethodDelete { // it takes less to lose a role than to gain one
			if who, unsure := s.node.Finder().Find(r.PathValue("member"), trust.ToRemove); unsure == nil {
				return change(zone, role, who.ID)
			}
		}
		if err != nil {
			return types.Zone{}, err
		}
		return change(zone, role, members[0])
	})
}

// findMembers takes only words that leave no doubt.
func (s *Server) findMembers(names ...string) (ids []peer.ID, err error) {
	for _, name := range names {
		id, err := s.node.AwaitMember(name)
		if err != nil {
			return nil, notFound(err)
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func (s *Server) importZone(zone string, r *http.Request) (types.Imported, error) {
	text, err := readBody(r, zonefile.MaxSize)
	if err != nil {
		return types.Imported{}, err
	}
	return s.zones.Import(zone, text, r.Method == http.MethodPut)
}

func (s *Server) exportZone(w http.ResponseWriter, r *http.Request) error {
	write, err := s.zones.Export(r.PathValue("zone"))
	if err != nil {
		return zoneFailure(err)
	}
	w.Header().Set("Content-Type", "text/dns")
	_ = write(w) // it fails only if the client has left
	return nil
}

func (s *Server) handOver(zone string, wanted types.ZoneHandover, byAdmin bool) (roster.ID, error) {
	members, err := s.findMembers(wanted.Member)
	if err != nil {
		return roster.ID{}, err
	}
	return s.zones.HandOver(zone, zones.Handover{To: members[0], ByAdmin: byAdmin, Reserve: wanted.Reserve, NewKey: wanted.NewKey})
}
