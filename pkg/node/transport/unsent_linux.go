package transport

import (
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// A socket takes more once it has less left to send than it paces out in unsentTime, which
// is enough to keep the link busy until we are woken. What is in flight does not count.
const (
	unsentTime              = 4 * time.Millisecond
	leastUnsent, mostUnsent = 4 << 10, 1 << 20
)

// tune sets the socket's limits. It works without them, so a refusal is no error.
func (l *unsentLimit) tune(fd uintptr, now time.Time) {
	info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return
	}
	// The kernel wakes a writer at half of the mark.
	bytes := min(max(info.Pacing_rate/uint64(time.Second/unsentTime), leastUnsent), mostUnsent)
	_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 2*int(bytes))

	sample := tcpSample{info.Segs_out, info.Total_retrans, info.Delivery_rate, time.Duration(info.Rtt) * time.Microsecond}
	rate := l.rate.follow(sample, now)
	if rate > 0 && rate <= math.MaxInt32 {
		l.capped = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MAX_PACING_RATE, int(rate)) == nil
	} else if l.capped {
		l.capped = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MAX_PACING_RATE, -1) != nil // no limit
	}
}

// wantsMore asks before a write, which by itself would fill up a segment of 64 kB whatever
// the mark. If the answer is no, the kernel wakes Go's poller when that changes.
func wantsMore(fd uintptr) bool {
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, 0)
	return ready > 0 || err != nil
}
