package reach

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"net/netip"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/pkg/discovery/portmap"
)

// mapPorts keeps the ports forwarded by whichever gateway the host has now.
func (r *Reach) mapPorts() {
	var (
		current portmap.Request
		keeper  sync.WaitGroup
		stop    = func() {}
	)
	defer keeper.Wait()
	r.onChange(func() time.Duration {
		route := r.reachability.Load().host.Route4
		request := portmap.Request{
			Gateway: route.Gateway, Local: route.Source, UDP: portOn(r.ports.udp, route.Source), TCP: portOn(r.ports.tcp, route.Source),
		}
		if request == current {
			return forever
		}
		stop()
		keeper.Wait()
		r.updateReachability(func(p *reachability) { p.mapping = portmap.Mapping{} })
		if current = request; route.Gateway.IsValid() && !iprange.IsPublic(route.Source) && request.UDP|request.TCP != 0 {
			var ctx context.Context
			request.Nonce = r.mappingNonce(route.Gateway)
			ctx, stop = context.WithCancel(r.ctx)
			keeper.Go(func() {
				moved, stop := r.moved.Watch()
				defer stop()
				portmap.Keep(ctx, request, moved, r.mapped)
			})
		}
		return forever
	})
}

// mappingNonce is the same in each run, and tells a gateway nothing about the key.
func (r *Reach) mappingNonce(gateway netip.Addr) (nonce [12]byte) {
	secret, _ := r.config.Key.Raw() // the host was built from it
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte("edgevpn pcp nonce " + gateway.String()))
	copy(nonce[:], mac.Sum(nil))
	return nonce
}

func (r *Reach) mapped(m portmap.Mapping, err error) {
	if m.Method != "" && m != r.reachability.Load().mapping {
		r.log.Info("the router forwards the port", zap.String("by", m.Method), zap.Stringer("udp", m.UDP), zap.Stringer("tcp", m.TCP))
	}
	r.updateReachability(func(p *reachability) { p.mapping = m })
	if err != nil {
		r.log.Debug("cannot map the port", zap.Error(err))
	}
}
