//go:build unix

package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// openLocked opens a partial file for this process alone. Its name is predictable and its directory may be shared,
// so a file that was there already must be the user's own, and no link to anything else.
func openLocked(path string, create int, perm fs.FileMode) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_EXCL|create|unix.O_NOFOLLOW, perm) //nolint:gosec // beside the user's target
	created := err == nil && create != 0
	if errors.Is(err, fs.ErrExist) {
		f, err = os.OpenFile(path, os.O_RDWR|unix.O_NOFOLLOW, 0) //nolint:gosec // likewise
	}
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	if err := lock(f, created); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

func lock(f *os.File, created bool) error {
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return errLocked
	} else if err != nil {
		return err
	}
	opened, err := f.Stat()
	if err != nil {
		return err
	}
	if named, err := os.Lstat(f.Name()); err != nil || !os.SameFile(opened, named) {
		return errLocked // its last holder renamed it to the target just now
	}
	stat, _ := opened.Sys().(*syscall.Stat_t)
	if !created && (!opened.Mode().IsRegular() || stat.Nlink != 1 || int(stat.Uid) != os.Geteuid()) {
		return fmt.Errorf("%q is not this user's own file: remove it", f.Name())
	}
	return nil
}

// freeSpace returns the bytes that this user can still write to f's file system, if that keeps count.
func freeSpace(f *os.File) (int64, bool) {
	var s unix.Statfs_t
	if unix.Fstatfs(int(f.Fd()), &s) != nil || s.Blocks == 0 {
		return 0, false
	}
	blocks := s.Bavail
	if os.Geteuid() == 0 {
		blocks = s.Bfree
	}
	return int64(blocks * uint64(s.Bsize)), true
}

// copyOwner gives f the owner and group of old, as far as this user may.
func copyOwner(f *os.File, old fs.FileInfo) {
	stat, _ := old.Sys().(*syscall.Stat_t)
	_ = f.Chown(-1, int(stat.Gid))
	_ = f.Chown(int(stat.Uid), -1)
}
