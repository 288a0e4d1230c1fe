package lab

import (
	"os"

	"golang.org/x/sys/unix"
)

// Uncache takes a program's file out of the page cache, as a boot would, and
// returns its path. Call it before starting a program whose memory is measured.
// A file that has just been written can be cached in pieces of up to 2 MB, and
// a process that touches one byte of a piece has all of it counted as resident.
func (l *Lab) Uncache(path string) string {
	l.t.Helper()
	f, err := os.Open(path)
	l.must("open a program", err)
	defer f.Close()
	l.must("write a program out", f.Sync())
	l.must("drop a program from the cache", unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
	return path
}
