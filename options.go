package edgevpn

import (
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/discovery"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/vpn"
)

func (m Mode) role() state.Role {
	return [...]state.Role{Kernel: state.RoleVPN, Userspace: state.RoleVPN, Relay: state.RoleNode, Client: state.RoleClient}[m]
}

func (o Ownership) mode() blockchain.Mode {
	return [...]blockchain.Mode{OwnershipEnforce: blockchain.Enforce, OwnershipObserve: blockchain.Observe, OwnershipOff: blockchain.Off}[o]
}

func (c Config) nodeOptions() []node.Option {
	options := append(c.Network.Options(),
		node.WithNetwork(c.Token), node.WithOffload(!c.Tunnel.NoOffload), node.WithMark(c.Mode == Kernel),
		node.WithOwnership(c.Ledger.Ownership.mode()), node.WithOwnershipTTL(c.Ledger.Lease), node.WithHeartbeat(c.Compat035.Heartbeat),
		node.WithTrust(trust.Options{Inbound: c.Access.Inbound, PeerGuard: c.Access.PeerGuard}), node.WithAdmission(c.Access.admit),
		node.WithWorkload(c.Access.Login), node.WithFlowLog(c.Access.FlowLog),
	)
	if c.Name != "" {
		options = append(options, node.WithName(c.Name))
	}
	return options
}

func (a Access) admit(p peer.ID) error {
	if slices.Contains(a.BlockPeers, p) || a.AllowPeers != nil && !slices.Contains(a.AllowPeers, p) {
		return errors.New("it is in --block-peers, or not in --allow-peers")
	}
	return nil
}

// Options returns n as options, for a program that makes a bare node itself.
func (n Network) Options() []node.Option {
	options := []node.Option{
		node.WithPort(n.Port), node.WithListen(n.Listen...), node.WithAnnounce(n.Announce...), node.WithBootstrapPeers(n.Bootstrap...),
		node.WithSearchInterval(n.SearchInterval), node.WithPortMapping(!n.NoPortMapping), node.WithRelay(!n.NoRelay, n.RelayRate),
		node.WithBlockedSubnets(n.BlockedSubnets...),
	}
	if len(n.BlockedPeers) > 0 {
		options = append(options, node.WithAdmission(func(p peer.ID) error {
			if slices.Contains(n.BlockedPeers, p) {
				return errors.New("it is in --blacklist")
			}
			return nil
		}))
	}
	if !n.NoDHT {
		options = append(options, node.WithDHT(discovery.NewDHT()))
	}
	if !n.NoMDNS {
		options = append(options, node.WithMDNS(&discovery.MDNS{}))
	}
	return options
}

func (t Tunnel) options() []vpn.Option {
	options := []vpn.Option{
		vpn.WithInterfaceName(t.Interface), vpn.WithInterfaceMTU(t.MTU), vpn.WithOffload(!t.NoOffload), vpn.NetLinkBootstrap(!t.Unmanaged),
		vpn.WithRekeyInterval(t.RekeyInterval), vpn.WithTimeout(t.Timeout.String()), vpn.WithStaticPeers(t.StaticPeers), vpn.WithMulticast(t.Multicast),
	}
	if t.Router.IsValid() {
		options = append(options, vpn.WithRouterAddress(t.Router.String()))
	}
	if t.Readers > 0 {
		options = append(options, vpn.WithConcurrency(t.Readers))
	}
	return options
}
