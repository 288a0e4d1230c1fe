package platform

import (
	"errors"
	"fmt"
	"io/fs"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/platform/hostfilter"
)

// linuxRouting is a routing table with its rules, an nftables table, forwarding, and openings in the host's firewall. Both tables
// are named after the tunnel's interface and belong to it alone, so a plan replaces whatever they
// hold. Only kernel parameters need a record of how they were, which is stored before they change.
type linuxRouting struct {
	routes     routeTable
	firewall   tunnelFirewall
	parameters *parameters
	openings   openings
	obstacles  Obstacles
	// swept says that the host's firewall has no openings of ours. A saved one can bring them back at boot.
	swept bool
	// touched is false only while nothing of a role is on the host, and ruled while no rule is either.
	touched, ruled bool
	// blocked says that a crashed run had left traffic held back.
	blocked bool
}

// OpenRouting returns the routing of the named interface, given the record that store holds, if any.
func OpenRouting(tunnel string, found RoutingRecord, store RecordStore, log *zap.Logger) (Routing, error) {
	record := newParameters(tunnel, found, store, log)
	r := &linuxRouting{routes: routeTable{tunnel}, firewall: tunnelFirewall{tunnel: tunnel, table: tableOf(tunnel)}, parameters: record}
	r.openings = openings{tunnel: tunnel, log: log, record: record, firewalld: true}
	r.blocked = anyBlocks(append([]string{tunnel}, record.Former...))
	r.touched = r.blocked || record.Interface != "" || r.routes.hasRule()
	return r, nil
}

func (r *linuxRouting) FoundBlocked() bool { return r.blocked }

func (r *linuxRouting) Obstacles() Obstacles { return r.obstacles }

func (r *linuxRouting) removeFormer() error {
	for record := r.parameters; len(record.Former) > 0; {
		name := record.Former[0]
		if err := errors.Join(routeTable{name}.apply(&Plan{}), hostfilter.Apply(name, nil, false).Err, tableOf(name).Apply(nil)); err != nil {
			return fmt.Errorf("remove the routes that %s left: %w", name, err)
		}
		record.Former = record.Former[1:]
		_ = record.save() // a stale record only removes them twice
	}
	return nil
}

func (r *linuxRouting) Apply(p Plan) error {
	r.obstacles = Obstacles{}
	if !p.diverts() && !p.forwards() {
		return r.clear(&p)
	}
	r.touched = true
	if err := r.prepare(&p); err != nil {
		for _, network := range p.served() {
			r.obstacles.add(network, err)
		}
		return err
	}
	for _, network := range p.served() {
		r.obstacles.add(network, checkForwarding(network.Addr(), r.routes.tunnel, p.Egress[network]))
	}
	assumed := r.openings.firewalld
	if r.openings.report(r.open(&p)); assumed != r.openings.firewalld && len(p.Mapped) > 0 {
		if err := r.firewall.apply(&p, r.parameters, r.openings.firewalld); err != nil {
			return explainFirewall(err)
		}
	}
	if err := r.routes.apply(&p); err != nil {
		return fmt.Errorf("set up routes: %w", err)
	}
	return nil
}

// prepare sets up all that forwarding needs of us.
func (r *linuxRouting) prepare(p *Plan) error {
	wanted := wantedParameters(p)
	if err := r.parameters.note(r.routes.tunnel, wanted); err != nil {
		return err
	}
	// The firewall comes first, since it bounds what the rest lets through.
	if err := r.firewall.apply(p, r.parameters, r.openings.firewalld); err != nil {
		return explainFirewall(err)
	}
	return errors.Join(r.removeFormer(), r.parameters.set(wanted))
}

func (r *linuxRouting) open(p *Plan) error {
	if r.swept && !p.forwards() {
		return nil
	}
	err := r.openings.apply(p, r.obstacles)
	r.swept = !p.forwards() && (err == nil || !r.touched)
	return err
}

// clear leaves at most the rules that keep the overlay from another VPN.
func (r *linuxRouting) clear(p *Plan) error {
	hidden := wantsRules(p)
	if !r.touched {
		_ = r.open(p) // a node without routes must work without nftables
		if hidden || r.ruled {
			err := r.routes.setRules(p)
			if r.ruled = hidden || err != nil; !errors.Is(err, fs.ErrPermission) { // and without CAP_NET_ADMIN
				return err
			}
		}
		return nil
	}
	if err := errors.Join(r.open(p), r.routes.apply(p), r.parameters.set(nil), r.firewall.remove(), r.removeFormer()); err != nil {
		return fmt.Errorf("take the routes back: %w", err)
	}
	r.touched, r.ruled = false, hidden
	return r.parameters.forget()
}
