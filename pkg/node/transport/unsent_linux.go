package transport

import (
	"time"

	"golang.org/x/sys/unix"
)

// A socket takes more once it has less left to send than it paces out in unsentTime, which
// is enough to keep the link busy until we are woken. What is in flight does not count.
const (
	unsentTime              = 4 * time.Millisecond
	leastUnsent, mostUnsent = 4 << 10, 1 << 20
)

// limitUnsent only tunes, so a refusal is no error. The kernel wakes a writer at half of the mark.
func limitUnsent(fd uintptr) {
	if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
		bytes := min(max(info.Pacing_rate/uint64(time.Second/unsentTime), leastUnsent), mostUnsent)
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 2*int(bytes))
	}
}

// wantsMore asks before a write, which by itself would fill up a segment of 64 kB whatever
// the mark. If the answer is no, the kernel wakes Go's poller when that changes.
func wantsMore(fd uintptr) bool {
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, 0)
	return ready > 0 || err != nil
}
