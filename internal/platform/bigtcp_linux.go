package platform

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// TakesBigTCP reports whether IPv4 TCP packets of over 64 KB may be written to a TUN interface, and are worth it.
// Linux takes them from 6.3 on, and from 6.8 on cuts them up for a device that does not. That
// makes single packets of them, which is slow, so the answer is no where the interface forwards.
func TakesBigTCP(name string) bool {
	var host unix.Utsname
	var major, minor int
	if unix.Uname(&host) != nil {
		return false
	}
	if _, err := fmt.Sscanf(unix.ByteSliceToString(host.Release[:]), "%d.%d", &major, &minor); err != nil {
		return false
	}
	return slices.Compare([]int{major, minor}, []int{6, 8}) >= 0 && readParameter("net/ipv4/conf/"+name+"/forwarding") == "0"
}
