package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"math/bits"
	"os"
	"path/filepath"
	"slices"
)

// More of bbolt's layout. Each of the first two pages has, after its header: the magic number, a version, the
// page size and flags (4 each); the root bucket's page and sequence number, the free list's page, the number of
// pages, the transaction, and a checksum of all that (8 each).
const (
	magic uint32 = 0xED0CDAED

	pageSizeAt, rootAt, freeListAt        = 8, 16, 32
	transactionAt, checksumAt, bucketFlag = 48, 56, 0x01
)

// adoptByteOrder rewrites a file from a machine of the other byte order, as when a state directory has
// moved from a PC to a MIPS router. bbolt stores its own numbers as the processor does, and reads no others.
func adoptByteOrder(path string) error {
	if !hasOtherByteOrder(path) {
		return nil
	}
	file, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := guarded(func() error { return reverseByteOrder(file) }); err != nil {
		return err
	}
	return replace(path, file)
}

func hasOtherByteOrder(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false // bbolt makes it, or meets the same error
	}
	defer file.Close()
	var number [4]byte
	_, err = file.ReadAt(number[:], pageHeaderSize)
	return err == nil && binary.NativeEndian.Uint32(number[:]) == bits.ReverseBytes32(magic)
}

// replace leaves the old content or the new, whenever the power fails.
func replace(path string, content []byte) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	defer syncFolder(path)
	return os.Rename(file.Name(), path)
}

// reversal turns round the numbers of a file. Keys and values are the same in both byte orders.
type reversal struct {
	file     []byte
	from, to binary.ByteOrder
	pageSize uint64
	seen     map[uint64]bool
}

// reverseByteOrder converts all that the latest whole transaction uses. It panics if the file is damaged.
func reverseByteOrder(file []byte) error {
	r := reversal{file: slices.Clip(file), from: binary.LittleEndian, to: binary.BigEndian, seen: map[uint64]bool{}}
	if r.to.Uint32(file[pageHeaderSize:]) == magic {
		r.from, r.to = r.to, r.from
	}
	r.pageSize = uint64(r.from.Uint32(file[pageHeaderSize+pageSizeAt:]))
	var latest []byte
	for id := range uint64(2) {
		_, _, meta := r.header(r.page(id))
		if r.from.Uint64(meta[checksumAt:]) != metaChecksum(meta) {
			continue
		}
		reverse(meta, 4, 4, 4, 4, 8, 8, 8, 8, 8)
		r.to.PutUint64(meta[checksumAt:], metaChecksum(meta))
		if latest == nil || r.to.Uint64(meta[transactionAt:]) > r.to.Uint64(latest[transactionAt:]) {
			latest = meta
		}
	}
	if latest == nil {
		return fmt.Errorf("%w: its first pages fail their checksums", errDamaged)
	}
	r.freeList(r.page(r.to.Uint64(latest[freeListAt:])))
	r.tree(r.page(r.to.Uint64(latest[rootAt:])), true)
	return nil
}

func metaChecksum(meta []byte) uint64 {
	h := fnv.New64a()
	_, _ = h.Write(meta[:checksumAt])
	return h.Sum64()
}

// reverse turns round the numbers, of those sizes, with which b begins. It returns what follows them.
func reverse(b []byte, sizes ...int) []byte {
	for _, size := range sizes {
		slices.Reverse(b[:size])
		b = b[size:]
	}
	return b
}

// page returns the file from that page on, but only once.
func (r reversal) page(id uint64) []byte {
	if r.seen[id] || id >= uint64(len(r.file))/r.pageSize {
		panic("its pages form no tree")
	}
	r.seen[id] = true
	return r.file[id*r.pageSize:]
}

func (r reversal) header(page []byte) (flags uint16, count uint64, rest []byte) {
	rest = reverse(page, 8, 2, 2, 4)
	return r.to.Uint16(page[flagsAt:]), uint64(r.to.Uint16(page[countAt:])), rest
}

func (r reversal) freeList(page []byte) {
	_, count, ids := r.header(page)
	if count == math.MaxUint16 { // too many for the header, so their number comes first
		count = r.from.Uint64(ids) + 1
	}
	for range count {
		ids = reverse(ids, 8)
	}
}

// tree converts a branch or a leaf, and all below it. An element of a leaf has
// flags, the distance to its key, and the sizes of that and of the value behind it (4 each).
func (r reversal) tree(page []byte, hasBuckets bool) {
	flags, count, elements := r.header(page)
	for i := range count {
		element := elements[i*elementSize:]
		if flags != leafFlag {
			reverse(element, 4, 4, 8)
			r.tree(r.page(r.to.Uint64(element[childAt:])), hasBuckets)
			continue
		}
		reverse(element, 4, 4, 4, 4)
		if hasBuckets && r.to.Uint32(element)&bucketFlag != 0 {
			key := element[r.to.Uint32(element[4:]):]
			r.bucket(key[r.to.Uint32(element[8:]):])
		}
	}
}

// bucket converts a value that holds a page's ID and a sequence number, or for a small bucket 0, the number and the page itself.
func (r reversal) bucket(value []byte) {
	page := reverse(value, 8, 8)
	if root := r.to.Uint64(value); root != 0 {
		page = r.page(root)
	}
	r.tree(page, false) // ours hold no others
}
