package files

import (
	"os"

	"golang.org/x/sys/unix"
)

// startFlush begins to write f to disk without waiting, and takes what is there already out of the page cache. A large
// file then reuses a few pages, and does not push the host's other files out. Any failure shows in the final sync.
func startFlush(f *os.File) {
	_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED)
}
