package client

import (
	"context"
	"net/http"
	"strconv"

	"github.com/mudler/edgevpn/pkg/api"
	"github.com/mudler/edgevpn/pkg/services/zones"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// OfferZone offers a zone that the node owns to a member. An offer to the node itself withdraws the last one.
func (c *Client) OfferZone(ctx context.Context, zone, member string) (zones.Info, error) {
	return call[zones.Info](ctx, c, http.MethodPut, route(zonesRoute, zone, "handover"), api.ZoneHandover{Member: member})
}

// AcceptZone makes the node the owner of a zone that is offered to it.
func (c *Client) AcceptZone(ctx context.Context, zone string) (zones.Info, error) {
	return call[zones.Info](ctx, c, http.MethodPost, route(zonesRoute, zone, "accept"), nil)
}

// StartZoneRollover gives a signed zone a new key beside the old, unless it has one.
func (c *Client) StartZoneRollover(ctx context.Context, zone string) (zones.Info, error) {
	return call[zones.Info](ctx, c, http.MethodPut, route(zonesRoute, zone, "rollover"), nil)
}

// FinishZoneRollover destroys the old key. With force it does not wait for caches.
func (c *Client) FinishZoneRollover(ctx context.Context, zone string, force bool) (zones.Info, error) {
	return call[zones.Info](ctx, c, http.MethodDelete, route(zonesRoute, zone, "rollover")+"?force="+strconv.FormatBool(force), nil)
}

// PrepareZoneHandover returns the hash that an admin endorses to hand any zone over.
func (c *Client) PrepareZoneHandover(ctx context.Context, zone string, wanted api.ZoneHandover) (roster.ID, error) {
	return call[roster.ID](ctx, c, http.MethodPost, route(zonesRoute, zone, "admin", "handover"), wanted)
}

// PrepareZoneDeletion returns the hash that an admin endorses to delete any zone.
func (c *Client) PrepareZoneDeletion(ctx context.Context, zone string) (roster.ID, error) {
	return call[roster.ID](ctx, c, http.MethodPost, route(zonesRoute, zone, "admin", "delete"), nil)
}

// ZoneReserve returns a zone's signing keys, as they are encrypted to the admins.
func (c *Client) ZoneReserve(ctx context.Context, zone string) (zones.Reserve, error) {
	return call[zones.Reserve](ctx, c, http.MethodGet, route(zonesRoute, zone, "admin", "reserve"), nil)
}

// PreserveZones has the node publish what members without rights wrote in zones, and returns what an admin must endorse.
func (c *Client) PreserveZones(ctx context.Context) (zones.Endorsable, error) {
	return call[zones.Endorsable](ctx, c, http.MethodPost, "/api/zone-archives", nil)
}
