package edgevpn

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"reflect"
	"slices"
	"strings"
	"sync"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/api"
	"github.com/mudler/edgevpn/pkg/health"
)

// Reconfigure takes a whole new Config, and changes DNS, Zones, Egress, Routes,
// Gateway and the log's level with no break in the tunnel's traffic. It changes
// all of those or none: after an error the old settings hold, and the status
// has the warning reload-failed. If the host now refuses some of the old ones
// too, the error and the warning say so, and the next reload tries them again.
//
// Other changes are no error, but wait for a restart. The warning restart-needed names them.
func (d *Daemon) Reconfigure(c Config) error {
	return d.Reload(func() (Config, error) { return c, nil })
}

// Reload is [Daemon.Reconfigure] for settings that have yet to be read. If they
// cannot be, that is logged and warned of like any other failure.
func (d *Daemon) Reload(read func() (Config, error)) error {
	next, err := read()
	r := &d.reloader
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return net.ErrClosed
	}
	if err == nil {
		err = next.Validate()
	}
	if next = next.snapshot(); next.Mode != d.config.Mode {
		// The mode waits for a restart, and so does the proxy that comes and goes with it.
		next.Gateway.Proxy, next.Gateway.Password = r.current.Gateway.Proxy, r.current.Gateway.Password
	}
	if err == nil {
		err = r.apply(next)
	}
	if err != nil {
		logged, outcome := "keeps the old settings", "the old settings still hold"
		if lost := r.restore(); lost != nil {
			logged, outcome = "has lost some of the old settings", "only some of the old settings hold"
			err = fmt.Errorf("%w; and in going back: %w", err, lost)
		}
		d.log.Error("cannot reload, and "+logged, zap.Error(err))
		r.warnings = []health.Warning{{Code: "reload-failed", Message: outcome + ": " + err.Error()}}
		return err
	}
	d.level.SetLevel(next.Log.Level)
	if stale := needRestart(reflect.ValueOf(d.config), reflect.ValueOf(next)); len(stale) > 0 {
		d.log.Warn("reloaded, but some changes need a restart", zap.Strings("settings", stale))
		r.warnings = []health.Warning{{Code: "restart-needed", Message: "restart the daemon to change " + strings.Join(stale, ", ")}}
	} else {
		d.log.Info("reloaded")
		r.warnings = nil
	}
	return nil
}

// needRestart returns, sorted, the restart tags of the fields in which two structs differ.
func needRestart(was, now reflect.Value) (names []string) {
	for i := range was.NumField() {
		field := was.Type().Field(i)
		if name, tagged := field.Tag.Lookup("restart"); tagged {
			if !reflect.DeepEqual(was.Field(i).Interface(), now.Field(i).Interface()) {
				names = append(names, name)
			}
		} else if field.Type.Kind() == reflect.Struct {
			names = append(names, needRestart(was.Field(i), now.Field(i))...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// snapshot returns c with its defaults and with lists of its own, so that the
// caller may edit those in place for the next Reconfigure.
func (c Config) snapshot() Config {
	c = c.WithDefaults()
	cloneSlices(reflect.ValueOf(&c).Elem())
	c.Tunnel.StaticPeers = maps.Clone(c.Tunnel.StaticPeers)
	return c
}

func cloneSlices(v reflect.Value) {
	if v.Kind() == reflect.Struct {
		for _, field := range v.Fields() {
			cloneSlices(field)
		}
	} else if v.Kind() == reflect.Slice && v.CanSet() && v.Len() > 0 {
		v.Set(reflect.AppendSlice(reflect.Zero(v.Type()), v))
	}
}

// reloadable is a service that starts anew when its part of the Config changes.
type reloadable struct {
	settings func(Config) any
	// start returns nil if there is nothing to close.
	start func(Config) (io.Closer, error)

	applied any // the settings in force, or nil
	running io.Closer
}

func (s *reloadable) stop() (err error) {
	if s.running != nil {
		err = s.running.Close()
	}
	s.running, s.applied = nil, nil
	return err
}

// apply restarts the service if its settings differ.
func (s *reloadable) apply(c Config) error {
	if reflect.DeepEqual(s.settings(c), s.applied) {
		return nil
	}
	if err := s.stop(); err != nil {
		return err
	}
	running, err := s.start(c)
	if err == nil {
		s.running, s.applied = running, s.settings(c)
	}
	return err
}

// reloader runs the reloadable services.
type reloader struct {
	mu       sync.Mutex
	services []reloadable
	current  Config           // the last that was applied whole
	warnings []health.Warning // of the last reload
	closed   bool
}

// apply gives each service its settings, and stops at one that fails.
func (r *reloader) apply(c Config) error {
	for i := range r.services {
		if err := r.services[i].apply(c); err != nil {
			return err
		}
	}
	r.current = c
	return nil
}

// restore brings every service that it can back to the current settings.
func (r *reloader) restore() (err error) {
	for i := range r.services {
		err = errors.Join(err, r.services[i].apply(r.current))
	}
	return err
}

// Warnings returns the last reload's warnings, and the services'.
func (r *reloader) Warnings() []health.Warning {
	r.mu.Lock()
	defer r.mu.Unlock()
	warnings := slices.Clone(r.warnings)
	for _, s := range r.services {
		if part, ok := s.running.(api.Part); ok {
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
	for _, s := range r.services {
		if part, ok := s.running.(api.Counting); ok {
			maps.Copy(counters, part.Counters())
		}
	}
	return counters
}

// Close stops the services, the last first.
func (r *reloader) Close() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	for i := range slices.Backward(r.services) {
		err = errors.Join(err, r.services[i].stop())
	}
	return err
}
