package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/mudler/edgevpn/api/types"
)

const zonesRoute = "/api/zones"

// Zones lists the network's zones.
func (c *Client) Zones(ctx context.Context) ([]types.Zone, error) {
	return get[[]types.Zone](ctx, c, zonesRoute)
}

// Zone describes one zone.
func (c *Client) Zone(ctx context.Context, zone string) (types.Zone, error) {
	return get[types.Zone](ctx, c, route(zonesRoute, zone))
}

// CreateZone makes the node the owner of a new zone.
func (c *Client) CreateZone(ctx context.Context, zone types.NewZone) (types.Zone, error) {
	return call[types.Zone](ctx, c, http.MethodPost, zonesRoute, zone)
}

// DeleteZone removes a zone that the node owns, with its records and keys.
func (c *Client) DeleteZone(ctx context.Context, zone string) error {
	return c.do(ctx, http.MethodDelete, route(zonesRoute, zone), nil)
}

// ImportZone writes the record sets of a zone file. With replace, it deletes all others.
func (c *Client) ImportZone(ctx context.Context, zone string, file []byte, replace bool) (types.Imported, error) {
	return call[types.Imported](ctx, c, postOrPut(replace), route(zonesRoute, zone, "file"), document{"text/dns", file})
}

// ExportZone returns a zone file.
func (c *Client) ExportZone(ctx context.Context, zone string) ([]byte, error) {
	return c.read(ctx, http.MethodGet, route(zonesRoute, zone, "file"), nil)
}

// ZoneRecords lists a zone's records of the name and the type selected, or of any.
func (c *Client) ZoneRecords(ctx context.Context, zone string, sel types.Selection) ([]types.ZoneRecord, error) {
	return get[[]types.ZoneRecord](ctx, c, recordsRoute(zone, sel))
}

// WriteZoneRecords adds records to their set, or replaces it, and returns the whole of it.
func (c *Client) WriteZoneRecords(ctx context.Context, zone string, sel types.Selection, replace bool) ([]types.ZoneRecord, error) {
	return call[[]types.ZoneRecord](ctx, c, postOrPut(replace), route(zonesRoute, zone, "records"), sel)
}

// DeleteZoneRecords deletes the records given, or without data their set, or without a type all that the name has.
func (c *Client) DeleteZoneRecords(ctx context.Context, zone string, sel types.Selection) error {
	return c.do(ctx, http.MethodDelete, recordsRoute(zone, sel), nil)
}

// SetZoneRole gives a member, by name or peer ID, a role in a zone, or takes it away.
func (c *Client) SetZoneRole(ctx context.Context, zone string, role types.ZoneRole, member string, holds bool) (types.Zone, error) {
	return call[types.Zone](ctx, c, putOrDelete(holds), route(zonesRoute, zone, string(role)+"s", member), nil)
}

// AddZoneKey gives a zone a TSIG key.
func (c *Client) AddZoneKey(ctx context.Context, zone string, key types.NewZoneKey) (types.Zone, error) {
	return call[types.Zone](ctx, c, http.MethodPost, route(zonesRoute, zone, "keys"), key)
}

// RemoveZoneKey destroys a TSIG key.
func (c *Client) RemoveZoneKey(ctx context.Context, zone, key string) (types.Zone, error) {
	return call[types.Zone](ctx, c, http.MethodDelete, route(zonesRoute, zone, "keys", key), nil)
}

// SetZoneSigned gives a zone a signing key, unless it has one, or destroys that.
func (c *Client) SetZoneSigned(ctx context.Context, zone string, signed bool) (types.Zone, error) {
	return call[types.Zone](ctx, c, putOrDelete(signed), route(zonesRoute, zone, "dnssec"), nil)
}

func recordsRoute(zone string, sel types.Selection) string {
	return route(zonesRoute, zone, "records") + "?" + url.Values{"name": {sel.Name}, "type": {sel.Type}, "data": sel.Data}.Encode()
}

func postOrPut(replace bool) string {
	if replace {
		return http.MethodPut
	}
	return http.MethodPost
}

func putOrDelete(wanted bool) string {
	if wanted {
		return http.MethodPut
	}
	return http.MethodDelete
}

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
