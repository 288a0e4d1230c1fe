package platform

import (
	"context"

	"github.com/godbus/dbus/v5"
)

// keepFromNetworkManager has NetworkManager leave an interface alone, as `nmcli device set NAME managed no`
// does. It would take it down at a suspend, and replace its DNS settings. The setting goes with the interface.
func keepFromNetworkManager(name string) *follower {
	const (
		manager = "org.freedesktop.NetworkManager"
		object  = "/org/freedesktop/NetworkManager"
	)
	var told dbus.ObjectPath
	return follow(busService{name: manager, object: object, signal: "DeviceAdded", apply: func(ctx context.Context, bus *dbus.Conn) error {
		var path dbus.ObjectPath
		err := bus.Object(manager, object).CallWithContext(ctx, manager+".GetDeviceByIpIface", dbus.FlagNoAutoStart, name).Store(&path)
		if isRefusal(err, manager+".UnknownDevice") { // the signal follows
			return nil
		} else if err != nil {
			return err
		}
		// A new device is unmanaged too, but only until it has an address.
		device := bus.Object(manager, path)
		if managed, err := busProperty[bool](ctx, device, manager+".Device", "Managed"); err != nil || !managed && path == told {
			return err
		}
		err = device.CallWithContext(ctx, "org.freedesktop.DBus.Properties.Set", dbus.FlagNoAutoStart, manager+".Device", "Managed", dbus.MakeVariant(false)).Err
		if err == nil {
			told = path
		}
		return err
	}})
}
