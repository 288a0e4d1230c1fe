package api

import (
	"net/http"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/services/zones"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// What an admin does is only prepared here. It counts once the admin's command has endorsed the hash in the answer.
func (s *Server) zoneHandoverRoutes() []route {
	z := s.zones
	return []route{
		{pattern: "PUT /api/zones/{zone}/handover", handle: onZoneWith(func(zone string, wanted types.ZoneHandover) (zones.Info, error) {
			if _, err := s.handOver(zone, types.ZoneHandover{Member: wanted.Member}, false); err != nil {
				return zones.Info{}, err
			}
			return z.Info(zone)
		})},
		{pattern: "POST /api/zones/{zone}/accept", handle: onZoneAlone(z.Accept)},
		{pattern: "PUT /api/zones/{zone}/rollover", handle: onZoneAlone(z.StartRollover)},
		{pattern: "DELETE /api/zones/{zone}/rollover", handle: onZone(func(zone string, r *http.Request) (zones.Info, error) {
			return z.FinishRollover(zone, r.URL.Query().Get("force") == "true")
		})},
		{pattern: "POST /api/zones/{zone}/admin/handover", controlOnly: true, handle: onZoneWith(func(zone string, wanted types.ZoneHandover) (roster.ID, error) {
			return s.handOver(zone, wanted, true)
		})},
		{pattern: "POST /api/zones/{zone}/admin/delete", controlOnly: true, handle: onZoneAlone(z.DeleteAsAdmin)},
		{pattern: "GET /api/zones/{zone}/admin/reserve", controlOnly: true, handle: onZoneAlone(z.Reserve)},
		{pattern: "POST /api/zone-archives", controlOnly: true, handle: onZoneAlone(func(string) (zones.Endorsable, error) { return z.Preserve() })},
	}
}

func (s *Server) handOver(zone string, wanted types.ZoneHandover, byAdmin bool) (roster.ID, error) {
	members, err := s.findMembers(wanted.Member)
	if err != nil {
		return roster.ID{}, err
	}
	return s.zones.HandOver(zone, zones.Handover{To: members[0], ByAdmin: byAdmin, Reserve: wanted.Reserve, NewKey: wanted.NewKey})
}
