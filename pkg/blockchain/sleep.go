package blockchain

import "time"

// sleepMeter counts the time for which the machine was suspended, which Go's monotonic clock leaves out.
type sleepMeter struct{ before, slept time.Duration }

func newSleepMeter() sleepMeter { return sleepMeter{before: suspended()} }

// total never falls. It counts whole seconds, since a reading is only good to some microseconds.
func (m *sleepMeter) total() time.Duration {
	m.slept = max(m.slept, (suspended() - m.before).Truncate(time.Second))
	return m.slept
}
