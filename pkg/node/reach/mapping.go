package reach

import (
	"context"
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
			ctx, stop = context.WithCancel(r.ctx)
			keeper.Go(func() { portmap.Keep(ctx, request, r.mapped) })
		}
		return forever
	})
}

func (r *Reach) mapped(m portmap.Mapping, err error) {
	if err != nil {
		r.log.Debug("no port mapping", zap.Error(err))
	} else if m != r.reachability.Load().mapping {
		r.log.Info("the router forwards the port", zap.String("by", m.Method), zap.Stringer("udp", m.UDP), zap.Stringer("tcp", m.TCP))
	}
	r.updateReachability(func(p *reachability) { p.mapping = m })
}
