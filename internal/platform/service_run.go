package platform

import (
	"context"
	"os"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
)

const (
	// A log that has grown past maxLog takes the place of the one before.
	maxLog      = 8 << 20
	logInterval = 10 * time.Second
	// A daemon that fails maxFailedChecks checks in a row ends, and so is started again.
	checkInterval   = 10 * time.Second
	maxFailedChecks = 3
)

// serviceRun is a process that launchd or Windows has started as one of our services. It does for itself
// what systemd does for a unit: it bounds the log, tells when the daemon is up, and ends one that is unhealthy.
type serviceRun struct {
	folder    serviceFolder
	unhealthy atomic.Bool
}

type serviceRunKey struct{}

// run returns the exit status of main, which appends to the folder's log.
func (f serviceFolder) run(ctx context.Context, main func(context.Context) int) int {
	f.trimLog()
	defer wake.Go(ctx, func(ctx context.Context) {
		for wake.Sleep(ctx, logInterval) {
			f.trimLog()
		}
	})()
	run := &serviceRun{folder: f}
	status := main(context.WithValue(ctx, serviceRunKey{}, run))
	if run.unhealthy.Load() {
		return 1
	}
	return status
}

// trimLog copies and truncates, since the log stays open. A failure has nowhere to be told.
func (f serviceFolder) trimLog() {
	path := f.file("log")
	if info, err := os.Stat(path); err != nil || info.Size() <= maxLog {
		return
	}
	if log, err := os.ReadFile(path); err == nil {
		_ = os.WriteFile(f.file("log.1"), log, 0o600)
	}
	_ = os.Truncate(path, 0)
}

// superviseRun is Supervise for a serviceRun. In any other process it only waits.
func superviseRun(ctx context.Context, log *zap.Logger, check func(context.Context) error) {
	run, isService := ctx.Value(serviceRunKey{}).(*serviceRun)
	if !isService {
		<-ctx.Done()
		return
	}
	ready := run.folder.file("ready")
	if err := os.WriteFile(ready, nil, 0o600); err != nil {
		log.Warn("cannot tell that the service is up", zap.Error(err))
	}
	defer os.Remove(ready)
	for failed := 0; wake.Sleep(ctx, checkInterval); {
		attempt, cancel := context.WithTimeout(ctx, checkInterval)
		err := check(attempt)
		cancel()
		if err == nil || ctx.Err() != nil {
			failed = 0
		} else if failed++; failed == maxFailedChecks {
			log.Error("unhealthy, so the service ends and is started again", zap.Error(err))
			run.unhealthy.Store(true)
			return
		}
	}
}
