package replica

import "time"

// Times that every member agrees on.
const (
	// TickInterval is how often the daemon calls Tick.
	TickInterval = 250 * time.Millisecond
	// SettleWindow is how long a claim stays provisional.
	SettleWindow = 2 * time.Second
	// RootInterval is how often neighbours compare their Merkle roots.
	RootInterval = 30 * time.Second
	// MaxSkew is how far in the future a version or a time may lie.
	MaxSkew = time.Hour
	// TolerableSkew is how far apart two clocks may be and still agree.
	TolerableSkew = 2 * time.Minute

	// MinLease and MaxLease bound the lease that an owner can publish.
	MinLease = 10 * time.Second
	MaxLease = 24 * time.Hour

	// MaxLinks bounds a node's neighbours.
	MaxLinks = 64

	// sleepGap is the pause between ticks that shows that the node was not running.
	sleepGap = 4 * time.Second
)

// Size is an amount of ledger. Tombstones and lapsed entries count.
type Size struct {
	Entries int
	Bytes   int // of bucket names, keys and values
}

// Limits bound what members can make each other keep.
type Limits struct {
	Owner Size // for one owner
	Total Size
	// Reserve is the part of Total that is set aside for each member while it
	// is not dead, so that no number of newcomers can stop its writes.
	Reserve Size
	// Members bounds the owners that are not dead, and DeadOwners those that are.
	Members, DeadOwners int
	// Rate is an owner's writes a second, after a burst of twice Owner.Entries.
	// Each full KiB of an entry counts as one more write.
	Rate float64

	// Retention is how long a dead owner's records are kept, and Horizon how
	// long an open bucket's tombstones are. Both count only time spent running.
	Retention, Horizon time.Duration
}

// DefaultLimits returns the limits that the daemon has.
func DefaultLimits() Limits {
	return Limits{
		Owner:   Size{200_000, 64 << 20},
		Total:   Size{600_000, 256 << 20},
		Reserve: Size{32, 16 << 10},
		Members: 4096, DeadOwners: defaultDeadOwners,
		Rate:      500,
		Retention: defaultRetention, Horizon: 30 * 24 * time.Hour,
	}
}
