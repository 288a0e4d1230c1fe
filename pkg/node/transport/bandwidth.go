package transport

import (
	"time"

	flow "github.com/libp2p/go-flow-metrics"
	"github.com/libp2p/go-libp2p/core/metrics"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
)

// Bandwidth counts the bytes of libp2p's streams. It keeps the peers' meters itself,
// since libp2p's counter never lets go of one: its TrimIdle removes nothing.
type Bandwidth struct {
	metrics.BandwidthCounter
	in, out flow.MeterRegistry
}

// LogSentMessageStream implements metrics.Reporter.
func (b *Bandwidth) LogSentMessageStream(size int64, id protocol.ID, p peer.ID) {
	b.BandwidthCounter.LogSentMessageStream(size, id, "")
	b.out.Get(string(p)).Mark(uint64(size))
}

// LogRecvMessageStream implements metrics.Reporter.
func (b *Bandwidth) LogRecvMessageStream(size int64, id protocol.ID, p peer.ID) {
	b.BandwidthCounter.LogRecvMessageStream(size, id, "")
	b.in.Get(string(p)).Mark(uint64(size))
}

// GetBandwidthForPeer implements metrics.Reporter.
func (b *Bandwidth) GetBandwidthForPeer(p peer.ID) metrics.Stats { return b.GetBandwidthByPeer()[p] }

// GetBandwidthByPeer implements metrics.Reporter.
func (b *Bandwidth) GetBandwidthByPeer() map[peer.ID]metrics.Stats {
	all := map[peer.ID]metrics.Stats{}
	b.in.ForEach(func(p string, m *flow.Meter) {
		s := m.Snapshot()
		all[peer.ID(p)] = metrics.Stats{TotalIn: int64(s.Total), RateIn: s.Rate}
	})
	b.out.ForEach(func(p string, m *flow.Meter) {
		s, stats := m.Snapshot(), all[peer.ID(p)]
		stats.TotalOut, stats.RateOut = int64(s.Total), s.Rate
		all[peer.ID(p)] = stats
	})
	return all
}

// Forget drops the meters of the peers that have been silent since a time, and are gone.
func (b *Bandwidth) Forget(since time.Time, gone func(peer.ID) bool) {
	for _, meters := range []*flow.MeterRegistry{&b.in, &b.out} {
		for _, p := range meters.FindIdle(since) {
			if gone(peer.ID(p)) {
				meters.Remove(p)
			}
		}
	}
}
