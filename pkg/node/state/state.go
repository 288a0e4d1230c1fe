// Package state keeps what a node remembers between runs.
//
// The state directory has a folder for each network, and in it a slot for each
// process that runs at the same time:
//
//	STATEDIR/<network ID>/<role>-<number>/
//
// A process locks the first free slot of its role. So a restart finds its own
// identity again, and a second process never gets a copy of the first one's.
package state

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// Role keeps the slots of different kinds of process apart, so that a command
// that runs while the VPN restarts cannot take the VPN's identity.
type Role string

// The roles, in the order in which commands prefer their daemons.
const (
	RoleVPN    Role = "vpn"    // the node with the tunnel
	RoleNode   Role = "node"   // a lasting node without one, such as a relay
	RoleClient Role = "client" // a command's own node
)

const (
	// MaxSlots is how many processes of one role and network can share a state directory.
	MaxSlots = 256

	// exitGrace is how long the first slot is waited for. A killed process
	// keeps its lock until the kernel has torn it down, and its successor must
	// not take that for a second process.
	exitGrace = 500 * time.Millisecond
)

// ErrInUse means that another process holds the slot.
var ErrInUse = errors.New("in use by a running process")

// Slot says where one process's state is, whether or not it is running.
type Slot struct {
	Network string // the network's ID
	Role    Role
	Number  int
	Folder  string
}

// Path returns the path of the slot's file of that name.
func (s Slot) Path(name string) string { return filepath.Join(s.Folder, name) }

// SlotAt returns a slot under root, whether or not it exists.
func SlotAt(root, network string, role Role, number int) Slot {
	return Slot{network, role, number, filepath.Join(root, network, fmt.Sprintf("%s-%d", role, number))}
}

// Dir is a slot that this process has locked.
type Dir struct {
	Slot
	lock     *os.File
	identity crypto.PrivKey
}

// Open locks the first free slot under root, making it and its identity if need be.
func Open(root string, network protocol.NetworkID, role Role) (*Dir, error) {
	for number := range MaxSlots {
		var patience time.Duration
		if number == 0 && role != RoleClient {
			patience = exitGrace
		}
		d, err := SlotAt(root, network.String(), role, number).acquire(patience)
		if errors.Is(err, ErrInUse) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("cannot write to the state directory (%w): choose a writable one with --state-dir", err)
		}
		d.sweep()
		if d.identity, err = loadIdentity(d); err != nil {
			return nil, errors.Join(err, d.Close())
		}
		return d, nil
	}
	return nil, fmt.Errorf("%d processes already use the state directory %s: stop some, or choose another with --state-dir", MaxSlots, root)
}

const lockFile = "lock"

func (s Slot) acquire(patience time.Duration) (*Dir, error) {
	if err := platform.MakePrivateDir(filepath.Dir(s.Folder)); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(s.Folder, 0o700); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(s.Path(lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	deadline := time.Now().Add(patience)
	for err = tryLock(lock); errors.Is(err, ErrInUse) && time.Now().Before(deadline); err = tryLock(lock) {
		time.Sleep(patience / 25)
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return &Dir{Slot: s, lock: lock}, nil
}

// Identity returns the slot's host key.
func (d *Dir) Identity() crypto.PrivKey { return d.identity }

// Probe returns why the slot cannot be written now, as on a disk that is full or read-only. It borrows
// the lock file, so that backups see no file come and go, and never waits for the disk. A nil d has no fault.
func (d *Dir) Probe() error {
	if d == nil {
		return nil
	}
	const block = 4 << 10 // less could fit beside the file's name
	f, err := os.OpenFile(d.Path(lockFile), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.Write(make([]byte, block))
	return cmp.Or(err, f.Truncate(0), f.Close())
}

// Close frees the slot.
func (d *Dir) Close() error { return d.lock.Close() }

// List returns the slots under root by network, then role, then number.
func List(root string) ([]Slot, error) {
	networks, err := os.ReadDir(root)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	var slots []Slot
	for _, network := range networks {
		for _, role := range []Role{RoleVPN, RoleNode, RoleClient} {
			for number := range MaxSlots {
				slot := SlotAt(root, network.Name(), role, number)
				if _, err := os.Stat(slot.Path(lockFile)); err != nil {
					break
				}
				slots = append(slots, slot)
			}
		}
	}
	return slots, nil
}
