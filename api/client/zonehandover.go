package client

import (
	"context"
	"net/http"
	"strconv"

	"github.com/mudler/edgevpn/api/types"
)

// OfferZone offers a zone that the node owns to a member. An offer to the node itself withdraws the last one.
func (c *Client) OfferZone(ctx context.Context, zone, member string) (types.Zone, error) {
	return call[types.Zone](ctx, c, http.MethodPut, route(zonesRoute, zone, "handover"), types.ZoneHandover{Member: member})
}

// AcceptZone makes the node the owner of a zone that is offered to it.
func (c *Client) AcceptZone(ctx context.Context, zone string) (types.Zone, error) {
	return call[types.Zone](ctx, c, http.MethodPost, route(zonesRoute, zone, "accept"), nil)
}

// StartZoneRollover gives a signed zone a new key beside the old, unless it has one.
func (c *Client) StartZoneRollover(ctx context.Context, zone string) (types.Zone, error) {
	return call[types.Zone](ctx, c, http.MethodPut, route(zonesRoute, zone, "rollover"), nil)
}

// FinishZoneRollover destroys the old key. With force it does not wait for caches.
func (c *Client) FinishZoneRollover(ctx context.Context, zone string, force bool) (types.Zone, error) {
	return call[types.Zone](ctx, c, http.MethodDelete, route(zonesRoute, zone, "rollover")+"?force="+strconv.FormatBool(force), nil)
}

// PrepareZoneHandover returns the hash that an admin endorses to hand any zone over.
func (c *Client) PrepareZoneHandover(ctx context.Context, zone string, wanted types.ZoneHandover) (types.Hash, error) {
	return call[types.Hash](ctx, c, http.MethodPost, route(zonesRoute, zone, "admin", "handover"), wanted)
}

// PrepareZoneDeletion returns the hash that an admin endorses to delete any zone.
func (c *Client) PrepareZoneDeletion(ctx context.Context, zone string) (types.Hash, error) {
	return call[types.Hash](ctx, c, http.MethodPost, route(zonesRoute, zone, "admin", "delete"), nil)
}

// ZoneReserve returns a zone's signing keys, as they are encrypted to the admins.
func (c *Client) ZoneReserve(ctx context.Context, zone string) (types.Reserve, error) {
	return get[types.Reserve](ctx, c, route(zonesRoute, zone, "admin", "reserve"))
}

// PreserveZones has the node publish what members without rights wrote in zones, and returns what an admin must endorse.
func (c *Client) PreserveZones(ctx context.Context) (types.Endorsable, error) {
	return call[types.Endorsable](ctx, c, http.MethodPost, "/api/zone-archives", nil)
}
