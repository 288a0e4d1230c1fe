package api

import (
	"cmp"
	"errors"
	"net/http"
	"net/netip"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/devices"
	"github.com/mudler/edgevpn/pkg/trust"
)

var errNoGateway = errors.New("this node has no tunnel: devices belong to one that runs the VPN")

func (s *Server) deviceRoutes() []route {
	return []route{
		{pattern: "GET /api/devices", handle: answer(s.listDevices)},
		// Whoever can add a device can let anybody into the network.
		{pattern: "POST /api/devices", handle: s.addDevice, controlOnly: true},
		{pattern: "DELETE /api/devices/{name}", handle: s.removeDevice, controlOnly: true},
	}
}

// listDevices returns this node's devices and those that the ledger shows of others, by name.
func (s *Server) listDevices() []types.Device {
	all := []types.Device{}
	if s.devices != nil {
		all = append(all, s.devices.List()...)
	}
	for _, r := range s.ledger.Bucket(protocol.MachinesBucket) {
		var machine protocol.Machine
		address, err := netip.ParseAddr(r.Key)
		if r.Owner == s.node.ID() || err != nil || r.Value.Unmarshal(&machine) != nil || protocol.CheckHostLabel(machine.Hostname) != nil {
			continue
		}
		if id, isDevice := machine.Device.Of(r.Owner); isDevice {
			all = append(all, types.Device{
				ID: types.PeerID(id), Name: machine.Hostname, Gateway: types.PeerID(r.Owner), Live: s.ledger.IsOwnerLive(r.Owner),
				Addresses: []netip.Addr{address, protocol.DerivedAddress(s.node.Network().ID(), []byte(id))},
			})
		}
	}
	for i, d := range all {
		member, _ := s.node.Trust().Access().Member(peer.ID(d.ID))
		all[i].DNSName, all[i].Tags = s.dnsName(peer.ID(d.ID)), orEmpty(member.Tags)
	}
	slices.SortFunc(all, func(a, b types.Device) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return all
}

// devicePeers returns the devices as rows among the members.
func (s *Server) devicePeers() (peers []types.Peer) {
	for _, d := range s.listDevices() {
		peers = append(peers, types.Peer{
			ID: d.ID, Name: d.Name, DNSName: d.DNSName, Addresses: d.Addresses, Live: d.Live, RxBytes: d.RxBytes, TxBytes: d.TxBytes,
			State: s.stateOf(peer.ID(d.ID), d.Live),
			Route: types.Route{Path: types.PathGateway, Via: d.Gateway, Endpoint: d.Endpoint},
		})
	}
	return peers
}

func (s *Server) addDevice(w http.ResponseWriter, r *http.Request) error {
	request, err := decode[types.NewDevice](r)
	if err != nil {
		return err
	} else if s.devices == nil {
		return refused(errNoGateway)
	}
	config, err := s.devices.Add(r.Context(), request)
	if errors.Is(err, devices.ErrInvalid) {
		return fail(http.StatusBadRequest, err)
	} else if err != nil {
		return refused(err)
	}
	return reply(w, config)
}

func (s *Server) removeDevice(w http.ResponseWriter, r *http.Request) error {
	if s.devices == nil {
		return refused(errNoGateway)
	}
	err := s.devices.Remove(r.PathValue("name"))
	if errors.Is(err, devices.ErrNoDevice) { // by the name that this node gave it
		who, unsure := s.node.Finder().Find(r.PathValue("name"), trust.ToRemove)
		if gateway, _ := protocol.GatewayOf(who.ID); gateway == s.node.ID() {
			err = s.devices.Remove(who.ID.String())
		} else if _, ambiguous := errors.AsType[trust.AmbiguousError](unsure); ambiguous {
			return notFound(unsure)
		}
	}
	if errors.Is(err, devices.ErrNoDevice) {
		return fail(http.StatusNotFound, err)
	}
	return accept(w, err)
}
