package cli

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// unmapProgram leaves the program's code and constants to the page cache. Starting and joining
// touch most of them once, and those that are needed again come back at the cost of a minor fault.
func unmapProgram() {
	program, _ := os.Executable() // without either, nothing matches
	smaps, _ := os.ReadFile("/proc/self/smaps")
	for _, m := range unchangedMappings(string(smaps), program) {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.start, m.end-m.start, unix.MADV_DONTNEED) // it is only advice
	}
}

type mapping struct{ start, end uintptr }

// unchangedMappings lists a file's mappings that cannot be written, and never were: a loader's relocations would be lost.
func unchangedMappings(smaps, path string) (all []mapping) {
	var current mapping
	for line := range strings.Lines(smaps) {
		if path != "" && strings.HasSuffix(line, " "+path+"\n") {
			var access string
			if _, err := fmt.Sscanf(line, "%x-%x %s", &current.start, &current.end, &access); err != nil || access != "r--p" && access != "r-xp" {
				current = mapping{}
			}
			continue
		}
		name, size, _ := strings.Cut(line, ":")
		if (name == "Anonymous" || name == "Swap") && strings.TrimSpace(size) != "0 kB" {
			current = mapping{}
		} else if name == "VmFlags" && current != (mapping{}) { // the last line of each
			all, current = append(all, current), mapping{}
		}
	}
	return all
}
