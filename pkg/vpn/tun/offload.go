//go:build linux

package tun

import (
	"errors"
	"net"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

const (
	// The writer pauses after paceEvery UDP packets of up to smallPacket bytes, if they came as a flood.
	paceEvery   = 64
	smallPacket = 256
	// maxChains is how many connections may have runs held back until the end of a batch.
	maxChains = 8

	queueFlags  = unix.IFF_VNET_HDR | unix.IFF_MULTI_QUEUE
	tcpOffloads = unix.TUN_F_CSUM | unix.TUN_F_TSO4 | unix.TUN_F_TSO6
	udpOffloads = unix.TUN_F_USO4 | unix.TUN_F_USO6 // Linux 6.2 and later
)

// attachOffloaded opens so many queues to read, and one more to write. That one is detached:
// the kernel would otherwise move each flow that we write to the queue that we wrote it on.
func (a *attachment) attachOffloaded(name string, index, queues int, kind uint16) error {
	flags := kind | queueFlags | unix.IFF_TUN_EXCL
	for range queues + 1 {
		if err := a.attach(name, index, flags); err != nil {
			return err
		}
		flags, index = kind|queueFlags, 0
	}
	return a.onLast(func(fd int) (err error) {
		if a.joinsUDP = unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, tcpOffloads|udpOffloads) == nil; !a.joinsUDP {
			err = unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, tcpOffloads)
		}
		return errors.Join(err, ioctl(fd, unix.TUNSETQUEUE, name, unix.IFF_DETACH_QUEUE))
	})
}

// controller lends a descriptor, as a syscall.RawConn does.
type controller interface {
	Control(func(fd uintptr)) error
}

// bigTCP remembers for a second whether the host takes a whole packet.Chain.
type bigTCP struct {
	ask     func() bool
	allowed bool
	asked   time.Time
}

func (b *bigTCP) isAllowed() bool {
	if time.Since(b.asked) >= time.Second {
		b.allowed, b.asked = b.ask(), time.Now()
	}
	return b.allowed
}

// offloadWriter gathers each run of segments from where they were decrypted
// into one write.
type offloadWriter struct {
	raw      controller
	joinsUDP bool
	run      packet.Run
	chains   []packet.Chain // come before run, and each is of another connection
	used     int            // of chains
	big      bigTCP
	to       net.HardwareAddr // the interface's, if it takes Ethernet frames
	header   [virtioSize + ethernetSize]byte
	vectors  []unix.Iovec
	errno    unix.Errno
	failed   int
	small    int // UDP packets written since counted
	counted  time.Time
	writev   func(fd uintptr) // made once, so that calls do not allocate
}

func newOffloadWriter(raw controller, joinsUDP bool, takesBig func() bool) *offloadWriter {
	w := &offloadWriter{raw: raw, joinsUDP: joinsUDP, big: bigTCP{ask: takesBig}}
	w.writev = func(fd uintptr) {
		_, _, w.errno = unix.RawSyscall(unix.SYS_WRITEV, fd, uintptr(unsafe.Pointer(&w.vectors[0])), uintptr(len(w.vectors))) //nolint:gosec // a system call's argument
	}
	return w
}

func (w *offloadWriter) Extend(p *packet.Packet) bool {
	return (p.Protocol == packet.TCP || w.joinsUDP) && w.run.Extend(p)
}

func (w *offloadWriter) Write(p *packet.Packet) {
	w.finishRun()
	if p.Unsummed {
		w.run.Start(p)
	} else {
		w.finishChains()
		w.write(p, p.Data)
	}
}

func (w *offloadWriter) Flush() (failed int) {
	w.finishRun()
	w.finishChains()
	failed, w.failed = w.failed, 0
	return failed
}

func (w *offloadWriter) finishRun() {
	if w.run.Empty() {
		return
	}
	head, pieces := w.run.Finish()
	chain := w.chainOf(head)
	if head.Chainable() && w.big.isAllowed() {
		if chain == nil {
			chain = w.nextChain()
		}
		for !chain.Add(head, pieces) {
			w.finishChain(chain)
		}
		return
	}
	if chain != nil {
		w.finishChain(chain)
	}
	w.write(head, pieces...)
	if isSmallUDP(head) {
		w.pace(len(pieces))
	}
}

func (w *offloadWriter) chainOf(p *packet.Packet) *packet.Chain {
	for i := range w.chains[:w.used] {
		if w.chains[i].Precedes(p) {
			return &w.chains[i]
		}
	}
	return nil
}

func (w *offloadWriter) nextChain() *packet.Chain {
	if w.used == maxChains {
		w.finishChains()
	}
	if w.used++; w.used > len(w.chains) {
		w.chains = append(w.chains, packet.Chain{})
	}
	return &w.chains[w.used-1]
}

func (w *offloadWriter) finishChains() {
	for i := range w.chains[:w.used] {
		w.finishChain(&w.chains[i])
	}
	w.used = 0
}

// finishChain writes the runs one by one if the kernel refuses the whole, as it does when memory is fragmented.
func (w *offloadWriter) finishChain(c *packet.Chain) {
	if c.Len() < 2 || !w.tryWrite(c.Whole()) {
		for i := range c.Len() {
			head, pieces := c.Part(i)
			w.write(head, pieces...)
		}
	}
	c.Reset()
}

// pace lets other threads have the core in the midst of a flood of small UDP
// packets. We write them several times faster than a program reads them, its
// socket holds about 256, and the kernel drops the rest without telling us.
// Where nothing else wants the core, this takes no time.
func (w *offloadWriter) pace(written int) {
	if w.small += written; w.small < paceEvery {
		return
	}
	if time.Since(w.counted) < floodSpan {
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
	w.small, w.counted = 0, time.Now()
}

func (w *offloadWriter) write(head *packet.Packet, pieces ...[]byte) {
	if !w.tryWrite(head, pieces) {
		w.failed++
	}
}

func (w *offloadWriter) tryWrite(head *packet.Packet, pieces [][]byte) bool {
	header := w.header[:virtioSize]
	*(*[virtioSize]byte)(header) = virtioHeader(head)
	if w.to != nil {
		shiftOffsets(header, ethernetSize)
		header = appendEthernet(header, w.to, head.Data)
	}
	w.vectors = append(w.vectors[:0], vector(header))
	for _, piece := range pieces {
		w.vectors = append(w.vectors, vector(piece))
	}
	return w.raw.Control(w.writev) == nil && w.errno == 0
}

func vector(b []byte) unix.Iovec {
	v := unix.Iovec{Base: &b[0]}
	v.SetLen(len(b))
	return v
}
