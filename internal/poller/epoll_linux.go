package poller

import (
	"errors"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// epoll is a set of descriptors. Go's poller watches it through a second set, the gate, which
// passes events on only while a goroutine is parked. Its calls are raw, since an ordinary one
// would have the scheduler wake a thread to stand in.
type epoll struct {
	set  int
	gate *os.File
	raw  syscall.RawConn // the gate's

	// The state of wait, which is kept here so that it does not allocate.
	try    func(gate uintptr) bool
	open   bool
	change unix.EpollEvent
	events []unix.EpollEvent
	got    []unix.EpollEvent
}

func newEpoll() (*epoll, error) {
	set, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	gate, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, errors.Join(err, unix.Close(set))
	}
	err = errors.Join(unix.SetNonblock(gate, true), unix.EpollCtl(gate, unix.EPOLL_CTL_ADD, set, new(unix.EpollEvent)))
	e := &epoll{set: set, gate: os.NewFile(uintptr(gate), "epoll")}
	raw, rawErr := e.gate.SyscallConn()
	// Only a file that Go's poller has taken can have a deadline.
	if err := errors.Join(err, rawErr, e.gate.SetReadDeadline(time.Time{})); err != nil {
		return nil, errors.Join(err, e.gate.Close(), unix.Close(set))
	}
	e.raw, e.try = raw, e.tryWait
	return e, nil
}

func (e *epoll) add(fd int) error {
	return unix.EpollCtl(e.set, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET, Fd: int32(fd)})
}

func (e *epoll) remove(fd int) error { return unix.EpollCtl(e.set, unix.EPOLL_CTL_DEL, fd, nil) }

// poll returns the new events, without waiting.
func (e *epoll) poll(events []unix.EpollEvent) []unix.EpollEvent {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(e.set), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0) //nolint:gosec // a system call's argument
	if errno != 0 {
		return nil
	}
	return events[:n]
}

// wait is poll that parks in Go's poller until there may be events, or the gate is closed. It is for one goroutine at a time.
func (e *epoll) wait(events []unix.EpollEvent) []unix.EpollEvent {
	e.events, e.got = events, nil
	_ = e.raw.Read(e.try)
	return e.got
}

// tryWait polls after it has opened the gate, since that need not report what came before.
func (e *epoll) tryWait(gate uintptr) (done bool) {
	woken := e.open
	if !woken {
		e.setGate(gate, true)
	}
	if e.got = e.poll(e.events); len(e.got) == 0 && !woken {
		return false
	}
	e.setGate(gate, false)
	return true
}

// setGate cannot fail: both descriptors are open, and it takes no memory.
func (e *epoll) setGate(gate uintptr, open bool) {
	if e.open, e.change.Events = open, 0; open {
		e.change.Events = unix.EPOLLIN
	}
	_, _, _ = unix.RawSyscall6(unix.SYS_EPOLL_CTL, gate, unix.EPOLL_CTL_MOD, uintptr(e.set), uintptr(unsafe.Pointer(&e.change)), 0, 0) //nolint:gosec // a system call's argument
}
