package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/api"
	"github.com/mudler/edgevpn/pkg/health"
)

// replaceable is a service that a reload restarts when its flags have changed.
type replaceable struct {
	flags []cli.Flag
	// read checks those flags, and returns what starts the service with them.
	read func(*cli.Context) (starter, error)
}

// starter starts a service, or returns nil for one that is off.
type starter func(*daemon) (io.Closer, error)

// setup is a replaceable with one set of values for its flags.
type setup struct {
	values map[string]string
	start  starter
}

func readSetups(c *cli.Context, services []replaceable) (setups []setup, err error) {
	for _, service := range services {
		start, err := service.read(c)
		if err != nil {
			return nil, err
		}
		setups = append(setups, setup{flagTexts(c, service.flags), start})
	}
	return setups, nil
}

func flagTexts(c *cli.Context, flags []cli.Flag) map[string]string {
	texts := map[string]string{}
	for _, flag := range flags {
		texts[flag.Names()[0]] = flagText(c, flag)
	}
	return texts
}

// reloader runs the replaceable services.
type reloader struct {
	d *daemon

	mu       sync.Mutex
	setups   []setup
	running  []io.Closer // of each setup
	warnings []health.Warning
}

func (d *daemon) startReloader(setups []setup) error {
	d.reloader = &reloader{d: d, setups: make([]setup, len(setups)), running: make([]io.Closer, len(setups))}
	d.own(d.reloader)
	return d.reloader.apply(setups)
}

// apply restarts each service whose setup differs, and stops at one that fails.
func (r *reloader) apply(setups []setup) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, next := range setups {
		if maps.Equal(next.values, r.setups[i].values) {
			continue
		}
		if r.running[i] != nil {
			err = r.running[i].Close()
		}
		r.running[i], r.setups[i] = nil, setup{}
		if err != nil {
			return err
		}
		started, err := next.start(r.d)
		if err != nil {
			return err
		}
		r.running[i], r.setups[i] = started, next
	}
	return nil
}

// follow calls reload at each signal and reports the outcome, until ctx ends.
func (r *reloader) follow(ctx context.Context, signals <-chan os.Signal, reload func() (stale []string, err error)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
		}
		var warnings []health.Warning
		if stale, err := reload(); err != nil {
			r.d.log.Error("cannot reload, and keeps the old settings", zap.Error(err))
			warnings = []health.Warning{{Code: "reload-failed", Message: "the old settings still hold: " + err.Error()}}
		} else if len(stale) > 0 {
			r.d.log.Warn("reloaded, but some changes need a restart", zap.Strings("settings", stale))
			warnings = []health.Warning{{Code: "restart-needed", Message: "restart the daemon to change " + strings.Join(stale, ", ")}}
		} else {
			r.d.log.Info("reloaded")
		}
		r.mu.Lock()
		r.warnings = warnings
		r.mu.Unlock()
	}
}

// reload changes all that it can or nothing, and returns what only a restart
// changes. The daemon began with c and first.
func (r *reloader) reload(c *cli.Context, first daemonSettings, line *commandLine) (stale []string, err error) {
	fresh, err := line.reread(c)
	if err != nil {
		return nil, err
	}
	next, err := line.read(fresh)
	if err != nil {
		return nil, err
	}
	old := slices.Clone(r.setups)
	if err := r.apply(next.setups); err != nil {
		return nil, errors.Join(err, r.apply(old))
	}
	first.node.Log.Level.SetLevel(next.node.Log.Level.Level())

	was := flagTexts(c, c.Command.Flags)
	delete(was, "log-level")
	for _, s := range next.setups {
		maps.DeleteFunc(was, func(name, _ string) bool { _, live := s.values[name]; return live })
	}
	for name, text := range flagTexts(fresh, fresh.Command.Flags) {
		if before, fixed := was[name]; fixed && text != before {
			stale = append(stale, "--"+name)
		}
	}
	slices.Sort(stale)
	if next.node.Token.Base64() != first.node.Token.Base64() {
		stale = append(stale, "the token")
	}
	return stale, nil
}

// Warnings returns the services' warnings, and the last reload's.
func (r *reloader) Warnings() []health.Warning {
	r.mu.Lock()
	defer r.mu.Unlock()
	warnings := slices.Clone(r.warnings)
	for _, service := range r.running {
		if part, ok := service.(api.Part); ok {
			warnings = append(warnings, part.Warnings()...)
		}
	}
	return warnings
}

// Counters returns the services' counters.
func (r *reloader) Counters() map[string]uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	counters := map[string]uint64{}
	for _, service := range r.running {
		if part, ok := service.(api.Counting); ok {
			maps.Copy(counters, part.Counters())
		}
	}
	return counters
}

// Close stops the services, the last first.
func (r *reloader) Close() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, service := range slices.Backward(r.running) {
		if service != nil {
			err = errors.Join(err, service.Close())
		}
	}
	clear(r.running)
	return err
}

// flagText returns a flag's value as its variable would give it.
func flagText(c *cli.Context, flag cli.Flag) string {
	name := flag.Names()[0]
	if _, isList := flag.(*cli.StringSliceFlag); isList {
		return strings.Join(c.StringSlice(name), ",")
	}
	return fmt.Sprint(c.Value(name))
}
