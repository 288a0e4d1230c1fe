package compat035

import (
	"maps"
	"sync/atomic"
)

// counters count what is notable. docs/guide/upgrading.md explains each.
type counters struct {
	blocksHeard, blocksSent, messagesRefused atomic.Uint64
	unsignedAccepted, unsignedRefused        atomic.Uint64
	streamsRefused, packetsLost              atomic.Uint64
}

// Counters returns how often each notable thing has happened, if it ever has.
func (w *Wire) Counters() map[string]uint64 {
	c := &w.counters
	totals := map[string]uint64{
		"legacy_blocks_heard":      c.blocksHeard.Load(),
		"legacy_blocks_sent":       c.blocksSent.Load(),
		"legacy_messages_refused":  c.messagesRefused.Load(),
		"legacy_unsigned_accepted": c.unsignedAccepted.Load(),
		"legacy_unsigned_refused":  c.unsignedRefused.Load(),
		"legacy_streams_refused":   c.streamsRefused.Load(),
		"legacy_packets_lost":      c.packetsLost.Load(),
	}
	maps.DeleteFunc(totals, func(_ string, total uint64) bool { return total == 0 })
	return totals
}
