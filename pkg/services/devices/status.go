package devices

import (
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node"
)

// List returns this node's own devices.
func (s *Service) List() (all []types.Device) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var sessions map[types.WireGuardKey]session
	if s.port != nil {
		sessions = s.port.sessions()
	}
	for _, d := range s.stored.Devices {
		last := sessions[d.Key]
		all = append(all, types.Device{
			ID: types.PeerID(s.id(d)), Name: d.Name, Addresses: s.addresses(d), Gateway: types.PeerID(s.node.ID()),
			PublicKey: d.Key, Exit: d.Exit, Problem: s.problem(d),
			Live: last.open(), Endpoint: last.endpoint, Handshake: last.handshake, RxBytes: last.received, TxBytes: last.sent,
		})
	}
	return all
}

// problem says why a device is not on the network, or returns "".
func (s *Service) problem(d device) string {
	if err := s.node.Trust().AdmitDevice(s.id(d)); err != nil {
		return err.Error()
	}
	if s.holder(s.addressKey(d)) != s.id(d) {
		return fmt.Sprintf("its address %s is another's", d.Address)
	}
	if own := s.network.Tunnel.Overlay(); len(own) > 0 && own[0].Addr().Is4() && !own[0].Contains(d.Address) {
		return fmt.Sprintf("its address %s is outside the subnet %s", d.Address, own[0].Masked())
	}
	return ""
}

// Warnings lists what keeps devices off the network. Of each kind it gives the first.
func (s *Service) Warnings() (warnings []health.Warning) {
	warn := func(code, format string, args ...any) {
		if !slices.ContainsFunc(warnings, func(w health.Warning) bool { return w.Code == code }) {
			warnings = append(warnings, health.Warning{Code: code, Message: fmt.Sprintf(format, args...)})
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.damaged != nil {
		warn("devices-failed", "%v, so this node serves no WireGuard device: restore it from a backup or delete it, and restart the node", s.damaged)
	} else if s.failure != nil {
		warn("devices-failed", "cannot serve the WireGuard devices, and keeps trying: %v", s.failure)
	}
	now, how := endpoint{}, unreachable
	if s.port != nil {
		now, how = findEndpoint(node.PartsOf(s.node).Reach.Whereabouts(), s.stored.Port, *s.port.mapped.Load())
	}
	for _, d := range s.stored.Devices {
		switch problem := s.problem(d); {
		case problem != "":
			warn("device-unusable", "the device %s is off the network, because %s: `edgevpn device remove %[1]s` forgets it, and lets you add it again", d.Name, problem)
		case d.Found.IsValid() && how == reachable && d.Found.String() != now.String():
			warn("device-endpoint", "the device %s was told to call %s, and this node is now at %s: add it again, best with a DNS name as --endpoint", d.Name, d.Found, now)
		case d.Exit != "" && !s.offersExit(peer.ID(d.Exit)):
			warn("device-exit", "the exit %s is offline or offers none, so the device %s does not reach the internet: start it with --advertise-exit",
				s.describe([]peer.ID{peer.ID(d.Exit)}), d.Name)
		}
	}
	return warnings
}
