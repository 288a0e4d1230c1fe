package lab

import (
	"fmt"

	"github.com/vishvananda/netlink"
)

// Tap plugs a tap device into the network, for a virtual machine. It returns
// the device's name, and the host on which the emulator must run to open it.
func (n *Net) Tap() (name string, on *Host) {
	n.lab.t.Helper()
	name = fmt.Sprint("tap", n.lab.next())
	n.bridge.Run("ip", "tuntap", "add", name, "mode", "tap")
	n.bridge.Run("ip", "link", "set", name, "master", bridgeName)
	n.bridge.withLink(name, netlink.LinkSetUp)
	return name, n.bridge
}
