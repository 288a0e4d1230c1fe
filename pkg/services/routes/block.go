package routes

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/node/state"
)

const (
	blockFile    = "block.json"
	blockVersion = 1
)

// blockRecord is a Block as its file holds it.
type blockRecord struct {
	platform.Block
	// Routers holds the last router of each subnet, where that is known.
	Routers map[netip.Prefix]peer.ID `json:"routers,omitempty"`
}

// Block keeps an installed service's traffic from leaving in the clear while
// its daemon is away. It is on record in the service's state directory, so that
// it can be restored at boot and lifted with no daemon.
type Block struct {
	// Advice says how to lift it, in the imperative, for messages.
	Advice string

	dir    *state.Dir
	table  platform.Firewall
	record blockRecord
	saved  bool // the file holds record
}

// OpenBlock reads the block of the service with that state directory. With an
// error it still returns one, which is empty, and whose next change replaces the file.
func OpenBlock(stateDir string) (b *Block, err error) {
	b = &Block{dir: &state.Dir{Slot: state.Slot{Folder: stateDir}}, table: platform.OpenFirewall(filepath.Base(stateDir))}
	b.record, b.saved, err = state.Load[blockRecord](b.dir, blockFile, blockVersion)
	invalid := func(p netip.Prefix) bool { return !p.IsValid() }
	if r := b.record; slices.ContainsFunc(slices.Concat(r.Overlay, r.Subnets, r.Routed), invalid) ||
		slices.ContainsFunc(r.Attached, func(lan platform.LAN) bool { return invalid(lan.Prefix) }) ||
		slices.ContainsFunc(r.Spared, func(s platform.Spared) bool { return invalid(s.Prefix()) }) {
		b.record, b.saved, err = blockRecord{}, false, fmt.Errorf("%s is %w", b.dir.Path(blockFile), state.ErrDamaged)
	}
	return b, err
}

// Diverts reports whether it holds back more than the overlay's addresses.
func (b *Block) Diverts() bool { return b.record.Diverts() }

// Restore blocks what is on record, and what c adds. With no record it goes by the
// tunnel of that name, since a daemon of an earlier release may be running there.
func (b *Block) Restore(tunnel string, c Config) error {
	next := b.record
	if !b.saved {
		next.Block = platform.ObserveBlock(tunnel)
	}
	next.Exit = next.Exit || c.Exit != ""
	return b.set(next)
}

// Trim lifts the parts that c turns off, while the service is stopped.
func (b *Block) Trim(tunnel string, c Config) error {
	next := b.record
	next.Exit = next.Exit && c.Exit != ""
	if !c.Accept {
		next.Subnets, next.Routers = nil, nil
	}
	return b.replaceRemains(tunnel, next)
}

// Lift removes the block and its record, and what a daemon that crashed has left on the host.
func (b *Block) Lift(tunnel string) error { return b.replaceRemains(tunnel, blockRecord{}) }

// Suspend is Lift that keeps the record, from which Restore brings the whole block back.
func (b *Block) Suspend(tunnel string) error {
	return errors.Join(b.table.Apply(platform.Block{}), b.clearRemains(cmp.Or(b.record.Interface, tunnel)))
}

func (b *Block) replaceRemains(tunnel string, next blockRecord) error {
	tunnel = cmp.Or(b.record.Interface, tunnel)
	err := b.set(next)
	if err != nil && next.Diverts() { // the remains still block
		return err
	}
	return errors.Join(err, b.clearRemains(tunnel))
}

func (b *Block) clearRemains(tunnel string) error {
	if inUse(tunnel) { // they are another daemon's
		return nil
	}
	slots, err := state.List(b.dir.Folder)
	return errors.Join(err, clearRouting(tunnel, slots))
}

// set changes the host even if the file cannot be written, and the other way round.
func (b *Block) set(next blockRecord) error {
	var err error
	if empty := !next.Diverts() && len(next.Overlay) == 0; empty {
		if err = os.Remove(b.dir.Path(blockFile)); errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		b.saved = false
	} else if !b.saved || !reflect.DeepEqual(next, b.record) {
		err = state.Save(b.dir, blockFile, blockVersion, next)
		b.saved = err == nil
	}
	b.record = next
	return errors.Join(err, b.table.Apply(next.Block))
}

// accepted returns the subnets on record, each with its last router or "".
func (b *Block) accepted() map[netip.Prefix]peer.ID {
	subnets := map[netip.Prefix]peer.ID{}
	for _, subnet := range b.record.Subnets {
		subnets[subnet] = b.record.Routers[subnet]
	}
	return subnets
}

// follow makes the block that of a choice.
func (b *Block) follow(tunnel string, out *choice) error {
	if tunnel == "" {
		return b.set(blockRecord{})
	}
	next := blockRecord{Block: out.plan.Block(tunnel), Routers: map[netip.Prefix]peer.ID{}}
	// A node that waits for its address is still on the network that it was on.
	for _, was := range b.record.Overlay {
		if !slices.ContainsFunc(next.Overlay, func(p netip.Prefix) bool { return p.Addr().Is4() == was.Addr().Is4() }) {
			next.Overlay = append(next.Overlay, was)
		}
	}
	for subnet, router := range out.current {
		if router != "" {
			next.Routers[subnet] = router
		}
	}
	return b.set(next)
}

// keepBlockLocked lets no failure stop the routes, which block as much for as long as the daemon runs.
func (s *Service) keepBlockLocked(out *choice) {
	if s.block == nil {
		return
	}
	if err := s.block.follow(s.tunnel.Interface(), out); err != nil {
		out.warn("block-failed", "traffic may leave in the clear while this service restarts: %v", err)
	}
}

// explainShutOutLocked tells a node that no member will serve how to get its traffic back.
func (s *Service) explainShutOutLocked(out *choice) {
	shutOut := s.host != nil && (out.plan.UseExit || len(out.plan.Closed) > 0) && s.node.Trust().Ready() != nil
	if !shutOut {
		s.explained = false
		return
	}
	advice := "stop this daemon"
	if s.block != nil {
		advice = s.block.Advice
	}
	const blocked = "this node is not a member, so traffic for the exit and the accepted subnets is blocked"
	out.warn("traffic-blocked", "%s: %s to lift that", blocked, advice)
	if !s.explained {
		s.explained = true
		s.log.Warn(blocked, zap.String("to lift that", advice))
	}
}
