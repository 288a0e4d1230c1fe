package hostsfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// quiet is how long the file must have been left alone, since other writers take no lock.
	quiet = 100 * time.Millisecond
	// Any user can lock the file, so we wait only this long for our turn.
	lockAttempts, lockPause = 20, 10 * time.Millisecond
)

// File is one daemon's share of a hosts file. It belongs to one goroutine at a time.
//
// The file is changed in place and never replaced, since it is often a mount: in
// a container, and under systemd's sandbox. For as long as a run has lines, it locks
// the byte that has its number. So any process can tell the lines of the dead.
type File struct {
	path, title string
	run         run

	held    *os.File // with that lock
	entries []Entry  // as the file had them when it was seen
	seen    fs.FileInfo
	// unended is the user's text, if we had to end its last line.
	unended []byte
}

// New touches nothing. title is one line, which heads the entries.
func New(path, title string) *File {
	return &File{path: path, title: title, run: 1 + rand.N[run](1<<31-2)}
}

// Set gives the file just these entries of ours, and none of a dead run's.
// While neither they nor the file change, it takes one system call.
func (f *File) Set(entries []Entry) error {
	info, err := os.Stat(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNotOurs
	} else if err != nil {
		return err
	}
	if f.seen != nil && os.SameFile(info, f.seen) && info.Size() == f.seen.Size() && info.ModTime().Equal(f.seen.ModTime()) && slices.Equal(entries, f.entries) {
		return nil
	}
	f.seen = nil
	if err := f.update(entries, info.ModTime()); err != nil {
		return err
	}
	// This is from before the change, so the next call reads the file again and sees what others did meanwhile.
	f.entries, f.seen = entries, info
	return nil
}

func (f *File) update(entries []Entry, modified time.Time) error {
	reading, err := os.Open(f.path)
	if err != nil {
		return err
	}
	defer f.held.Close()
	if f.held = reading; len(entries) > 0 {
		_, _ = lock(reading, unix.F_OFD_SETLK, unix.F_RDLCK, int64(f.run)) // without locks, every other run passes for dead
	}
	have, want, err := f.plan(reading, entries)
	if err != nil || bytes.Equal(have, want) {
		return err
	}

	file, err := os.OpenFile(f.path, os.O_RDWR, 0)
	if (errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EROFS)) && !bytes.Contains(have, []byte(f.run.tag())) {
		return fmt.Errorf("%w: %w", ErrNotOurs, err)
	} else if err != nil {
		return err
	}
	defer file.Close()
	time.Sleep(min(quiet-time.Since(modified), quiet))
	for range lockAttempts {
		if _, err := lock(file, unix.F_OFD_SETLK, unix.F_WRLCK, 0); !errors.Is(err, unix.EAGAIN) {
			break
		}
		time.Sleep(lockPause)
	}
	if have, want, err = f.plan(file, entries); err != nil {
		return err
	}
	if err = overwrite(file, have, want); err != nil { // as on a full disk, where the old text still has its room
		err = errors.Join(err, overwrite(file, want, have))
	}
	return err
}

// plan returns what the file holds, and what it should.
func (f *File) plan(file *os.File, entries []Entry) (have, want []byte, err error) {
	if have, err = io.ReadAll(file); err != nil {
		return nil, nil, err
	}
	user, blocks := split(have)
	maps.DeleteFunc(blocks, func(r run, _ []byte) bool {
		found, err := lock(file, unix.F_OFD_GETLK, unix.F_WRLCK, int64(r))
		return err != nil || found == unix.F_UNLCK
	})
	blocks[f.run] = f.run.block(f.title, entries, user)
	if lacksNewline(user) {
		f.unended = user
	} else if f.unended != nil && bytes.Equal(bytes.TrimSuffix(user, []byte("\n")), f.unended) {
		user = f.unended
	}
	return have, join(user, blocks), nil
}

// overwrite writes from the first byte that differs, so the lines before it are never at risk.
func overwrite(file *os.File, have, want []byte) error {
	same := 0
	for same < min(len(have), len(want)) && have[same] == want[same] {
		same++
	}
	if _, err := file.WriteAt(want[same:], int64(same)); err != nil || len(want) >= len(have) {
		return err
	}
	return file.Truncate(int64(len(want)))
}

// lock takes or tests the lock on one byte, which need not exist.
func lock(file *os.File, command int, kind int16, at int64) (found int16, err error) {
	request := unix.Flock_t{Type: kind, Start: at, Len: 1}
	err = unix.FcntlFlock(file.Fd(), command, &request)
	return request.Type, err
}

// Close leaves the file as it is. Lines that are still there then count as a dead run's.
func (f *File) Close() { _ = f.held.Close() }
