//go:build shorttimers

package replica

import "time"

// The endurance test's build forgets the dead sooner, so that an hour shows what weeks would.
const (
	defaultRetention  = time.Minute
	defaultDeadOwners = 32
)
