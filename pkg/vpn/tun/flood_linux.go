package tun

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

const (
	// A flood is floodCount small UDP packets within floodSpan. It is over when a pause brings fewer than floodGain.
	floodCount, floodSpan = 64, 1500 * time.Microsecond
	floodGain             = 4
	floodPause            = 50 * time.Microsecond
)

// flood notices when the host sends small UDP packets as fast as it can. A reader that kept up
// would be woken for each, at the sender's cost, and send each alone. So it pauses between batches.
type flood struct {
	count int // since began
	began time.Time
	on    bool
	batch int // packets in the present one
}

func isSmallUDP(p *packet.Packet) bool { return p.Protocol == packet.UDP && len(p.Data) <= smallPacket }

func (f *flood) note(now func() time.Time) {
	f.batch++
	if f.count++; f.count == floodCount {
		t := now()
		f.on, f.began, f.count = t.Sub(f.began) < floodSpan, t, 0
	}
}

// goesOn ends a batch that has emptied the queue, and reports whether to pause before the next.
func (f *flood) goesOn(paused bool) bool {
	if paused && f.batch < floodGain {
		f.on = false
	}
	f.batch = 0
	return f.on
}

// pause keeps the thread, since Go's timers are no finer than a millisecond.
func pause() {
	length := unix.NsecToTimespec(int64(floodPause))
	_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&length)), 0, 0) //nolint:gosec // a system call's argument
}
