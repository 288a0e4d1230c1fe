package devices

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/vpn"
)

// DefaultPort is WireGuard's usual one. If it is taken when the first device is added, another will do.
const DefaultPort = 51820

// port is WireGuard on an open UDP port, and the router's mapping for that.
type port struct {
	*wireGuard
	mapped atomic.Pointer[netip.AddrPort] // never nil
	asked  chan struct{}                  // closed once the router has answered, or has not
	unmap  func()
}

// openPortLocked opens the first of these ports that is free, and notes which. 0 stands for any.
func (s *Service) openPortLocked(candidates ...uint16) error {
	w, err := newWireGuard(s.network.Tunnel, s.stored.Key, resolver{&s.resolver}, s.log)
	if err != nil {
		return err
	}
	number, err := w.listen(candidates, s.network.Stack == nil)
	if err != nil {
		w.close()
		return fmt.Errorf("open UDP port %d, at which the devices call: %w", candidates[0], err)
	}
	p := &port{wireGuard: w, asked: make(chan struct{})}
	p.mapped.Store(new(netip.AddrPort))
	answered := sync.OnceFunc(func() { close(p.asked) })
	p.unmap = wake.Go(context.Background(), func(ctx context.Context) {
		node.PartsOf(s.node).Reach.MapUDP(ctx, number, func(at netip.AddrPort) {
			p.mapped.Store(&at)
			answered()
		})
	})
	s.port, s.stored.Port = p, number
	s.openFirewall(number)
	s.log.Info("listening for WireGuard devices", zap.Uint16("port", number))
	return nil
}

func (s *Service) closePortLocked() {
	if s.port == nil {
		return
	}
	s.network.Tunnel.SetDevices(vpn.Devices{})
	s.port.close()
	s.openFirewall(0)
	s.port.unmap()
	s.port, s.exits = nil, nil
}

// openFirewall opens the host's firewall at just that port, or at none. A node in userspace leaves the host alone.
func (s *Service) openFirewall(number uint16) {
	name := s.network.Tunnel.Interface()
	if name == "" {
		return
	}
	err := platform.OpenDevicePort(name, number)
	if err != nil && !s.firewallFailed {
		s.log.Warn("cannot change the host's firewall for the devices' port", zap.Uint16("port", s.stored.Port), zap.Error(err))
	}
	s.firewallFailed = err != nil
}
