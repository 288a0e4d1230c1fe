package edgevpn

import (
	"errors"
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
// has the warning reload-failed.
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
		if err = r.apply(next); err != nil {
			err = errors.Join(err, r.apply(r.current))
		}
	}
	if err != nil {
		d.log.Error("cannot reload, and keeps the old settings", zap.Error(err))
		r.warnings = []health.Warning{{Code: "reload-failed", Message: "the old settings still hold: " + err.Error()}}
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

// reloader runs the reloadable services.
type reloader struct {
	mu       sync.Mutex
	services []reloadable
	current  Config           // the last that was applied whole
	warnings []health.Warning // of the last reload
	closed   bool
}

// apply restarts each service whose settings differ, and stops at one that fails.
func (r *reloader) apply(c Config) error {
	for i := range r.services {
		s := &r.services[i]
		if reflect.DeepEqual(s.settings(c), s.applied) {
			continue
		}
		if err := s.stop(); err != nil {
			return err
		}
		running, err := s.start(c)
		if err != nil {
			return err
		}
		s.running, s.applied = running, s.settings(c)
	}
	r.current = c
	return nil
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
