//go:build !shorttimers

package replica

import "time"

// How long a node keeps a dead owner's records, and how many dead it remembers.
const (
	defaultRetention  = 24 * time.Hour
	defaultDeadOwners = 16384
)
