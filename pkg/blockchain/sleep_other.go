//go:build !linux

package blockchain

import "time"

// suspended is not known here, so a sleep counts as a partition.
func suspended() time.Duration { return 0 }
