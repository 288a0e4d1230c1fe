package blockchain

import (
	"time"

	"golang.org/x/sys/unix"
)

// suspended returns how long the machine has been suspended since it booted. In
// this order, a process that is stopped between the two readings gets too little and never too much.
func suspended() time.Duration {
	var boot, awake unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &boot) // every kernel that Go runs on has both
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &awake)
	return time.Duration(boot.Nano() - awake.Nano())
}
