//go:build linux

package tun

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

const (
	// The writer pauses after paceEvery UDP packets of up to smallPacket bytes.
	paceEvery   = 64
	smallPacket = 256

	queueFlags  = unix.IFF_TUN | unix.IFF_NO_PI | unix.IFF_VNET_HDR | unix.IFF_MULTI_QUEUE
	tcpOffloads = unix.TUN_F_CSUM | unix.TUN_F_TSO4 | unix.TUN_F_TSO6
	udpOffloads = unix.TUN_F_USO4 | unix.TUN_F_USO6 // Linux 6.2 and later
)

// attachOffloaded opens so many queues to read, and one more to write. That one is detached:
// the kernel would otherwise move each flow that we write to the queue that we wrote it on.
func (a *attachment) attachOffloaded(name string, index, queues int) error {
	flags := uint16(queueFlags | unix.IFF_TUN_EXCL)
	for range queues + 1 {
		if err := a.attach(name, index, flags); err != nil {
			return err
		}
		flags, index = queueFlags, 0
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

// offloadWriter gathers each run of segments from where they were decrypted
// into one write.
type offloadWriter struct {
	raw      controller
	joinsUDP bool
	run      packet.Run
	header   [virtioSize]byte
	vectors  []unix.Iovec
	failed   int
	small    int              // UDP packets written in this batch, since the last pause
	writev   func(fd uintptr) // made once, so that calls do not allocate
}

func newOffloadWriter(raw controller, joinsUDP bool) *offloadWriter {
	w := &offloadWriter{raw: raw, joinsUDP: joinsUDP, vectors: make([]unix.Iovec, 0, 1+packet.MaxRun)}
	w.writev = func(fd uintptr) {
		if _, _, errno := unix.RawSyscall(unix.SYS_WRITEV, fd, uintptr(unsafe.Pointer(&w.vectors[0])), uintptr(len(w.vectors))); errno != 0 { //nolint:gosec // a system call's argument
			w.failed++
		}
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
		w.write(p, p.Data)
	}
}

func (w *offloadWriter) Flush() (failed int) {
	w.finishRun()
	failed, w.failed, w.small = w.failed, 0, 0
	return failed
}

func (w *offloadWriter) finishRun() {
	if !w.run.Empty() {
		head, pieces := w.run.Finish()
		w.write(head, pieces...)
		if head.Protocol == packet.UDP && len(head.Data) <= smallPacket {
			w.pace(len(pieces))
		}
	}
}

// pace lets other threads have the core in the midst of a flood of small UDP
// packets. We write them several times faster than a program reads them, its
// socket holds about 256, and the kernel drops the rest without telling us.
// Where nothing else wants the core, this takes no time.
func (w *offloadWriter) pace(written int) {
	if w.small += written; w.small >= paceEvery {
		w.small = 0
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
}

func (w *offloadWriter) write(head *packet.Packet, pieces ...[]byte) {
	w.header = virtioHeader(head)
	w.vectors = append(w.vectors[:0], vector(w.header[:]))
	for _, piece := range pieces {
		w.vectors = append(w.vectors, vector(piece))
	}
	if w.raw.Control(w.writev) != nil {
		w.failed++
	}
}

func vector(b []byte) unix.Iovec {
	v := unix.Iovec{Base: &b[0]}
	v.SetLen(len(b))
	return v
}
