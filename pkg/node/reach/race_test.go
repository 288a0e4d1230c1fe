//go:build race

package reach

import "runtime"

// Go 1.26 runs all the timers of a synctest bubble under one context of the race detector, and crashes if two
// threads use that at once, as the nodes of a world do. The detector finds the same races on one thread.
func init() { runtime.GOMAXPROCS(1) }
