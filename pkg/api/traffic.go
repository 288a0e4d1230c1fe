package api

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/metrics"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/vpn"
)

// tunnelProtocol is the name under which packets are counted, whatever their
// path. It is the one that 0.35 counts them under.
const tunnelProtocol = "/edgevpn/0.1"

// Traffic is bytes so far, and bytes per second.
type Traffic = metrics.Stats

func sum(a, b Traffic) Traffic {
	return Traffic{
		TotalIn: a.TotalIn + b.TotalIn, TotalOut: a.TotalOut + b.TotalOut,
		RateIn: a.RateIn + b.RateIn, RateOut: a.RateOut + b.RateOut,
	}
}

// tunnelMeter derives rates from the tunnel's byte counts. It works only when
// asked, so a rate is the mean since the reading before.
type tunnelMeter struct {
	mu      sync.Mutex
	readAt  time.Time
	reading map[peer.ID]Traffic // replaced, never changed
}

func (m *tunnelMeter) read(now time.Time, peers []vpn.PeerStatus) map[peer.ID]Traffic {
	m.mu.Lock()
	defer m.mu.Unlock()
	seconds := now.Sub(m.readAt).Seconds()
	fresh := seconds >= 1 // a shorter span gives a noisy rate
	reading := make(map[peer.ID]Traffic, len(peers))
	for _, p := range peers {
		before := m.reading[p.ID]
		t := Traffic{TotalIn: int64(p.RxBytes), TotalOut: int64(p.TxBytes), RateIn: before.RateIn, RateOut: before.RateOut}
		if fresh {
			t.RateIn = float64(max(t.TotalIn-before.TotalIn, 0)) / seconds
			t.RateOut = float64(max(t.TotalOut-before.TotalOut, 0)) / seconds
		}
		reading[p.ID] = t
	}
	if fresh {
		m.readAt, m.reading = now, reading
	}
	return reading
}

func (s *Server) trafficRoutes() []route {
	return []route{
		{pattern: "GET /api/metrics", handle: answer(func() Traffic {
			return sum(node.PartsOf(s.node).Reach.Bandwidth().GetBandwidthTotals(), s.tunnelTotal())
		})},
		{pattern: "GET /api/metrics/peer", handle: answer(s.trafficByPeer)},
		{pattern: "GET /api/metrics/peer/{id}", handle: func(w http.ResponseWriter, r *http.Request) error {
			id, err := peer.Decode(r.PathValue("id"))
			if err != nil {
				return fail(http.StatusBadRequest, fmt.Errorf("%q is not a peer ID: GET /api/peers lists them", r.PathValue("id")))
			}
			return reply(w, s.trafficByPeer()[id.String()])
		}},
		{pattern: "GET /api/metrics/protocol", handle: answer(s.trafficByProtocol)},
		{pattern: "GET /api/metrics/protocol/{name...}", handle: func(w http.ResponseWriter, r *http.Request) error {
			all, name := s.trafficByProtocol(), r.PathValue("name")
			return reply(w, sum(all[name], all["/"+name])) // the first slash may be left out
		}},
	}
}

func (s *Server) tunnelByPeer() map[peer.ID]Traffic {
	if s.tunnel == nil {
		return nil
	}
	// The packets of peers on another wire ride streams of tunnelProtocol, which libp2p has counted.
	return s.meter.read(time.Now(), slices.DeleteFunc(s.tunnel.Peers(), func(p vpn.PeerStatus) bool { return node.PartsOf(s.node).Wire.Carries(p.ID) }))
}

func (s *Server) tunnelTotal() (total Traffic) {
	for _, t := range s.tunnelByPeer() {
		total = sum(total, t)
	}
	return total
}

func (s *Server) trafficByPeer() map[string]Traffic {
	all := map[string]Traffic{}
	for _, source := range []map[peer.ID]Traffic{node.PartsOf(s.node).Reach.Bandwidth().GetBandwidthByPeer(), s.tunnelByPeer()} {
		for id, t := range source {
			all[id.String()] = sum(all[id.String()], t)
		}
	}
	return all
}

func (s *Server) trafficByProtocol() map[string]Traffic {
	all := map[string]Traffic{}
	for id, t := range node.PartsOf(s.node).Reach.Bandwidth().GetBandwidthByProtocol() {
		all[string(id)] = t
	}
	if s.tunnel != nil {
		all[tunnelProtocol] = sum(all[tunnelProtocol], s.tunnelTotal())
	}
	return all
}
