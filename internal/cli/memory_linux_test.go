package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestOnlyTheProgramsUnchangedPagesAreUnmapped(t *testing.T) {
	var smaps strings.Builder
	for i, m := range []struct {
		access, path       string
		anonymous, swapped int
	}{
		{"r-xp", "/opt/edge vpn", 0, 0}, {"r--p", "/opt/edge vpn", 0, 0},
		{"r--p", "/opt/edge vpn", 4, 0}, {"r--p", "/opt/edge vpn", 0, 4}, {"rw-p", "/opt/edge vpn", 0, 0},
		{"r--p", "/var/opt/edge vpn", 0, 0}, {"r--p", "", 0, 0},
	} {
		fmt.Fprintf(&smaps, "%x000-%x000 %s 00000000 fe:00 7    %s\nAnonymous:  %d kB\nSwap:  %d kB\nVmFlags: rd\n", i+1, i+2, m.access, m.path, m.anonymous, m.swapped)
	}
	if got, want := unchangedMappings(smaps.String(), "/opt/edge vpn"), []mapping{{0x1000, 0x2000}, {0x2000, 0x3000}}; !slices.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
	if got := unchangedMappings(smaps.String(), ""); got != nil {
		t.Errorf("a program with no path has %x", got)
	}
	program, _ := os.Executable()
	if own, err := os.ReadFile("/proc/self/smaps"); len(unchangedMappings(string(own), program)) == 0 {
		t.Errorf("this program has none in %s, %v", own, err)
	}
}
