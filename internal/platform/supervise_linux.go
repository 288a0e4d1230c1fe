package platform

import (
	"context"
	"net"
	"os"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"
	"go.uber.org/zap"
)

// RunMain returns the exit status of main. systemd asks nothing more of a service.
func RunMain(ctx context.Context, main func(context.Context) int) int { return main(ctx) }

// Supervise tells systemd that the daemon is ready, feeds its watchdog for as
// long as check passes, and says when ctx ends that the daemon is stopping.
// Without systemd it only waits.
func Supervise(ctx context.Context, log *zap.Logger, check func(context.Context) error) {
	tell := func(state string) {
		if _, err := daemon.SdNotify(false, state); err != nil {
			log.Warn("cannot notify systemd", zap.Error(err))
		}
	}
	tell(daemon.SdNotifyReady)
	defer tell(daemon.SdNotifyStopping)

	limit, _ := daemon.SdWatchdogEnabled(false) // zero if it is off, or meant for another process
	interval := limit / 3
	for ticks := time.Tick(interval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		attempt, cancel := context.WithTimeout(ctx, interval)
		err := check(attempt)
		cancel()
		if err == nil {
			tell(daemon.SdNotifyWatchdog)
		} else if ctx.Err() == nil {
			log.Error("unhealthy, and systemd will restart the daemon if that lasts", zap.Error(err))
		}
	}
}

// passedFiles stay open, since systemd passes them only once, and a node listens anew each time that it comes up.
var passedFiles = sync.OnceValue(func() []*os.File { return activation.Files(true) })

// PassedListener returns a copy of the one socket that systemd has opened for this process, or nil.
func PassedListener() net.Listener {
	if passed := passedFiles(); len(passed) == 1 {
		if l, err := net.FileListener(passed[0]); err == nil {
			return l
		}
	}
	return nil
}
