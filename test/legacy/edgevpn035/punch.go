package main

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// punchLate runs libp2p's hole punching, which begins only when the host knows
// a public address, and hides those from it until the first circuit has come.
func punchLate(h host.Host) error {
	basic, ok := h.(interface {
		IDService() identify.IDService
		AllAddrs() []ma.Multiaddr
	})
	if !ok {
		return errors.New("the host has no identify service")
	}
	var called atomic.Bool
	h.Network().Notify(&network.NotifyBundle{ConnectedF: func(_ network.Network, c network.Conn) {
		called.CompareAndSwap(false, c.Stat().Limited)
	}})
	_, err := holepunch.NewService(h, basic.IDService(), func() []ma.Multiaddr {
		return slices.DeleteFunc(basic.AllAddrs(), func(addr ma.Multiaddr) bool { return !called.Load() || !manet.IsPublicAddr(addr) })
	})
	return err
}
