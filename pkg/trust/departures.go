package trust

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

const (
	// DepartureRetention is how long a node keeps its record of an ephemeral member that has vanished.
	DepartureRetention = 30 * 24 * time.Hour
	// maxDepartureBytes bounds that record, in which the oldest days make room. One day may take half.
	maxDepartureBytes = 64 << 20

	departuresFolder = "ephemeral" // in a slot, with a file for each day
	departuresLayout = "2006-01-02.jsonl"
)

// departureLine is how a roster.Departure is stored.
type departureLine struct {
	Version   int             `json:"version"`
	Sighting  roster.Sighting `json:"sighting"`
	Statement json.RawMessage `json:"statement"`
}

// recordDepartures moves to the disk what has left the roster, and forgets the names of keys that have left no trace.
func (m *managed) recordDepartures() {
	m.mu.Lock()
	departures, r := m.departures, m.view.Load().roster
	m.departures = nil
	traced := map[peer.ID]bool{m.self: true}
	for _, s := range m.journal.Former() {
		pinned, _, _ := s.Admits()
		traced[cmp.Or(s.Newcomer(), pinned)] = true
	}
	maps.DeleteFunc(m.names, func(id peer.ID, _ string) bool {
		_, known := r.Known(id)
		_, isDevice := protocol.GatewayOf(id) // whose name goes with its entry in the ledger
		return !known && !isDevice && !traced[id] && r.Revocation(id) == nil
	})
	var lines bytes.Buffer
	for _, d := range departures {
		_ = json.NewEncoder(&lines).Encode(departureLine{storeVersion, d.Sighting, d.Statement.Text()}) // of plain types
	}
	m.mu.Unlock()
	if lines.Len() == 0 || m.config.State == nil {
		return
	}
	if err := appendDepartures(m.config.State.Path(departuresFolder), m.clock(), lines.Bytes()); err != nil {
		m.config.Logger.Warn("cannot record the ephemeral members that have left", zap.Error(err))
	}
	m.pruneDepartures()
}

func appendDepartures(dir string, now time.Time, lines []byte) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(filepath.Join(dir, now.UTC().Format(departuresLayout)), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	info, err := f.Stat()
	if err == nil && info.Size()+int64(len(lines)) > maxDepartureBytes/2 {
		err = errors.New("today's record is full")
	} else if err == nil {
		_, err = f.Write(append([]byte("\n"), lines...)) // a crash may have left half a line
	}
	return errors.Join(err, f.Close())
}

// pruneDepartures deletes the days that are too old, or too many. What it cannot delete, it finds again next time.
func (m *managed) pruneDepartures() {
	if m.config.State == nil {
		return
	}
	dir, size := m.config.State.Path(departuresFolder), int64(0)
	files, _ := os.ReadDir(dir)
	for _, file := range slices.Backward(files) {
		day, notOurs := time.Parse(departuresLayout, file.Name())
		if info, err := file.Info(); notOurs == nil && err == nil {
			if size += info.Size(); size > maxDepartureBytes || m.clock().Sub(day.AddDate(0, 0, 1)) > DepartureRetention {
				_ = os.Remove(filepath.Join(dir, file.Name()))
			}
		}
	}
}

// ReadDepartures returns, oldest first, the ephemeral members and invites that have left the roster of a
// slot's node within DepartureRetention. It checks each signature, and counts the lines that fail as damaged.
func ReadDepartures(slot state.Slot, network roster.Network) (all []roster.Departure, damaged int, err error) {
	dir := slot.Path(departuresFolder)
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, 0, err
	}
	for _, file := range files {
		text, err := os.ReadFile(filepath.Join(dir, file.Name()))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, 0, err
		}
		for text := range bytes.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' }) {
			var line departureLine
			if json.Unmarshal(text, &line) != nil || line.Version != storeVersion {
				damaged++
			} else if s, err := network.Decode(line.Statement); err != nil {
				damaged++
			} else {
				all = append(all, roster.Departure{Statement: s, Sighting: line.Sighting})
			}
		}
	}
	return all, damaged, nil
}
