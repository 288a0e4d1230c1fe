package trust

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain"
	ledgerpolicy "github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// Why a WireGuard device is no member.
var (
	ErrNoGateway     = errors.New("the policy does not list its gateway under grants.gateways")
	ErrDeviceRevoked = errors.New("an admin has revoked it")
)

// device returns a WireGuard device as the rules see it, or why it is no member.
func (v *view) device(id peer.ID) (policy.Member, error) {
	if v.roster.Revocation(id) != nil {
		return policy.Member{}, ErrDeviceRevoked
	}
	at, _ := protocol.GatewayOf(id)
	if gateway, isMember := v.access.Members[at]; isMember && !gateway.IsGuest() {
		if device, granted := v.policy.Device(id, gateway); granted {
			return device, nil
		}
	}
	return policy.Member{}, ErrNoGateway
}

func (v *view) deviceMember(id peer.ID) (policy.Member, bool) {
	m, err := v.device(id)
	return m, err == nil
}

// holder returns whom an entry is for: its owner, or a device that the owner may have.
func (v *view) holder(e blockchain.Entry) (peer.ID, error) {
	if e.Bucket != protocol.MachinesBucket && e.Bucket != protocol.NamesBucket {
		return e.Owner, nil
	}
	named := ledgerpolicy.DeviceIn(e.Value)
	if named == "" {
		return e.Owner, nil
	}
	id, own := named.Of(e.Owner)
	if !own {
		return "", errors.New("the device is not its writer's")
	}
	_, err := v.device(id)
	return id, err
}

// AdmitDevice returns why a WireGuard device is no member, or nil. In an open network all are.
func (g *Guard) AdmitDevice(id peer.ID) error {
	if g.managed == nil {
		return nil
	}
	_, err := g.managed.view.Load().device(id)
	return err
}

// MayBeGateway reports whether a member may have WireGuard devices. In an open network all may.
func (g *Guard) MayBeGateway(p peer.ID) bool { return g.may(p, policy.Grants.MayBeGateway) }

// noteDevices takes the devices' names from the ledger, where they wait for a gateway that is away.
func (m *managed) noteDevices(ledger *blockchain.Ledger, machines *blockchain.Decoder[protocol.Machine]) {
	names := map[peer.ID]string{}
	for record, machine := range machines.All(ledger.Bucket(protocol.MachinesBucket)) {
		if machine == nil || protocol.CheckHostLabel(machine.Hostname) != nil {
			continue
		}
		if id, ok := machine.Device.Of(record.Owner); ok {
			names[id] = machine.Hostname
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.names, func(id peer.ID, _ string) bool { _, isDevice := protocol.GatewayOf(id); return isDevice })
	maps.Copy(m.names, names)
}

// ListWithDevices is List, and then the WireGuard devices that are members, by name.
func (d *Directory) ListWithDevices() []Listing {
	var devices []Listing
	for id, name := range d.names {
		if at, isDevice := protocol.GatewayOf(id); isDevice {
			if m, err := d.device(id); err == nil {
				gateway, _ := d.roster.Member(at)
				devices = append(devices, Listing{ID: id, Name: name, Membership: Admitted, Tags: append([]string{}, m.Tags...), Since: time.UnixMilli(gateway.Since).UTC()})
			}
		}
	}
	slices.SortFunc(devices, func(a, b Listing) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return append(d.List(), devices...)
}

// namedByAdmin reports whether a key is an admin's, or a device's that got its name on an admin's node.
func (d *Directory) namedByAdmin(l Listing) bool {
	gateway, isDevice := protocol.GatewayOf(l.ID)
	return l.Admin || isDevice && d.roster.Appointment(gateway) != nil
}

// namedHere reports whether id is this node, or one of its devices.
func (d *Directory) namedHere(id peer.ID) bool {
	gateway, _ := protocol.GatewayOf(id)
	return cmp.Or(gateway, id) == d.Self()
}
