// Package clock shifts the wall clock of the program that imports it by the
// seconds in CLOCK_SHIFT. Linux has no namespace for that clock, and an overlay
// of package time would recompile everything. So this puts its own function in
// the place where the runtime keeps the kernel's clock_gettime.
package clock

import (
	"os"
	"strconv"
)

var shift, _ = strconv.ParseInt(os.Getenv("CLOCK_SHIFT"), 10, 64)

func init() { install() }

func install()
