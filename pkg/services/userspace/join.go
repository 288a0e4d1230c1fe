package userspace

import (
	"errors"
	"slices"

	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/services/address"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/services/routes"
	"github.com/mudler/edgevpn/pkg/vpn"
	"github.com/mudler/edgevpn/pkg/vpn/netstack"
)

// Config holds the settings of Join. The zero value takes an automatic address and uses no routes.
type Config struct {
	Address address.Config
	Routes  routes.Config
}

// NoLANs is address.Config's LANs for a stack, whose addresses cannot clash with the host's.
func NoLANs(string) (address.LANs, error) { return nil, nil }

// Join gives a node that has started its overlay addresses and its name. Close
// the network before the node.
func Join(n *node.Node, c Config) (*Network, error) {
	network := new(Network)
	if err := network.start(n, c); err != nil {
		return nil, errors.Join(err, network.Close())
	}
	return network, nil
}

func (w *Network) start(n *node.Node, c Config) (err error) {
	if w.Stack, err = netstack.New(vpn.DefaultMTU); err != nil {
		return err
	}
	w.started = append(w.started, w.Stack)
	if w.Tunnel, err = vpn.Open(vpn.WithStack(w.Stack)); err != nil {
		return err
	}
	w.started = append(w.started, w.Tunnel)
	if err := w.Tunnel.Start(n); err != nil {
		return err
	}
	c.Address.LANs = NoLANs
	held, err := address.Start(n, w.Tunnel, c.Address)
	if err != nil {
		return err
	}
	w.started = append(w.started, held)
	names, err := dns.Join(n, held)
	if err != nil {
		return err
	}
	w.Names, w.started = names, append(w.started, names)
	if w.Routes, err = routes.Start(n, w.Tunnel, names); err != nil {
		return err
	}
	w.started = append(w.started, w.Routes)
	return w.Routes.Configure(c.Routes)
}

// Close stops what Join started, and with it every connection and listener.
func (w *Network) Close() (err error) {
	for _, part := range slices.Backward(w.started) {
		err = errors.Join(err, part.Close())
	}
	w.started = nil
	return err
}
