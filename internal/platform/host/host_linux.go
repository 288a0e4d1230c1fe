package host

import (
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/node/state"
)

// Host is the kernel's side of one tunnel. It belongs to one goroutine at a time.
type Host struct {
	routing    routing
	firewall   firewall
	parameters *parameters
	// touched is false only while nothing of ours is on the host.
	touched bool
	// blocked says that a crashed run had left traffic held back.
	blocked bool
}

// Open returns the host of the named interface. What a crashed run left stays
// until the first Apply, so that no packet slips out in between.
func Open(tunnel string, dir *state.Dir, log *zap.Logger) (*Host, error) {
	record, err := loadParameters(tunnel, dir, log)
	if err != nil {
		return nil, err
	}
	h := &Host{routing: routing{tunnel}, firewall: firewall{tunnel: tunnel, log: log, table: tableOf(tunnel)}, parameters: record}
	h.touched = record.Interface != "" || h.routing.hasRule()
	h.blocked = h.touched && anyBlocks(append([]string{tunnel}, record.Former...))
	return h, nil
}

// FoundBlocked reports whether, at Open, the exit of a crashed run was holding traffic back.
func (h *Host) FoundBlocked() bool { return h.blocked }

func (h *Host) removeFormer() error {
	for record := h.parameters; len(record.Former) > 0; {
		name := record.Former[0]
		if err := errors.Join(routing{name}.apply(&Plan{}), tableOf(name).Apply(nil)); err != nil {
			return fmt.Errorf("remove the routes that %s left: %w", name, err)
		}
		record.Former = record.Former[1:]
		_ = record.save() // a stale record only removes them twice
	}
	return nil
}

// LANs lists the networks of the host's own routing table, but for the default route.
func (h *Host) LANs() ([]LAN, error) { return h.routing.lans() }

// Apply makes the host as p says, and mends what others have changed since.
func (h *Host) Apply(p Plan) error {
	if !p.diverts() && !p.forwards() {
		return h.clear()
	}
	h.touched = true
	wanted := wantedParameters(&p)
	if err := h.parameters.note(h.routing.tunnel, wanted); err != nil {
		return err
	}
	// The firewall comes first, since it bounds what the rest lets through.
	if err := h.firewall.apply(&p, h.parameters); err != nil {
		return explainFirewall(err)
	}
	if err := errors.Join(h.removeFormer(), h.parameters.set(wanted)); err != nil {
		return err
	}
	if err := h.routing.apply(&p); err != nil {
		return fmt.Errorf("set up routes: %w", err)
	}
	return nil
}

func (h *Host) clear() error {
	if !h.touched {
		return nil
	}
	if err := errors.Join(h.routing.apply(&Plan{}), h.parameters.set(nil), h.firewall.remove(), h.removeFormer()); err != nil {
		return fmt.Errorf("take the routes back: %w", err)
	}
	h.touched = false
	return h.parameters.forget()
}

// Clear takes back all that a daemon left which had that tunnel, and one of these slots.
func Clear(tunnel string, slots []state.Slot) (err error) {
	dirs := []*state.Dir{nil}
	for _, slot := range slots {
		dir := &state.Dir{Slot: slot}
		if record, _, _ := state.Load[parameters](dir, stateFile, stateVersion); record.Interface == tunnel {
			dirs = append(dirs, dir)
		}
	}
	for _, dir := range dirs {
		h, failure := Open(tunnel, dir, zap.NewNop())
		if failure == nil {
			h.touched = h.touched || anyBlocks([]string{tunnel})
			failure = h.Apply(Plan{})
		}
		err = errors.Join(err, failure)
	}
	return err
}
