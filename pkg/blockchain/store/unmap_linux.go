package store

import (
	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

// unmap leaves the pages that bbolt has read to the page cache. All that they
// hold is in the heap too, and they would count as the node's memory for good.
func (s *Store) unmap() {
	_ = s.db.View(func(tx *bbolt.Tx) error { // which keeps the mapping in its place
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, s.db.Info().Data, uintptr(tx.Size()), unix.MADV_DONTNEED) // it is only advice
		return nil
	})
}
