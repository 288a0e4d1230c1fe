package hostfilter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The legacy iptables hands a table out as one block of entries, and takes it back whole.
const (
	optionInfo, optionEntries      = 64, 65 // to get
	optionReplace, optionAddCounts = 64, 65 // to set

	hooks       = 5
	nameSize    = 32
	listHeader  = 40 // a name and a number, before entries or counters
	counterSize = 16

	// Whoever changes a table holds this file meanwhile.
	lockFile     = "/run/xtables.lock"
	lockPatience = time.Second
)

// legacyFamily is what differs between iptables and ip6tables.
type legacyFamily struct {
	program       string
	names         string // the file that lists the tables in use
	domain, level int
	// These describe an entry's fixed part, which ends with its counters.
	addressSize, flagsAt, targetAt, entrySize int
	flagGoto, flagProtocol                    byte
}

func legacyFamilies() []legacyFamily {
	return []legacyFamily{
		{"iptables-legacy", "/proc/net/ip_tables_names", unix.AF_INET, unix.SOL_IP, 4, 82, 88, 112, 0x02, 0},
		{"ip6tables-legacy", "/proc/net/ip6_tables_names", unix.AF_INET6, unix.SOL_IPV6, 16, 131, 140, 168, 0x04, 0x01},
	}
}

// inUse reports whether the filter table exists. To ask for it would make it, so only
// a process that may not read the list, and has something to open or close, goes by a guess.
func (f legacyFamily) inUse(guess bool) bool {
	names, err := os.ReadFile(f.names)
	return slices.Contains(strings.Fields(string(names)), "filter") || guess && errors.Is(err, fs.ErrPermission)
}

// legacyInfo is the kernel's ipt_getinfo.
type legacyInfo struct {
	Name            [nameSize]byte
	Hooks           uint32
	Start, Policy   [hooks]uint32 // the offsets of each hook's first and last entries
	Entries, Length uint32
}

// legacyTable is a filter table as it was read.
type legacyTable struct {
	legacyFamily
	info    legacyInfo
	entries []entry
}

func (f legacyFamily) withSocket(use func(fd int) error) error {
	fd, err := unix.Socket(f.domain, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return errors.Join(use(fd), unix.Close(fd))
}

// get is a getsockopt whose buffer also holds the question.
func (f legacyFamily) get(option int, buffer []byte) error {
	return f.withSocket(func(fd int) error {
		size := uint32(len(buffer))
		if _, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), uintptr(f.level), uintptr(option),
			uintptr(unsafe.Pointer(&buffer[0])), uintptr(unsafe.Pointer(&size)), 0); errno != 0 {
			return errno
		}
		return nil
	})
}

func (f legacyFamily) set(option int, buffer []byte) error {
	return f.withSocket(func(fd int) error { return unix.SetsockoptString(fd, f.level, option, string(buffer)) })
}

// request begins a buffer of that size with the table's name and a number.
func request(size int, number uint32) []byte {
	buffer := make([]byte, size)
	copy(buffer, "filter")
	binary.NativeEndian.PutUint32(buffer[nameSize:], number)
	return buffer
}

func (f legacyFamily) read() (t *legacyTable, err error) {
	t = &legacyTable{legacyFamily: f}
	buffer := request(binary.Size(t.info), 0)
	if err := f.get(optionInfo, buffer); err != nil {
		return nil, err
	}
	if _, err := binary.Decode(buffer, binary.NativeEndian, &t.info); err != nil {
		return nil, err
	}
	buffer = request(listHeader+int(t.info.Length), t.info.Length)
	if err := f.get(optionEntries, buffer); err != nil {
		return nil, err
	}
	t.entries, err = f.split(buffer[listHeader:])
	return t, err
}

// LegacyChecksum changes when the rules of the legacy iptables do, of which the kernel gives no notice.
func LegacyChecksum() (sum uint32) {
	for _, f := range legacyFamilies() {
		if !f.inUse(false) {
			continue
		}
		if t, err := f.read(); err == nil {
			for _, e := range t.entries {
				sum = crc32.Update(crc32.Update(sum, crc32.IEEETable, e.data[:f.targetAt]), crc32.IEEETable, e.data[f.entrySize:])
			}
		}
	}
	return sum
}

// editLegacy reports whether another attempt might do better.
func (r *Result) editLegacy(f legacyFamily, tunnel string, want []Opening) (again bool) {
	for _, hook := range []Hook{Input, Forward} {
		c, e, err := f.edit(hook, tunnel, want, false)
		if err == nil && !e.empty() {
			unlock := lock()
			c, e, err = f.edit(hook, tunnel, want, true)
			unlock()
		}
		again = again || err != nil
		r.note(c, e, err)
	}
	return again
}

func (f legacyFamily) edit(hook Hook, tunnel string, want []Opening, write bool) (chain, edit, error) {
	t, err := f.read()
	if err != nil {
		return chain{name: f.program}, edit{}, err
	}
	c := t.chain(hook, tunnel)
	e := c.plan(tunnel, want)
	if write && !e.empty() {
		err = t.replace(hook, e)
	}
	return c, e, err
}

// lock waits for a while, and then leaves it to the kernel, which refuses a table whose number of entries has changed.
func lock() (unlock func()) {
	file, err := os.OpenFile(lockFile, os.O_RDONLY, 0) // /run is read-only to the service
	if err != nil {
		return func() {}
	}
	for end := time.Now().Add(lockPatience); unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil && time.Now().Before(end); {
		time.Sleep(lockPatience / 50)
	}
	return func() { _ = file.Close() }
}

// replace gives the kernel the edited table, and each entry that stays its counters.
func (t *legacyTable) replace(hook Hook, e edit) error {
	info, block, origins := t.edited(hook, e)
	counters := make([]byte, counterSize*len(t.entries))
	var pinner runtime.Pinner // the kernel writes the old counters to an address in the request
	pinner.Pin(&counters[0])
	defer pinner.Unpin()

	header, err := binary.Append(nil, binary.NativeEndian, struct {
		Name                   [nameSize]byte
		Hooks, Entries, Length uint32
		Start, Policy          [hooks]uint32
		Counters               uint32
		Address                [8]byte
	}{info.Name, info.Hooks, info.Entries, info.Length, info.Start, info.Policy, t.info.Entries, [8]byte{}})
	if err != nil {
		return err
	}
	address := uintptr(unsafe.Pointer(&counters[0]))
	copy(header[len(header)-8:], unsafe.Slice((*byte)(unsafe.Pointer(&address)), unsafe.Sizeof(address)))
	if err := t.set(optionReplace, append(header, block...)); err != nil {
		return fmt.Errorf("replace the table: %w", err)
	}
	kept := request(listHeader+counterSize*len(origins), info.Entries)
	for i, origin := range origins {
		if origin >= 0 {
			copy(kept[listHeader+counterSize*i:], counters[counterSize*origin:][:counterSize])
		}
	}
	_ = t.set(optionAddCounts, kept) // the rules work without
	return nil
}
