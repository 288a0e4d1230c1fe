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
}

// Open returns the host of the named interface. What a crashed run left stays
// until the first Apply, so that no packet slips out in between.
func Open(tunnel string, dir *state.Dir, log *zap.Logger) (*Host, error) {
	record, err := loadParameters(dir, log)
	if err != nil {
		return nil, err
	}
	if before := record.Interface; before != "" && before != tunnel {
		if err := errors.Join(routing{before}.apply(&Plan{}), (&firewall{tunnel: before}).remove()); err != nil {
			return nil, fmt.Errorf("remove the routes that %s left: %w", before, err)
		}
	}
	h := &Host{routing: routing{tunnel}, firewall: firewall{tunnel: tunnel, log: log}, parameters: record}
	h.touched = record.Interface != "" || h.routing.present()
	return h, nil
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
	if err := h.firewall.apply(&p, h.parameters.Apart); err != nil {
		return fmt.Errorf("set up nftables (%w): routes need CAP_NET_ADMIN and a kernel with nf_tables and NAT, 5.2 or later", err)
	}
	if err := h.parameters.set(wanted); err != nil {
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
	if err := errors.Join(h.routing.apply(&Plan{}), h.parameters.set(nil), h.firewall.remove()); err != nil {
		return fmt.Errorf("take the routes back: %w", err)
	}
	h.touched = false
	return h.parameters.forget()
}
