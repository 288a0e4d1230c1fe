package transport

import "golang.org/x/sys/unix"

// limitUnsent only tunes, so a refusal is no error. The kernel wakes a writer at half of the mark.
func limitUnsent(fd uintptr, bytes int) {
	_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 2*bytes)
}

// wantsMore asks before a write, which by itself would fill up a segment of 64 kB whatever
// the mark. If the answer is no, the kernel wakes Go's poller when that changes.
func wantsMore(fd uintptr) bool {
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, 0)
	return ready > 0 || err != nil
}
