package client

import (
	"context"
	"net/http"
	"net/url"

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
