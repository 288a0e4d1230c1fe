package vpn

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	ledgerpolicy "github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/filter"
	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

// A WireGuard device's packets travel in its gateway's sessions. The source
// address says that they are the device's, and the rules then go by the device's
// ID. The gateway filters what is sent to its devices, in their place.

// DevicePort leads to this node's devices. It is used by several goroutines at once.
type DevicePort interface {
	// Write takes a copy of p, which it may overwrite, and reports whether it could.
	Write(p *packet.Packet) bool
	// Flush ends a batch.
	Flush()
}

// Devices are the WireGuard devices of which this node is the gateway.
type Devices struct {
	Port DevicePort
	// Exits holds each device, with the member that takes its traffic for the internet, or "".
	Exits map[peer.ID]peer.ID
}

// ownDevice is one of them, in one table of routes.
type ownDevice struct {
	id      peer.ID
	port    DevicePort
	filter  *filter.Filter // nil where there can be no rules
	exit    *remote
	ownExit bool // this host is its exit
}

// otherDevice is a device of another member.
type otherDevice struct {
	id      peer.ID
	gateway *remote
}

// deviceRoutes is the part of routes that holds the devices, by address.
type deviceRoutes struct {
	ownDevices   map[netip.Addr]*ownDevice
	otherDevices map[netip.Addr]otherDevice
	devicePort   DevicePort
}

// deviceState is what the tables are made from. VPN.addressMu guards it.
type deviceState struct {
	Devices
	filters map[peer.ID]*filter.Filter
}

// WithDeviceCheck has the tunnel deal only with those of other members' devices that check lets pass.
func WithDeviceCheck(check func(peer.ID) error) Option {
	return set(true, nil, func(c *Config) { c.checkDevice = check })
}

// SetDevices replaces this node's devices. Each is reached at the addresses that
// the ledger gives it. The caller leaves d as it is.
func (v *VPN) SetDevices(d Devices) {
	v.addressMu.Lock()
	defer v.addressMu.Unlock()
	before := v.devices.filters
	v.devices = deviceState{d, map[peer.ID]*filter.Filter{}}
	for id := range d.Exits {
		if kept := before[id]; kept != nil {
			v.devices.filters[id] = kept
			delete(before, id)
		} else if v.filter != nil {
			v.devices.filters[id] = v.filter.For(id)
		}
	}
	v.publishRoutesLocked()
	for _, removed := range before {
		removed.Forget(func(peer.ID) bool { return true })
	}
}

// sweepFlows frees those that have expired, and those of devices that the ledger no longer has. The
// rules take any device of a gateway for a member, so one that kept making them could fill the memory.
func (v *VPN) sweepFlows() {
	listed := map[peer.ID]bool{}
	for _, r := range v.ledger.Bucket(protocol.MachinesBucket) {
		listed[ledgerpolicy.DeviceIn(r.Value).Or(r.Owner)] = true
	}
	gone := func(id peer.ID) bool { _, isDevice := protocol.GatewayOf(id); return isDevice && !listed[id] }
	v.addressMu.Lock()
	filters := slices.AppendSeq([]*filter.Filter{v.filter}, maps.Values(v.devices.filters))
	v.addressMu.Unlock()
	for _, f := range filters {
		f.Forget(gone)
		f.Sweep()
	}
}

// addDevices puts the devices in a table that has the members, given the address that the ledger holds for each.
func (v *VPN) addDevices(t *routes, claims map[netip.Addr]peer.ID, live map[peer.ID]bool) {
	t.ownDevices, t.otherDevices = map[netip.Addr]*ownDevice{}, map[netip.Addr]otherDevice{}
	for claimed, id := range claims {
		v.addDevice(t, claimed, id, live)
	}
}

func (v *VPN) addDevice(t *routes, claimed netip.Addr, id peer.ID, live map[peer.ID]bool) {
	gateway, _ := protocol.GatewayOf(id)
	for _, addr := range []netip.Addr{claimed, protocol.DerivedAddress(v.network, []byte(id))} {
		switch usable := t.isOverlay(addr) && !t.isOwn(addr) && t.owners[addr] == nil; {
		case gateway == v.node.ID():
			if exit, attached := v.devices.Exits[id]; attached && usable {
				d := &ownDevice{id: id, port: v.devices.Port, filter: v.devices.filters[id], ownExit: exit == gateway}
				if live[exit] {
					d.exit = v.remotes.get(v.network, exit)
				}
				t.ownDevices[addr], t.devicePort = d, d.port
			}
		case live[gateway]:
			// Even at an address that is of no use here, the device must not pass for its gateway.
			r := v.remotes.get(v.network, gateway)
			t.otherDevices[addr] = otherDevice{id, r}
			if usable && (v.config.checkDevice == nil || v.config.checkDevice(id) == nil) {
				t.owners[addr] = r
			}
		}
	}
}

// memberAt returns who is at an address that is reached through r: one of its devices, or else r.
func (t *routes) memberAt(addr netip.Addr, r *remote) peer.ID {
	if d := t.otherDevices[addr]; d.gateway == r {
		return d.id
	}
	return r.id
}

// filterAt returns the filter of whoever sends from an address: one of this node's devices, or else the host.
func (v *VPN) filterAt(t *routes, source netip.Addr) *filter.Filter {
	if d := t.ownDevices[source]; d != nil {
		return d.filter
	}
	return v.filter
}

// deviceFor returns the device of this node that a packet is for, or nil.
func (v *VPN) deviceFor(p *packet.Packet) *ownDevice {
	t := v.routes.Load()
	if t.devicePort == nil {
		return nil
	}
	_, destination := p.Addresses()
	return t.ownDevices[destination]
}

// vouchesTo is vouches for a packet to a device, whose exit is not its gateway's.
func (t *routes) vouchesTo(d *ownDevice, sender *remote, source netip.Addr) bool {
	if !t.isBeyond(source) {
		return t.vouches(sender, source)
	}
	back, _ := t.nextHop(d, source)
	routers, _ := t.routers.findSubnet(source)
	return back == sender || back != nil && slices.Contains(routers, sender)
}

// peerToDevice passes a peer's packet on to a device, and reports whether it may enter.
func (v *VPN) peerToDevice(from *remote, d *ownDevice, p *packet.Packet) bool {
	t := v.routes.Load()
	source, _ := p.Addresses()
	if !t.vouchesTo(d, from, source) {
		v.counters.add(dropSource, 1)
		return false
	}
	return v.toDevice(t.memberAt(source, from), d, p)
}

// hostToDevice passes a packet of the host's on to a device. It checks the source as a member
// would, or whatever the host forwards could have the gateway's access under any member's address.
func (v *VPN) hostToDevice(d *ownDevice, p *packet.Packet) {
	t := v.routes.Load()
	source, _ := p.Addresses()
	if back, toHost := t.nextHop(d, source); !toHost && (!d.ownExit || back != nil || !t.isBeyond(source)) {
		v.counters.add(dropSource, 1)
		return
	}
	if v.filter != nil {
		v.filter.Outbound(d.id, p.Data, false)
	}
	v.toDevice(v.node.ID(), d, p)
}

func (v *VPN) toDevice(from peer.ID, d *ownDevice, p *packet.Packet) bool {
	if d.filter != nil && !d.filter.Inbound(from, p.Data, false) {
		v.counters.add(dropFiltered, 1)
		return false
	}
	v.observe(p)
	if v.clamp(p); !d.port.Write(p) {
		v.counters.add(dropWriteFailed, 1)
	}
	return true
}

func (v *VPN) flushDevices() {
	if port := v.routes.Load().devicePort; port != nil {
		port.Flush()
	}
}

// note shows the device's filter a packet that the device sends, so that it lets the answers in.
func (d *ownDevice) note(to peer.ID, p *packet.Packet, routed bool) {
	if d.filter != nil {
		d.filter.Outbound(to, p.Data, routed)
	}
}
