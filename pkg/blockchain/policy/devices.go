package policy

import (
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// DeviceIn returns the device that a value of the machines or the names bucket is for, or "".
func DeviceIn(value entry.Data) protocol.DeviceRef {
	var v struct{ Device protocol.DeviceRef }
	_ = value.Unmarshal(&v) // what is unreadable names none
	return v.Device
}

func isDevice(value entry.Data) bool { return DeviceIn(value) != "" }
