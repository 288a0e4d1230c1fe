package routes

import (
	"errors"
	"io/fs"
	"net"
	"os"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/node/state"
)

const (
	recordFile    = "routes.json"
	recordVersion = 1
)

// recordStore keeps the record of the host's former settings in a state directory, if there is one.
type recordStore struct{ dir *state.Dir }

func (s recordStore) load() (platform.RoutingRecord, error) {
	record, _, err := state.Load[platform.RoutingRecord](s.dir, recordFile, recordVersion)
	return record, err
}

func (s recordStore) Save(record platform.RoutingRecord) error {
	return state.Save(s.dir, recordFile, recordVersion, record)
}

func (s recordStore) Remove() error {
	if s.dir == nil {
		return nil
	}
	if err := os.Remove(s.dir.Path(recordFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func openRouting(tunnel string, dir *state.Dir, log *zap.Logger) (platform.Routing, error) {
	record, err := recordStore{dir}.load()
	if errors.Is(err, state.ErrDamaged) {
		log.Warn("the record of changed kernel parameters is unreadable, so they stay as they are", zap.Error(err))
	} else if err != nil {
		return nil, err
	}
	return platform.OpenRouting(tunnel, record, recordStore{dir}, log)
}

// clearRouting takes back all that a daemon left which had that tunnel, and one of these slots.
func clearRouting(tunnel string, slots []state.Slot) (err error) {
	dirs := []*state.Dir{nil}
	for _, slot := range slots {
		dir := &state.Dir{Slot: slot}
		if record, _ := (recordStore{dir}).load(); record.Interface == tunnel {
			dirs = append(dirs, dir)
		}
	}
	for _, dir := range dirs {
		routing, failure := openRouting(tunnel, dir, zap.NewNop())
		if failure == nil {
			failure = routing.Apply(platform.Plan{})
		}
		err = errors.Join(err, failure)
	}
	return err
}

// inUse reports whether some process has that tunnel open.
func inUse(tunnel string) bool {
	i, err := net.InterfaceByName(tunnel)
	return err == nil && i.Flags&net.FlagRunning != 0
}
