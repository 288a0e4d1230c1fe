package store

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"go.etcd.io/bbolt"
)

// bbolt's layout. A page starts with its ID (8), flags (2), count (2) and overflow (4).
// In a branch, count elements follow, each of which ends in the ID of a child (8).
const (
	pageHeaderSize, elementSize = 16, 16
	flagsAt, countAt, childAt   = 8, 10, 8
	leafFlag                    = 0x02
)

// checkTrees comes before any read. bbolt follows a branch that leads back to
// itself until memory or the stack runs out, from which there is no recovering.
func checkTrees(tx *bbolt.Tx, file io.ReaderAt) error {
	w := pageWalk{tx, file, map[uint64]bool{}}
	if err := w.visit(uint64(tx.Cursor().Bucket().Root())); err != nil {
		return err
	}
	return tx.ForEach(func(_ []byte, bucket *bbolt.Bucket) error {
		if bucket == nil || bucket.Root() == 0 { // a small one has no page of its own
			return nil
		}
		return w.visit(uint64(bucket.Root()))
	})
}

type pageWalk struct {
	tx   *bbolt.Tx
	file io.ReaderAt
	seen map[uint64]bool
}

func (w pageWalk) visit(id uint64) error {
	pageSize := int64(w.tx.DB().Info().PageSize)
	if w.seen[id] || id >= uint64(w.tx.Size()/pageSize) {
		return fmt.Errorf("%w: its pages form no tree", errDamaged)
	}
	w.seen[id] = true
	var header [pageHeaderSize]byte
	if _, err := w.file.ReadAt(header[:], int64(id)*pageSize); err != nil {
		return classify(err)
	}
	if binary.NativeEndian.Uint16(header[flagsAt:]) == leafFlag {
		return nil
	}
	// bbolt follows the first element even of a branch that claims to have none.
	elements := make([]byte, max(int(binary.NativeEndian.Uint16(header[countAt:])), 1)*elementSize)
	if _, err := w.file.ReadAt(elements, int64(id)*pageSize+pageHeaderSize); err != nil {
		return classify(err)
	}
	for element := range slices.Chunk(elements, elementSize) {
		if err := w.visit(binary.NativeEndian.Uint64(element[childAt:])); err != nil {
			return err
		}
	}
	return nil
}

// checkPages finds the damage that only a write would meet. bbolt believes the
// length that a page states, even in its own check, and can run out of memory on that.
func checkPages(tx *bbolt.Tx) error {
	pages := int(tx.Size()) / tx.DB().Info().PageSize
	for id := 2; id < pages; id++ {
		page, err := tx.Page(id)
		if err != nil {
			return err
		}
		if page.Type != "free" {
			if id += page.OverflowCount; id >= pages {
				return fmt.Errorf("%w: a page runs past its end", errDamaged)
			}
		}
	}
	var found error
	for err := range tx.Check() {
		found = cmp.Or(found, fmt.Errorf("%w: %w", errDamaged, err))
	}
	return found
}
