package state

import (
	"errors"
	"os"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/platform"
)

// Renewal is what Reset did to one slot.
type Renewal struct {
	ID     peer.ID // the new identity
	Backup string  // the folder that holds all that the old one stored
}

// Reset gives each slot a new identity, and carries over the files named in
// keep. If a process holds any of the slots, it changes none.
func Reset(slots []Slot, now time.Time, keep ...string) (done []Renewal, err error) {
	var held []*Dir
	defer func() {
		for _, d := range held {
			if failure := d.Close(); !errors.Is(failure, os.ErrClosed) {
				err = errors.Join(err, failure)
			}
		}
	}()
	for _, slot := range slots {
		d, err := slot.acquire(exitGrace)
		if err != nil {
			return nil, err
		}
		held = append(held, d)
	}
	for _, d := range held {
		// Windows renames no folder with an open file in it. For the same reason it refuses if a process takes the slot now.
		if platform.This == platform.Windows {
			_ = d.Close()
		}
		renewal, err := d.renew(now, keep)
		if err != nil {
			return done, err
		}
		done = append(done, renewal)
	}
	return done, nil
}

func (s Slot) renew(now time.Time, keep []string) (_ Renewal, err error) {
	backup := Slot{Folder: s.Folder + ".before-" + now.UTC().Format("20060102T150405.000")}
	if err := os.Rename(s.Folder, backup.Folder); err != nil {
		return Renewal{}, err
	}
	fresh, err := s.acquire(0)
	if err != nil {
		return Renewal{}, err
	}
	defer func() { err = errors.Join(err, fresh.Close()) }()
	for _, name := range keep {
		// Save replaces files rather than writing into them, so a link is a copy.
		if err := os.Link(backup.Path(name), s.Path(name)); err != nil && !errors.Is(err, os.ErrNotExist) {
			return Renewal{}, err
		}
	}
	key, err := newIdentity(fresh)
	if err != nil {
		return Renewal{}, err
	}
	id, err := peer.IDFromPrivateKey(key)
	return Renewal{ID: id, Backup: backup.Folder}, err
}
