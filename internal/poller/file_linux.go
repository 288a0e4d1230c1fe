package poller

import (
	"errors"
	"net"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// closeCheck is how often, in ms, a wait for a File looks whether that has been closed.
const closeCheck = 50

// File is a non-blocking descriptor that Go's own poller does not watch. It is a syscall.RawConn.
type File struct {
	closing chan struct{}
	once    sync.Once
	served  sync.WaitGroup
	waiting sync.Mutex // held by the one goroutine that takes a thread to wait

	mu sync.RWMutex // held for reading while fd is in use
	fd int          // -1 once closed
}

// NewFile takes over a non-blocking descriptor.
func NewFile(fd int) *File { return &File{fd: fd, closing: make(chan struct{})} }

// Adopt takes over a connection's descriptor. It closes the connection in any case.
func Adopt(conn interface {
	syscall.Conn
	Close() error
}) (*File, error) {
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var duplicate int
	controlErr := raw.Control(func(fd uintptr) { duplicate, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(controlErr, err); err != nil {
		return nil, err
	}
	return NewFile(duplicate), nil
}

// Control lends the descriptor. Any number of goroutines may have it at once.
func (f *File) Control(use func(fd uintptr)) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.fd < 0 {
		return net.ErrClosed
	}
	use(uintptr(f.fd))
	return nil
}

// Read calls try until that reports success, and between calls waits for something to read.
func (f *File) Read(try func(fd uintptr) bool) error { return f.retry(try, unix.POLLIN) }

// Write calls try until that reports success, and between calls waits for room to write.
func (f *File) Write(try func(fd uintptr) bool) error { return f.retry(try, unix.POLLOUT) }

func (f *File) retry(try func(fd uintptr) bool, event int16) error {
	for done := false; !f.isClosing(); {
		if err := f.Control(func(fd uintptr) { done = try(fd) }); err != nil || done {
			return err
		}
		f.waiting.Lock()
		// Whatever ends the wait, the next try shows how things stand.
		_ = f.Control(func(fd uintptr) {
			if !f.isClosing() {
				_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: event}}, closeCheck)
			}
		})
		f.waiting.Unlock()
	}
	return net.ErrClosed
}

func (f *File) isClosing() bool {
	select {
	case <-f.closing:
		return true
	default:
		return false
	}
}

// hold returns the descriptor, and keeps it open until served.Done.
func (f *File) hold() (fd int, ok bool) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.isClosing() {
		return 0, false
	}
	f.served.Add(1)
	return f.fd, true
}

// Close ends Serve, and closes the descriptor once nothing uses it. It may be called again.
func (f *File) Close() (err error) {
	f.once.Do(func() {
		f.mu.Lock()
		close(f.closing)
		f.mu.Unlock()
		f.served.Wait()
		f.mu.Lock()
		defer f.mu.Unlock()
		err, f.fd = unix.Close(f.fd), -1
	})
	return err
}
