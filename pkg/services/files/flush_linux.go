package files

import (
	"os"

	"golang.org/x/sys/unix"
)

// startFlush begins to write a range to disk without waiting. Any failure shows in the final sync.
func startFlush(f *os.File, offset, n int64) {
	_ = unix.SyncFileRange(int(f.Fd()), offset, n, unix.SYNC_FILE_RANGE_WRITE)
}
