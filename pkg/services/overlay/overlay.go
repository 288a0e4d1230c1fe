// Package overlay makes a node with a tunnel into a host of the network: it
// takes an address, publishes the node's name, applies routes, and follows the
// policy's settings. Programs dial and listen through it.
package overlay

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/services/address"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/services/routes"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/vpn"
	"github.com/mudler/edgevpn/pkg/vpn/netstack"
)

// Network is the overlay as one node sees it.
type Network struct {
	Tunnel *vpn.VPN
	Stack  *netstack.Stack // nil if the tunnel has an interface on the host
	Names  *dns.Registry
	Routes *routes.Service

	life     context.Context
	node     *node.Node
	address  *address.Service
	unfollow func()
}

// Start takes a node and its tunnel, which have started, and the tunnel's stack
// if it has one. The caller closes those after the network, and configures Routes.
// When life ends, its cause is the error of Dial and Listen, and of each listener.
func Start(life context.Context, n *node.Node, tunnel *vpn.VPN, stack *netstack.Stack, c address.Config) (w *Network, err error) {
	w = &Network{Tunnel: tunnel, Stack: stack, life: life, node: n}
	if stack != nil {
		c.LANs = address.NoLANs
	}
	if w.address, err = address.Start(n, tunnel, c); err != nil {
		return nil, err
	}
	if w.Names, err = dns.Join(n, w.address); err != nil {
		return nil, errors.Join(err, w.address.Close())
	}
	if w.Routes, err = routes.Start(n, tunnel, w.Names); err != nil {
		return nil, errors.Join(err, w.Names.Close(), w.address.Close())
	}
	w.unfollow = FollowPolicy(n, func(s policy.Settings) {
		if err := errors.Join(w.address.SetSubnet(s.Subnet), w.Names.SetSuffixes(s.Suffixes)); err != nil {
			n.Logger().Warn("cannot follow the policy's settings", zap.Error(err))
		}
	})
	return w, nil
}

// Close stops what Start started.
func (w *Network) Close() error {
	w.unfollow()
	return errors.Join(w.Routes.Close(), w.Names.Close(), w.address.Close())
}

// Addresses returns the node's overlay addresses. The IPv4 one comes first, once it has been claimed.
func (w *Network) Addresses() []netip.Addr { return w.Tunnel.Addresses() }

// PickAddress returns a free address for one of the node's WireGuard devices.
func (w *Network) PickAddress(device peer.ID, avoid func(netip.Addr) bool) (netip.Addr, error) {
	return w.address.PickFor(device, avoid)
}

// Ready returns why the node has no address yet, or nil.
func (w *Network) Ready() error { return w.address.Ready() }

// Warnings returns the lasting faults of the address, the names and the routes.
func (w *Network) Warnings() []health.Warning {
	return slices.Concat(w.address.Warnings(), w.Names.Warnings(), w.Routes.Warnings())
}

// Member is who has an overlay address.
type Member struct {
	ID peer.ID
	// Name is the member's label in DNS. No other live member has it, but members
	// choose their own, so grant access by ID, Tags or User.
	Name string
	// Tags are those that admins have given it. An open network has none.
	Tags []string
	// User is the email address, in lower case, of the person that it belongs to, or "".
	User string
}

// WhoIs returns the member with an overlay address, which may have a port, as
// the remote address of a connection does. The tunnel takes packets from such
// an address only from that member. A host behind a subnet router is no member.
func (w *Network) WhoIs(remote string) (Member, error) {
	addr, err := netip.ParseAddr(remote)
	if withPort, noPort := netip.ParseAddrPort(remote); noPort == nil {
		addr = withPort.Addr()
	} else if err != nil {
		return Member{}, fmt.Errorf("%.64q is not an IP address: give a connection's remote address", remote)
	}
	id, found := w.Tunnel.Owner(addr.Unmap())
	var member policy.Member
	if found && w.node.Network().Managed() {
		member, found = w.node.Trust().Access().Member(id)
	}
	if !found {
		return Member{}, fmt.Errorf("no live member has the address %s", addr)
	}
	return Member{ID: id, Name: w.Names.Directory().HostName(id), Tags: slices.Clone(member.Tags), User: member.User}, nil
}
