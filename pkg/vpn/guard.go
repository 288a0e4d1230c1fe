package vpn

import (
	"time"

	"github.com/mudler/edgevpn/pkg/vpn/filter"
	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

const sweepInterval = time.Minute

// startGuard has the tunnel follow the node's guard: it filters packets where
// there can be rules, and ends the sessions of peers that lose their place.
func (v *VPN) startGuard() {
	guard := v.node.Trust()
	if flows := v.node.Flows(); guard.Restricts() || flows != nil {
		if v.filter = filter.New(guard.Access); flows != nil {
			v.filter.Note = flows.Note
		}
	}
	changed, stop := guard.Watch()
	v.spawn(func() {
		defer stop()
		var sweep <-chan time.Time
		if v.filter != nil {
			sweep = time.Tick(sweepInterval)
		}
		for {
			select {
			case <-changed:
				v.Evict(v.links.Admits)
			case <-sweep:
				v.sweepFlows()
			case <-v.ctx.Done():
				return
			}
		}
	})
}

// noteFlow shows the filter a packet on its way to a peer, so that it lets the answers in.
func (v *VPN) noteFlow(to *remote, p *packet.Packet) {
	if v.filter != nil {
		t := v.routes.Load()
		source, destination := p.Addresses()
		v.filterAt(t, source).Outbound(t.memberAt(destination, to), p.Data, t.owners[destination] != to)
	}
}
