// Package userspace puts a node on the overlay with no interface and no
// privileges. A Go program gets Listen and Dial on overlay addresses; for other
// programs, Serve runs a proxy into the mesh and forwards ports to loopback.
package userspace

import (
	"context"
	"errors"
	"sync"

	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/services/address"
	"github.com/mudler/edgevpn/pkg/services/overlay"
	"github.com/mudler/edgevpn/pkg/services/routes"
	"github.com/mudler/edgevpn/pkg/vpn"
	"github.com/mudler/edgevpn/pkg/vpn/netstack"
)

// Config holds the settings of Join. The zero value takes an automatic address and uses no routes.
type Config struct {
	Address address.Config
	Routes  routes.Config
}

// Network is an overlay network with a tunnel and a stack of its own.
type Network struct {
	*overlay.Network

	life  context.Context
	close func() error
}

// Join gives a node that has started its overlay addresses and its name. Close
// the network before the node. A program that needs no node of its own making
// is better served by edgevpn.Start.
func Join(n *node.Node, c Config) (*Network, error) {
	stack, err := netstack.New(vpn.DefaultMTU)
	if err != nil {
		return nil, err
	}
	tunnel, err := vpn.Open(vpn.WithStack(stack))
	if err != nil {
		return nil, errors.Join(err, stack.Close())
	}
	life, stop := overlay.UntilRefused(n)
	w := &Network{life: life}
	w.close = sync.OnceValue(func() (err error) {
		if stop(); w.Network != nil {
			err = w.Network.Close()
		}
		return errors.Join(err, tunnel.Close(), stack.Close())
	})
	if err = tunnel.Start(n); err == nil {
		w.Network, err = overlay.Start(life, n, tunnel, stack, c.Address)
	}
	if err == nil {
		err = w.Routes.Configure(c.Routes)
	}
	if err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

// Err returns why the node's invite was refused, or net.ErrClosed after Close,
// or else nil. Dial, Listen and each listener's Accept then fail with it too.
func (w *Network) Err() error { return context.Cause(w.life) }

// Close stops what Join started, and with it every connection and listener.
func (w *Network) Close() error { return w.close() }
