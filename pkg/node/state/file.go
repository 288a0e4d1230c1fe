package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
)

var (
	// ErrDamaged marks a file that does not hold what was saved in it.
	ErrDamaged = errors.New("damaged")
	// ErrVersion marks a file that a later release wrote. It must be left as it is.
	ErrVersion = errors.New("written by a newer EdgeVPN")
)

// unfinished ends the name of a file while Save writes it.
const unfinished = ".tmp"

// envelope is the form of every file that Save writes.
type envelope[T any] struct {
	Version int `json:"version"`
	Data    T   `json:"data"`
}

// Load reads what Save stored under name. A nil d holds nothing.
func Load[T any](d *Dir, name string, version int) (v T, found bool, err error) {
	if d == nil {
		return v, false, nil
	}
	path := d.Path(name)
	text, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return v, false, nil
	} else if err != nil {
		return v, false, err
	}
	var stored envelope[json.RawMessage]
	err = json.Unmarshal(text, &stored)
	if err == nil && stored.Version > version {
		return v, false, fmt.Errorf("%s was %w (format %d; this one reads %d): run that release again", path, ErrVersion, stored.Version, version)
	}
	// The decoder's errors stay out of ours, because they can quote a secret.
	if err != nil || stored.Version != version || json.Unmarshal(stored.Data, &v) != nil {
		var none T
		return none, false, fmt.Errorf("%s is %w", path, ErrDamaged)
	}
	return v, true, nil
}

// Save stores v under name, for this user's eyes only. After a crash the file
// holds the old value or the new one, whole. A nil d stores nothing.
func Save[T any](d *Dir, name string, version int, v T) error {
	if d == nil {
		return nil
	}
	text, err := json.Marshal(envelope[T]{version, v})
	if err != nil {
		return err
	}
	text = append(text, '\n')
	if err = d.replace(name, text); err != nil {
		// A node that has nothing new to store can start on a full disk.
		if held, _ := os.ReadFile(d.Path(name)); !bytes.Equal(held, text) {
			return err
		}
	}
	return syncFolder(d.Folder)
}

func (d *Dir) replace(name string, text []byte) error {
	f, err := os.CreateTemp(d.Folder, name+".*"+unfinished)
	if err != nil {
		return err
	}
	_, err = f.Write(text)
	if err = errors.Join(err, f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), d.Path(name))
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}

// syncFolder lets the names in a folder outlast a power cut.
func syncFolder(path string) error {
	if runtime.GOOS == "windows" { // which cannot sync a folder
		return nil
	}
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// sweep removes what a process left that was killed in Save.
func (d *Dir) sweep() {
	files, _ := os.ReadDir(d.Folder) // litter does no harm for one more run
	for _, f := range files {
		if strings.HasSuffix(f.Name(), unfinished) {
			_ = os.Remove(d.Path(f.Name()))
		}
	}
}
