// Package hostfilter opens the host's own firewall for what a router or an exit carries.
//
// A packet must pass every table, so no rule in a table of ours can make up for a
// drop in another. The openings therefore go into the others' chains: those of
// nftables, which iptables uses too, and those of the legacy iptables. Each stands
// behind the administrator's own rules and before the chain's default refusal, and
// its comment names its tunnel, so no record is needed to find it again.
//
// Survey reads the same chains, to tell a user which of them may be in the way.
//
// All is done by system calls. The service may not run iptables, and the image has none.
package hostfilter

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
)

// Hook is where the kernel calls a chain.
type Hook int

// The hooks, by netfilter's numbers.
const (
	Input   Hook = 1
	Forward Hook = 2
	Output  Hook = 3
)

// String returns the name of the hook's chain in iptables.
func (h Hook) String() string {
	return map[Hook]string{Input: "INPUT", Forward: "FORWARD", Output: "OUTPUT"}[h]
}

// Opening is traffic of one family that comes by the tunnel, or leaves by it.
type Opening struct {
	Hook Hook
	// Network holds the destination, or with ToTunnel the source.
	Network  netip.Prefix
	ToTunnel bool
	// Replies narrows it to the connections that have been let through.
	Replies bool
	// Port, if set, narrows it to what has been redirected to that port of Protocol.
	Port     uint16
	Protocol byte
	// Outside is for a Port of the host's own, by whichever interface its traffic comes.
	Outside bool
}

// commentPrefix begins the comment of every tunnel's openings.
const commentPrefix = "edgevpn:"

// comment tells an opening from every other of its chain.
func (o Opening) comment(tunnel string) string {
	switch prefix := commentPrefix + tunnel; {
	case o.Replies:
		return fmt.Sprintf("%s replies from %s", prefix, o.Network)
	case o.ToTunnel:
		return fmt.Sprintf("%s from %s", prefix, o.Network)
	case o.Port != 0:
		return fmt.Sprintf("%s to %s protocol %d port %d", prefix, o.Network.Addr(), o.Protocol, o.Port)
	default:
		return fmt.Sprintf("%s to %s", prefix, o.Network)
	}
}

// Result is what still keeps the tunnel's packets from being forwarded.
type Result struct {
	Closed4, Closed6 error
	// AskFirewalld says that firewalld lets nobody else write its table.
	AskFirewalld bool
	// HasFirewalld says that it has a table at all. No Input chain of that is changed.
	HasFirewalld bool
	// Err holds the failures that are not known to stop forwarding.
	Err error
}

// note sorts the outcome of editing a chain.
func (r *Result) note(c chain, e edit, err error) {
	var closed error
	switch {
	case e.barred:
		closed = fmt.Errorf("a rule in %s refuses all that comes from %s: remove it", c.name, e.tunnel)
	case err != nil && c.hook == Forward && len(e.add) > 0 && !e.provided:
		closed = fmt.Errorf("%s refuses forwarded packets and cannot be changed (%w): let %s through there", c.name, err, e.tunnel)
	case err != nil && !e.provided:
		r.Err = errors.Join(r.Err, fmt.Errorf("change %s: %w", c.name, err))
	}
	if c.has4 {
		r.Closed4 = cmp.Or(r.Closed4, closed)
	}
	if c.has6 {
		r.Closed6 = cmp.Or(r.Closed6, closed)
	}
}

// attempts is how often an edit is tried, since a firewall that is being loaded changes under it.
const attempts = 3

// Apply leaves the host's firewall with just these openings for a tunnel, in the chains that need them.
// opened says that the last call wanted some.
func Apply(tunnel string, want []Opening, opened bool) (r Result) {
	for range attempts {
		r = Result{}
		failed := r.editNftables(tunnel, want)
		for _, family := range legacyFamilies() {
			if family.inUse(opened || len(want) > 0) {
				failed = r.editLegacy(family, tunnel, want) || failed
			}
		}
		if !failed {
			break
		}
	}
	return r
}
