package platform

import (
	"net"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
)

func TestOnlyInterfacesOfContainersAndVirtualMachinesLeadInside(t *testing.T) {
	const bridgeIndex, sameNamespace = 7, -1
	link := func(kind, name string, master, namespace int) netlink.Link {
		return &netlink.GenericLink{LinkType: kind, LinkAttrs: netlink.LinkAttrs{Name: name, MasterIndex: master, NetNsID: namespace}}
	}
	container, machine := link("veth", "veth1a2b3c4", bridgeIndex, 1), link("tuntap", "vnet0", bridgeIndex, sameNamespace)
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "br0", Index: bridgeIndex}}
	for name, c := range map[string]struct {
		link  netlink.Link
		ports []netlink.Link
		want  bool
	}{
		"a bridge of containers":            {bridge, []netlink.Link{container, machine, link("device", "enp1s0", 0, sameNamespace)}, true},
		"one that holds a network card":     {bridge, []netlink.Link{container, link("device", "enp1s0", bridgeIndex, sameNamespace)}, false},
		"one that holds a VLAN":             {bridge, []netlink.Link{machine, link("vlan", "enp1s0.5", bridgeIndex, sameNamespace)}, false},
		"one that holds a container's own":  {bridge, []netlink.Link{container, link("veth", "eth0", bridgeIndex, 0)}, false},
		"one that is patched to another":    {bridge, []netlink.Link{link("veth", "patch", bridgeIndex, sameNamespace)}, false},
		"one that may yet get a card":       {bridge, nil, false},
		"a pod's veth":                      {link("veth", "cali0123456789a", 0, 1), nil, true},
		"the uplink of a container":         {link("veth", "eth0", 0, 0), nil, false},
		"a card that is named like a pod's": {link("device", "eni0123456789a", 0, sameNamespace), nil, false},
	} {
		if got := leadsInside(c.link, c.ports); got != c.want {
			t.Errorf("%s leads inside: %v", name, got)
		}
	}
}

func TestHalfADefaultRouteMakesAnUplinkToo(t *testing.T) {
	bridge := Interface{Interface: net.Interface{Name: "br0"}}
	for to, want := range map[string]bool{"0.0.0.0/0": true, "0.0.0.0/1": true, "::/1": true, "172.17.0.0/16": false} {
		routes := []Route{{To: netip.MustParsePrefix(to), Interface: "br0"}, {To: netip.MustParsePrefix("::/0"), Interface: "eth0"}}
		if got := bridge.isUplink(routes); got != want {
			t.Errorf("with a route to %s, it is an uplink: %v", to, got)
		}
	}
}
