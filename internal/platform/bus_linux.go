package platform

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/mudler/edgevpn/internal/wake"
)

const (
	busSocket = "/run/dbus/system_bus_socket"

	callTimeout = 5 * time.Second
	undoTimeout = 500 * time.Millisecond
	// The pause after a failure doubles.
	firstBusPause, longestBusPause = 100 * time.Millisecond, 15 * time.Second
)

// errNotOnBus means that the host has no system bus, or that a service is not on it.
var errNotOnBus = errors.New("it is not on the system bus")

// busService is a program on the system bus, which may start, stop and restart at any time. So may the bus.
type busService struct {
	name   string
	object dbus.ObjectPath
	// signal is one of that object's, after which apply is called again.
	signal string
	apply  func(context.Context, *dbus.Conn) error
	// undo and report may be nil. report is given the outcome of each attempt, one at a time.
	undo   func(context.Context, *dbus.Conn)
	report func(error)
}

// follower keeps a busService as apply leaves it.
type follower struct {
	busService
	pause time.Duration
	again chan struct{}
	stop  context.CancelFunc
	done  sync.WaitGroup
}

func follow(s busService) *follower {
	ctx, stop := context.WithCancel(context.Background())
	f := &follower{busService: s, again: make(chan struct{}, 1), stop: stop}
	if f.report == nil {
		f.report = func(error) {}
	}
	f.done.Go(func() {
		// The interfaces that such a bus speaks of are not ours, whatever their names and numbers.
		if os.Getenv("DBUS_SYSTEM_BUS_ADDRESS") == "" && isOuterHosts(busSocket) {
			f.report(errNotOnBus)
			return
		}
		for err := f.connect(ctx); ctx.Err() == nil; err = f.connect(ctx) {
			if f.report(fmt.Errorf("%w: %w", errNotOnBus, err)); !wake.Sleep(ctx, f.nextPause()) {
				return
			}
		}
	})
	return f
}

// isOuterHosts reports whether this process has a network namespace of its own, as
// under `ip netns exec`, and yet sees at path the file of the host around it.
func isOuterHosts(path string) bool {
	same := func(a, b string) (same, known bool) {
		first, errA := os.Stat(a)
		second, errB := os.Stat(b)
		known = errA == nil && errB == nil
		return known && os.SameFile(first, second), known
	}
	sameNetwork, known := same("/proc/self/ns/net", "/proc/1/ns/net")
	sameFile, _ := same(path, "/proc/1/root"+path)
	return known && !sameNetwork && sameFile
}

func (f *follower) nextPause() time.Duration {
	f.pause = min(max(2*f.pause, firstBusPause), longestBusPause)
	return f.pause
}

// refresh has apply called again.
func (f *follower) refresh() { wake.Up(f.again) }

func (f *follower) close() {
	f.stop()
	f.done.Wait()
}

// connect follows the service until ctx or the connection to the bus ends.
func (f *follower) connect(ctx context.Context) error {
	// The connection outlives ctx by just long enough to undo.
	open, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(undoTimeout, hangUp) })()
	bus, err := dbus.ConnectSystemBus(dbus.WithContext(open))
	if err != nil {
		return err
	}
	defer bus.Close()
	signals := make(chan *dbus.Signal, 8)
	bus.Signal(signals)
	if err := errors.Join(
		bus.AddMatchSignalContext(ctx, dbus.WithMatchSender("org.freedesktop.DBus"), dbus.WithMatchMember("NameOwnerChanged"), dbus.WithMatchArg(0, f.name)),
		bus.AddMatchSignalContext(ctx, dbus.WithMatchSender(f.name), dbus.WithMatchObjectPath(f.object), dbus.WithMatchMember(f.signal)),
	); err != nil {
		return err
	}
	for {
		retry := f.attempt(ctx, bus)
		select {
		case <-ctx.Done():
			if f.undo != nil {
				f.undo(open, bus)
			}
			return nil
		case _, connected := <-signals:
			if !connected {
				return dbus.ErrClosed
			}
		case <-f.again:
		case <-retry:
		}
	}
}

func (f *follower) attempt(ctx context.Context, bus *dbus.Conn) (retry <-chan time.Time) {
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := f.apply(call, bus)
	if isRefusal(err, "org.freedesktop.DBus.Error.NameHasNoOwner") || isRefusal(err, "org.freedesktop.DBus.Error.ServiceUnknown") {
		err = errNotOnBus
	}
	if ctx.Err() == nil {
		f.report(err)
	}
	if err == nil || errors.Is(err, errNotOnBus) {
		f.pause = 0
		return nil
	}
	return time.After(f.nextPause())
}

func isRefusal(err error, name string) bool {
	refusal, ok := errors.AsType[dbus.Error](err)
	return ok && refusal.Name == name
}

// busProperty reads a property, and starts no service to do so.
func busProperty[T any](ctx context.Context, object dbus.BusObject, of, name string) (value T, err error) {
	var variant dbus.Variant
	if err = object.CallWithContext(ctx, "org.freedesktop.DBus.Properties.Get", dbus.FlagNoAutoStart, of, name).Store(&variant); err == nil {
		err = variant.Store(&value)
	}
	return value, err
}
