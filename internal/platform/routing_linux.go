package platform

import (
	"errors"
	"fmt"

	"go.uber.org/zap"
)

// linuxRouting is a routing table with its rule, an nftables table, and forwarding. Both tables
// are named after the tunnel's interface and belong to it alone, so a plan replaces whatever they
// hold. Only kernel parameters need a record of how they were, which is stored before they change.
type linuxRouting struct {
	routes     routeTable
	firewall   tunnelFirewall
	parameters *parameters
	// touched is false only while nothing of ours is on the host.
	touched bool
	// blocked says that a crashed run had left traffic held back.
	blocked bool
}

// OpenRouting returns the routing of the named interface, given the record that store holds, if any.
func OpenRouting(tunnel string, found RoutingRecord, store RecordStore, log *zap.Logger) (Routing, error) {
	record := newParameters(tunnel, found, store, log)
	r := &linuxRouting{routes: routeTable{tunnel}, firewall: tunnelFirewall{tunnel: tunnel, log: log, table: tableOf(tunnel)}, parameters: record}
	r.blocked = anyBlocks(append([]string{tunnel}, record.Former...))
	r.touched = r.blocked || record.Interface != "" || r.routes.hasRule()
	return r, nil
}

func (r *linuxRouting) FoundBlocked() bool { return r.blocked }

func (r *linuxRouting) removeFormer() error {
	for record := r.parameters; len(record.Former) > 0; {
		name := record.Former[0]
		if err := errors.Join(routeTable{name}.apply(&Plan{}), tableOf(name).Apply(nil)); err != nil {
			return fmt.Errorf("remove the routes that %s left: %w", name, err)
		}
		record.Former = record.Former[1:]
		_ = record.save() // a stale record only removes them twice
	}
	return nil
}

func (r *linuxRouting) Apply(p Plan) error {
	if !p.diverts() && !p.forwards() {
		return r.clear()
	}
	r.touched = true
	wanted := wantedParameters(&p)
	if err := r.parameters.note(r.routes.tunnel, wanted); err != nil {
		return err
	}
	// The firewall comes first, since it bounds what the rest lets through.
	if err := r.firewall.apply(&p, r.parameters); err != nil {
		return explainFirewall(err)
	}
	if err := errors.Join(r.removeFormer(), r.parameters.set(wanted)); err != nil {
		return err
	}
	if err := r.routes.apply(&p); err != nil {
		return fmt.Errorf("set up routes: %w", err)
	}
	return nil
}

func (r *linuxRouting) clear() error {
	if !r.touched {
		return nil
	}
	if err := errors.Join(r.routes.apply(&Plan{}), r.parameters.set(nil), r.firewall.remove(), r.removeFormer()); err != nil {
		return fmt.Errorf("take the routes back: %w", err)
	}
	r.touched = false
	return r.parameters.forget()
}
