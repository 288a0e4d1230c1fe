package forward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
)

const (
	// MaxKept is how many forwards one daemon keeps.
	MaxKept = 128

	stateFile    = "forwards.json"
	stateVersion = 1

	// checkPatience is how long a list waits for a node that has yet to meet a member.
	checkPatience = time.Second
)

// Keeper runs forwards inside a daemon, and starts them again when the daemon does.
// What the user got wrong is a *services.Refusal: RefusedInvalid, or RefusedMissing.
type Keeper struct {
	mesh  services.Mesh
	state *state.Dir
	log   *zap.Logger

	mu      sync.Mutex // guards the fields below
	kept    []*kept
	damaged error // of the state file, until that is written anew
	closed  bool
}

// Keep starts the forwards that dir remembers. One that fails is tried again until it works.
func Keep(mesh services.Mesh, dir *state.Dir, log *zap.Logger) (*Keeper, error) {
	k := &Keeper{mesh: mesh, state: dir, log: log}
	stored, _, err := state.Load[[]types.Forward](dir, stateFile, stateVersion)
	if errors.Is(err, state.ErrDamaged) {
		k.damaged = err
		log.Warn("the kept forwards are unreadable", zap.Error(err))
	} else if err != nil {
		return nil, err
	}
	for _, f := range stored {
		running, _ := start(mesh, f, log) // a failure shows as a warning
		k.kept = append(k.kept, running)
	}
	return k, nil
}

// Add starts a forward and remembers it. It returns once that listens, or has claimed its name or waits for it.
func (k *Keeper) Add(ctx context.Context, f types.Forward) (status types.ForwardStatus, err error) {
	if f.Kind != types.ForwardOffer && f.Kind != types.ForwardConnect {
		return status, services.Refuse(protocol.RefusedInvalid, "%+.20q is no kind of forward: use %s or %s", f.Kind, types.ForwardOffer, types.ForwardConnect)
	}
	f.Address, err = ParseAddress(f.Address)
	if err = cmp.Or(services.CheckName(f.Name), err); err != nil {
		return status, services.Refuse(protocol.RefusedInvalid, "%v", err)
	}
	running, err := k.add(f)
	if err != nil {
		return status, err
	}
	return k.describe(ctx, running)[0], nil
}

func (k *Keeper) add(f types.Forward) (*kept, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	i := slices.IndexFunc(k.kept, func(other *kept) bool { return collide(f, other.Forward) })
	switch {
	case k.closed:
		return nil, net.ErrClosed
	case i >= 0 && k.kept[i].Forward == f:
		return k.kept[i], nil
	case i >= 0:
		return nil, fmt.Errorf("the daemon keeps service %q with %s (%s) already: run `edgevpn service-remove %[1]s %[2]s` first",
			k.kept[i].Name, k.kept[i].Address, network(k.kept[i].UDP))
	case len(k.kept) >= MaxKept:
		return nil, fmt.Errorf("a daemon keeps at most %d forwards: end some with `edgevpn service-remove`", MaxKept)
	}
	running, err := start(k.mesh, f, k.log)
	if err == nil {
		err = k.saveLocked(append(slices.Clone(k.kept), running))
	}
	if err != nil {
		running.stop()
		return nil, err
	}
	return running, nil
}

// collide reports whether two forwards need the same name, or the same socket.
func collide(a, b types.Forward) bool {
	if a.Kind == types.ForwardOffer {
		return a.Kind == b.Kind && a.Name == b.Name
	}
	return a.Kind == b.Kind && a.Address == b.Address && a.UDP == b.UDP
}

func (k *Keeper) saveLocked(next []*kept) error {
	stored := []types.Forward{}
	for _, f := range next {
		stored = append(stored, f.Forward)
	}
	if err := state.Save(k.state, stateFile, stateVersion, stored); err != nil {
		return fmt.Errorf("%w: %w", blockchain.ErrStorage, err)
	}
	k.kept, k.damaged = next, nil
	return nil
}

// Remove ends a forward and its connections. The address may be "" if only one has that name.
func (k *Keeper) Remove(name, address string) (err error) {
	if address != "" {
		if address, err = ParseAddress(address); err != nil {
			return services.Refuse(protocol.RefusedInvalid, "%v", err)
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	var meant, rest []*kept
	for _, f := range k.kept {
		if f.Name == name && (address == "" || f.Address == address) {
			meant = append(meant, f)
		} else {
			rest = append(rest, f)
		}
	}
	switch {
	case k.closed:
		return net.ErrClosed
	case len(meant) == 0:
		return services.Refuse(protocol.RefusedMissing, "the daemon keeps no such forward of %+.80q: `edgevpn service-list` shows those that it does", name)
	case len(meant) > 1 && address == "":
		return services.Refuse(protocol.RefusedInvalid,
			"%d forwards have that name: give the address too, as in `edgevpn service-remove %s %s`", len(meant), name, meant[0].Address)
	}
	if err := k.saveLocked(rest); err != nil {
		return err
	}
	for _, f := range meant {
		f.stop()
	}
	return nil
}

// List returns the forwards by name.
func (k *Keeper) List(ctx context.Context) []types.ForwardStatus {
	k.mu.Lock()
	all := k.kept
	k.mu.Unlock()
	list := k.describe(ctx, all...)
	slices.SortStableFunc(list, func(a, b types.ForwardStatus) int { return cmp.Compare(a.Name, b.Name) })
	return list
}

func (k *Keeper) describe(ctx context.Context, all ...*kept) (list []types.ForwardStatus) {
	ctx, cancel := context.WithTimeout(ctx, checkPatience)
	defer cancel()
	for _, f := range all {
		status := types.ForwardStatus{Forward: f.Forward, Problem: f.problem()}
		if status.Problem == "" && f.Kind == types.ForwardConnect {
			if err := Check(ctx, k.mesh, f.Name, f.UDP); errors.Is(err, context.DeadlineExceeded) {
				status.Problem = "no other member has been found yet"
			} else if err != nil {
				status.Problem = err.Error()
			}
		}
		list = append(list, status)
	}
	return list
}

// Warnings names the forwards that cannot run. Neither a standby nor a service that is away is a fault of this node.
func (k *Keeper) Warnings() (warnings []health.Warning) {
	k.mu.Lock()
	defer k.mu.Unlock()
	warn := func(code, format string, args ...any) {
		warnings = append(warnings, health.Warning{Code: code, Message: fmt.Sprintf(format, args...)})
	}
	if k.damaged != nil {
		warn("forward-failed", "%v: restore it and restart, or run `edgevpn service-add` and `service-connect` with --keep again", k.damaged)
	}
	for _, f := range k.kept {
		if now := f.outcome.Load(); now.failure != nil {
			warn("forward-failed", "the forward of service %q does not run, and the daemon keeps trying: %v", f.Name, now.failure)
		}
	}
	return warnings
}

// Close ends the forwards, and leaves them in the state file.
func (k *Keeper) Close() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.closed = true
	for _, f := range k.kept {
		f.stop()
	}
	return nil
}
