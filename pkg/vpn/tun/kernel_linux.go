package tun

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/poller"
)

// attachment holds the descriptors of one interface. The last is for writing.
type attachment struct {
	files    []*poller.File
	joinsUDP bool
	replaced chan struct{}
}

// attach opens one more queue. A new interface gets that index, unless it is 0.
func (a *attachment) attach(name string, index int, flags uint16) error {
	fd, err := unix.Open(clonePath, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	if index != 0 {
		err = unix.IoctlSetPointerInt(fd, unix.TUNSETIFINDEX, index)
	}
	if err == nil {
		err = ioctl(fd, unix.TUNSETIFF, name, flags)
	}
	if err != nil {
		return errors.Join(err, unix.Close(fd))
	}
	a.files = append(a.files, poller.NewFile(fd))
	return nil
}

func ioctl(fd int, request uint, name string, flags uint16) error {
	ifr, err := unix.NewIfreq(name)
	if err != nil {
		return err
	}
	ifr.SetUint16(flags)
	return unix.IoctlIfreq(fd, request, ifr)
}

func (a *attachment) onLast(use func(fd int) error) error {
	var failure error
	err := a.files[len(a.files)-1].Control(func(fd uintptr) { failure = use(int(fd)) })
	return errors.Join(err, failure)
}

// close removes the interface, unless that is persistent. It may be called again.
func (a *attachment) close() {
	for _, file := range a.files {
		_ = file.Close() // nothing is buffered
	}
}

// kernelDevice is a TUN or TAP interface. Its queues and writers go on with the next when it is made again.
type kernelDevice struct {
	config  Config
	current atomic.Pointer[attachment]

	mu     sync.Mutex // orders remake and Close
	closed chan struct{}
}

func openKernel(c Config) (*kernelDevice, error) {
	k := &kernelDevice{config: c, closed: make(chan struct{})}
	return k, k.open(0)
}

func (k *kernelDevice) open(index int) (err error) {
	a, c := &attachment{replaced: make(chan struct{})}, k.config
	plain := uint16(unix.IFF_TUN | unix.IFF_NO_PI)
	if c.HardwareAddr != nil {
		plain = unix.IFF_TAP | unix.IFF_NO_PI
	}
	switch {
	case c.Offload:
		err = a.attachOffloaded(c.Name, index, c.Queues, plain)
	case !c.Unmanaged:
		err = a.attach(c.Name, index, plain|unix.IFF_TUN_EXCL)
	default:
		if err = a.attach(c.Name, index, plain); err == nil {
			err = a.onLast(func(fd int) error { return unix.IoctlSetInt(fd, unix.TUNSETPERSIST, 1) })
		}
	}
	if err != nil {
		a.close()
	} else if old := k.current.Swap(a); old != nil {
		close(old.replaced)
	}
	return err
}

// remake creates the interface again. With its old index, sockets that are bound to it go on working.
func (k *kernelDevice) remake(index int) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.isClosed() {
		return net.ErrClosed
	}
	k.current.Load().close()
	if k.open(index) == nil {
		return nil
	}
	if err := k.open(0); err != nil {
		return explain(k.config.Name, err)
	}
	return nil
}

func (k *kernelDevice) isClosed() bool {
	select {
	case <-k.closed:
		return true
	default:
		return false
	}
}

func (k *kernelDevice) Close() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.isClosed() {
		close(k.closed)
	}
	k.current.Load().close()
	return nil
}

func (k *kernelDevice) Control(use func(fd uintptr)) error {
	files := k.current.Load().files
	return files[len(files)-1].Control(use)
}

func (k *kernelDevice) device() *Device {
	own := k.config.HardwareAddr
	d := &Device{NewWriter: func() Writer {
		if own != nil {
			return &plainWriter{device: &ethernetWriter{device: newRawWriter(k), to: own}}
		}
		return &plainWriter{device: newRawWriter(k)}
	}}
	d.Queues = []Queue{kernelQueue{k, d, 0}}
	if d.closers = append(d.closers, k); k.config.Offload {
		for i := 1; i < k.config.Queues; i++ {
			d.Queues = append(d.Queues, kernelQueue{k, d, i})
		}
		takesBig := func() bool { return platform.TakesBigTCP(k.config.Name) }
		d.NewWriter = func() Writer {
			w := newOffloadWriter(k, k.current.Load().joinsUDP, takesBig)
			w.to = own
			return w
		}
	}
	return d
}

// rawWriter writes to a plain device without waking the scheduler. It belongs to one goroutine.
type rawWriter struct {
	raw   controller
	data  []byte
	errno unix.Errno
	write func(fd uintptr) // made once, so that calls do not allocate
}

func newRawWriter(raw controller) *rawWriter {
	w := &rawWriter{raw: raw}
	w.write = func(fd uintptr) {
		_, _, w.errno = unix.RawSyscall(unix.SYS_WRITE, fd, uintptr(unsafe.Pointer(&w.data[0])), uintptr(len(w.data))) //nolint:gosec // a system call's argument
	}
	return w
}

func (w *rawWriter) Write(data []byte) (int, error) {
	w.data = data
	if err := w.raw.Control(w.write); err != nil {
		return 0, err
	} else if w.errno != 0 {
		return 0, w.errno
	}
	return len(data), nil
}

type kernelQueue struct {
	*kernelDevice
	owner  *Device
	number int
}

// Serve implements Queue.
func (q kernelQueue) Serve(sink Sink) error {
	for {
		a := q.current.Load()
		err := rawQueue{q.owner.poller, a.files[q.number], !q.config.Offload, q.config.HardwareAddr != nil}.Serve(sink)
		if q.config.Unmanaged {
			return err
		}
		a.close() // whatever the cause, the interface is now gone, and so will be made again
		select {
		case <-a.replaced:
		case <-q.closed:
			return err
		}
	}
}
