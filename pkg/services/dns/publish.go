package dns

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// MaxPublished is how many names one node may publish.
const MaxPublished = 1000

// The kinds of refusal, for errors.Is.
var (
	ErrInvalid      = errors.New("cannot publish that")
	ErrTaken        = errors.New("the name is taken")
	ErrNotPublished = errors.New("the name is not published")
	ErrClosed       = errors.New("the node is stopping")
)

// Publish makes records the whole data of a name or wildcard, which it takes in
// any form that ParseName does. The name resolves while this node is live.
func (r *Registry) Publish(name string, records Records) error {
	name, err := ParseName(name)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	encoded, err := encodeRecords(records)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.checkLocked(name, encoded); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	if why := r.obstacleLocked(name, r.Directory()); why != "" {
		return fmt.Errorf("%w: %s; choose another", ErrTaken, why)
	}
	if err := r.node.Trust().CheckWrite(protocol.DNSBucket, name); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return r.changeLocked(func(published map[string]protocol.DNSRecords) { published[name] = encoded })
}

func (r *Registry) checkLocked(name string, records protocol.DNSRecords) error {
	value, err := blockchain.Marshal(records)
	if err != nil {
		return err
	}
	label, inside := topLabel(name, r.suffixes)
	_, replaces := r.wishes.Published[name]
	isHost := inside && label == r.wishes.Label && slices.Contains(r.suffixes, strings.TrimPrefix(name, label+"."))
	switch {
	case inside && protocol.CheckHostLabel(label) != nil:
		return fmt.Errorf("%s would capture other members' names; publish a name below it", name)
	case isShortName(name):
		return fmt.Errorf("%s is kept for the names that an admin has confirmed; publish another name", protocol.ConfirmedDomain)
	case isHost && slices.ContainsFunc(slices.Collect(maps.Keys(records)), isAddressType):
		return fmt.Errorf("%s is this node's own name, and leads to its addresses; publish other types of record there, or another name", name)
	case !replaces && len(r.wishes.Published) >= MaxPublished:
		return fmt.Errorf("a node may publish %d names; remove some, or use a wildcard", MaxPublished)
	}
	return protocol.CheckDNSValue(string(value))
}

// obstacleLocked says which other member's name keeps this node from having
// name to itself, or returns "".
func (r *Registry) obstacleLocked(name string, d *Directory) string {
	label, inside := topLabel(name, r.suffixes)
	if inside {
		owner := r.rival(labelKey(label))
		if id, ok := d.FindHost(label); ok && id != r.node.ID() {
			owner = id
		}
		if owner != "" {
			return fmt.Sprintf("%s.%s and all names below it belong to %s", label, protocol.Domain, d.describe(owner))
		}
	}
	if owner := r.rival(nameKey(name)); owner != "" {
		return fmt.Sprintf("%s belongs to %s", name, d.describe(owner))
	}
	for _, other := range d.Names {
		if other.Owner != types.PeerID(r.node.ID()) && (covers(name, other.Name) || covers(other.Name, name)) && d.Resolves(other.Name) == inside {
			return fmt.Sprintf("%s overlaps %s, which belongs to %s", name, other.Name, d.describe(peer.ID(other.Owner)))
		}
	}
	return ""
}

// covers reports whether wildcard is one, and name lies below it.
func covers(wildcard, name string) bool {
	return wildcard[0] == '*' && strings.HasSuffix(name, wildcard[1:])
}

func (d *Directory) describe(id peer.ID) string {
	if name := d.HostName(id); name != "" {
		return "member " + name
	}
	return "member " + id.String()
}

// Withdraw removes a name that this node published.
func (r *Registry) Withdraw(name string) error {
	name, err := ParseName(name)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNotPublished, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, ours := r.wishes.Published[name]; ours {
		return r.changeLocked(func(published map[string]protocol.DNSRecords) { delete(published, name) })
	}
	record, found := r.ledger.Lookup(protocol.DNSBucket, name)
	switch {
	case !found:
		return fmt.Errorf("%w: `edgevpn dns list` does not show %s", ErrNotPublished, name)
	case record.Owner != r.node.ID():
		return fmt.Errorf("%w: %s belongs to %s, and can be removed only there", ErrTaken, name, r.Directory().describe(record.Owner))
	}
	// It was put in the ledger directly.
	return errors.Join(r.ledger.Release(protocol.DNSBucket, name), r.refreshLocked(false))
}

// changeLocked edits the published names. If the disk or the ledger refuses,
// they stay as they were.
func (r *Registry) changeLocked(edit func(map[string]protocol.DNSRecords)) error {
	if r.closed {
		return ErrClosed
	}
	before, next := r.wishes, r.wishes
	next.Published = map[string]protocol.DNSRecords{}
	maps.Copy(next.Published, before.Published)
	edit(next.Published)
	if err := state.Save(r.state, stateFile, stateVersion, next); err != nil {
		return fmt.Errorf("%w: %w", blockchain.ErrStorage, err)
	}
	r.wishes = next
	err := r.refreshLocked(false)
	if err != nil {
		r.wishes.Published = before.Published
		_, _ = state.Save(r.state, stateFile, stateVersion, r.wishes), r.refreshLocked(false) // the first error is the cause
	}
	return err
}

// maxNameWarnings keeps a node that lost all its names from filling status.
const maxNameWarnings = 10

func (r *Registry) diagnoseLocked(d *Directory) (warnings []health.Warning) {
	if plain := protocol.PlainLabel(r.node.Name()); r.wishes.Label != plain && r.wishes.Label != "" {
		message := fmt.Sprintf("this node is %s.%s, because another member had the name %s; choose a name with --name", r.wishes.Label, protocol.Domain, plain)
		if rival, err := r.rival(labelKey(plain)), r.node.Trust().CheckWrite(protocol.NamesBucket, plain); rival == "" && err != nil {
			message = fmt.Sprintf("this node is %s.%s, and cannot have the name %s: %v; choose a name with --name", r.wishes.Label, protocol.Domain, plain, err)
		} else if rival == "" {
			message += fmt.Sprintf(", or take that one, which is free now, with `edgevpn ledger release names %s`", r.wishes.Label)
		} else if !r.ledger.IsOwnerLive(rival) {
			message += fmt.Sprintf(", or have an admin grant it to this node, or revoke %s, for which it waits", rival)
		}
		warnings = append(warnings, health.Warning{Code: "name-taken", Message: message})
	}
	for _, name := range slices.Sorted(maps.Keys(r.wishes.Published)) {
		if err := r.node.Trust().CheckWrite(protocol.DNSBucket, name); err != nil && len(warnings) < maxNameWarnings {
			warnings = append(warnings, health.Warning{Code: "name-conflict", Message: fmt.Sprintf(
				"%s is not published: %v; ask an admin, or run `edgevpn dns remove '%[1]s'`", name, err)})
		} else if why := r.obstacleLocked(name, d); why != "" && len(warnings) < maxNameWarnings {
			warnings = append(warnings, health.Warning{Code: "name-conflict", Message: fmt.Sprintf(
				"%s; wait for that member to give it up, or run `edgevpn dns remove '%s'`", why, name)})
		}
	}
	return warnings
}
