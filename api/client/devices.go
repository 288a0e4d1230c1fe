package client

import (
	"context"
	"net/http"

	"github.com/mudler/edgevpn/api/types"
)

// Devices lists the network's WireGuard devices.
func (c *Client) Devices(ctx context.Context) ([]types.Device, error) {
	return get[[]types.Device](ctx, c, "/api/devices")
}

// AddDevice makes the node a device's gateway. It needs the control socket.
func (c *Client) AddDevice(ctx context.Context, d types.NewDevice) (types.DeviceConfig, error) {
	return call[types.DeviceConfig](ctx, c, http.MethodPost, "/api/devices", d)
}

// RemoveDevice removes one of the node's devices. It needs the control socket.
func (c *Client) RemoveDevice(ctx context.Context, name string) error {
	return c.do(ctx, http.MethodDelete, route("/api/devices", name), nil)
}
