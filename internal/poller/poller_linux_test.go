package poller

import (
	"errors"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newPoller(t *testing.T, cores int) *Poller {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(cores))
	p, err := New()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { p.Close() })
	return p
}

// pair returns two connected sockets.
func pair(t *testing.T) (near, far *File) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	near, far = NewFile(fds[0]), NewFile(fds[1])
	t.Cleanup(func() { near.Close(); far.Close() })
	return near, far
}

func send(f *File, b byte) error {
	return f.Write(func(fd uintptr) bool {
		_, err := unix.Write(int(fd), []byte{b})
		return !errors.Is(err, unix.EAGAIN)
	})
}

// serve calls handle for each datagram that is sent to the File that it returns, one in a turn.
func serve(t *testing.T, p *Poller, handle func(byte)) *File {
	near, far := pair(t)
	go func() {
		_ = p.Serve(near, func(fd uintptr) (Load, error) {
			var b [1]byte
			if _, err := unix.Read(int(fd), b[:]); err == nil {
				handle(b[0])
				return Backlog, nil
			}
			return Light, nil
		})
	}()
	return far
}

func await[T any](t *testing.T, what string, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(30 * time.Second):
		t.Error("waited in vain for", what)
	}
	return v
}

func TestEachDescriptorIsReadToItsEndInOrder(t *testing.T) {
	const descriptors, each = 6, 5000
	for _, cores := range []int{1, 4} {
		p, done := newPoller(t, cores), make(chan struct{}, descriptors)
		var senders sync.WaitGroup
		for range descriptors {
			count := 0
			f := serve(t, p, func(b byte) {
				if b != byte(count) {
					t.Errorf("datagram %d is %d", count, b)
				}
				if count++; count == each {
					done <- struct{}{}
				}
			})
			senders.Go(func() {
				for i := range each {
					if err := send(f, byte(i)); err != nil {
						t.Error(err)
					}
				}
			})
		}
		for range descriptors {
			await(t, "the last datagram", done)
		}
		senders.Wait()
	}
}

// Each datagram is sent as the worker goes to sleep, and no later one makes up for a lost wake-up.
func TestNoWakeUpIsLost(t *testing.T) {
	var read atomic.Int32
	f := serve(t, newPoller(t, 2), func(byte) { read.Add(1) })
	for i, deadline := int32(1), time.Now().Add(30*time.Second); i <= 2000; i++ {
		_ = send(f, 0)
		for read.Load() < i {
			if runtime.Gosched(); time.Now().After(deadline) {
				t.Fatalf("datagram %d was never read", i)
			}
		}
	}
}

func TestTwoBusyDescriptorsAreReadAtOnce(t *testing.T) {
	p, meet, met := newPoller(t, 2), make(chan struct{}), make(chan struct{})
	for range 2 {
		self := make(chan *File, 1)
		busy := serve(t, p, func(byte) {
			f := <-self
			select {
			case meet <- struct{}{}:
			case <-meet:
				close(met)
			case <-time.After(time.Millisecond):
				self <- f
				_ = send(f, 0)
			}
		})
		self <- busy
		_ = send(busy, 0)
	}
	await(t, "two turns at the same time", met)
}

func TestOthersAreServedWhileAReaderStalls(t *testing.T) {
	p, otherRead, done := newPoller(t, 1), make(chan struct{}, 1), make(chan struct{})
	other := serve(t, p, func(byte) { otherRead <- struct{}{} })
	_ = send(serve(t, p, func(byte) {
		p.Stall(func() {
			_ = send(other, 0)
			await(t, "a turn during the stall", otherRead)
		})
		close(done)
	}), 0)
	await(t, "the end of the stall", done)
	_ = send(other, 0)
	await(t, "a turn after the stall", otherRead)
}

// After one stall a second worker sleeps until the next event, which the first may have taken already.
func TestWhatIsQueuedIsServedWhileAReaderStalls(t *testing.T) {
	p, otherRead, done := newPoller(t, 1), make(chan struct{}, 1), make(chan struct{})
	other, _ := pair(t)
	go func() {
		_ = p.Serve(other, func(uintptr) (Load, error) { otherRead <- struct{}{}; return Light, nil })
	}()
	until := func(holds func() bool) {
		for held := false; !held; runtime.Gosched() {
			p.mu.Lock()
			held = holds()
			p.mu.Unlock()
		}
	}
	until(func() bool { return len(p.sources) == 1 })
	_ = send(serve(t, p, func(byte) {
		defer close(done)
		p.Stall(func() { until(func() bool { return p.watching }) })
		p.mu.Lock()
		p.note([]unix.EpollEvent{{Fd: int32(other.fd)}})
		p.mu.Unlock()
		p.Stall(func() { await(t, "a turn during the stall", otherRead) })
	}), 0)
	<-done
}

func TestServeEndsWithItsReaderOrItsFile(t *testing.T) {
	p, ended := newPoller(t, 2), make(chan error)
	near, far := pair(t)
	_ = send(far, 0)
	if err := p.Serve(near, func(uintptr) (Load, error) { return Light, unix.EBADFD }); !errors.Is(err, unix.EBADFD) {
		t.Errorf("a Reader's failure came back as %v", err)
	}

	reading := make(chan struct{})
	go func() {
		ended <- p.Serve(near, func(fd uintptr) (Load, error) {
			close(reading)
			<-near.closing
			if _, err := unix.Read(int(fd), make([]byte, 1)); err != nil {
				t.Errorf("a turn that began before Close got %v", err)
			}
			return Light, nil
		})
	}()
	await(t, "a turn", reading)
	near.Close()
	for _, err := range []error{await(t, "Serve to end", ended), p.Serve(near, nil), send(near, 0)} {
		if !errors.Is(err, net.ErrClosed) {
			t.Errorf("a closed file returned %v", err)
		}
	}
}

func TestCloseEndsAWaitForRoom(t *testing.T) {
	near, _ := pair(t)
	full, ended := make(chan struct{}), make(chan error)
	noteFull := sync.OnceFunc(func() { close(full) })
	go func() {
		ended <- near.Write(func(fd uintptr) bool {
			for err := error(nil); err == nil; {
				_, err = unix.Write(int(fd), make([]byte, 1000))
			}
			noteFull()
			return false
		})
	}()
	await(t, "a full socket", full)
	near.Close()
	if err := await(t, "the write to end", ended); !errors.Is(err, net.ErrClosed) {
		t.Errorf("the write returned %v", err)
	}
}
