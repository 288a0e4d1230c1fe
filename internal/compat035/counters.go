package compat035

import (
	"strings"
	"sync/atomic"
)

type counter int

// The counters, in the order of counterNames. docs/guide/upgrading.md explains each.
const (
	blocksHeard counter = iota
	blocksSent
	messagesRefused
	unsignedAccepted
	unsignedRefused
	streamsRefused
	packetsLost
	counterCount
)

const counterNames = "blocks_heard blocks_sent messages_refused unsigned_accepted unsigned_refused streams_refused packets_lost"

type counters [counterCount]atomic.Uint64

func (c *counters) add(which counter, n int) { c[which].Add(uint64(n)) }

// Counters returns how often each notable thing has happened, if it ever has.
func (w *Wire) Counters() map[string]uint64 {
	totals := map[string]uint64{}
	for i, name := range strings.Fields(counterNames) {
		if w.counters[i].Load() > 0 {
			totals["legacy_"+name] = w.counters[i].Load()
		}
	}
	return totals
}
