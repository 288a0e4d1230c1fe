//go:build !linux

package host

import (
	"errors"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/node/state"
)

var errNotLinux = errors.New("routes on the host need Linux: on this system, run with --userspace")

// Host stands in for the kernel's side of a tunnel, which only Linux has.
type Host struct{}

// Open fails.
func Open(string, *state.Dir, *zap.Logger) (*Host, error) { return nil, errNotLinux }

// LANs fails.
func (*Host) LANs() ([]LAN, error) { return nil, errNotLinux }

// Apply fails.
func (*Host) Apply(Plan) error { return errNotLinux }

// FoundBlocked is false.
func (*Host) FoundBlocked() bool { return false }

// BlockTable stands in for the table that holds a Block.
type BlockTable struct{}

// NewBlockTable returns one that holds nothing.
func NewBlockTable(string) *BlockTable { return nil }

// Apply fails.
func (*BlockTable) Apply(Block) error { return errNotLinux }

// Observe finds nothing.
func Observe(tunnel string) Block { return Block{Interface: tunnel} }

// Clear does nothing.
func Clear(string, []state.Slot) error { return nil }

// InUse is false.
func InUse(string) bool { return false }

// WatchFirewall fails.
func WatchFirewall(func()) (stop func(), err error) { return nil, errNotLinux }
