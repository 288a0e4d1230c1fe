package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// rename gives a member a name that overrules its own.
func rename(d *adminClient, args []string) error {
	who, err := d.member(args[0], trust.ToGrant)
	if err != nil {
		return err
	} else if _, isDevice := protocol.GatewayOf(who.ID); isDevice {
		return fmt.Errorf("%s is a WireGuard device, which has its name from its gateway", describeKey(who))
	} else if who.Membership != trust.Admitted && who.Membership != trust.Expired {
		return fmt.Errorf("%s is no member: `edgevpn members` lists them", describeKey(who))
	}
	p, _ := d.Policy()
	name := p.BareName(args[1])
	if err := protocol.CheckHostLabel(name); err != nil {
		return fmt.Errorf("%q cannot be a member's name: %w", clip(args[1], 64), err)
	}
	for _, other := range d.ListWithDevices() {
		inUse := strings.EqualFold(other.Name, name) || p.Names[name] == other.ID || p.Grants.Labels()[name] == other.ID
		if inUse && other.ID != who.ID && other.Membership == trust.Admitted {
			return fmt.Errorf("%q stands for %s: rename that member first, and take the name out of the policy if it is there", name, other.ID)
		}
	}
	terms := d.Terms(who.ID)
	terms.HostName = name
	if _, err := d.declare(func(admin roster.Admin) (*roster.Statement, error) { return admin.PinOn(who.ID, name, terms) }); err != nil {
		return err
	}
	d.say("%s is now called %s", describeKey(who), name)
	if former := p.BareName(who.Name); former != name && p.Names[former] == who.ID {
		d.say("in the policy, %q still stands for it, until you apply a file without that name", former)
	}
	return nil
}

// successorTerms returns the terms on which a newcomer takes a member's place.
func (d *adminClient) successorTerms(word string) (t roster.Terms, err error) {
	who, err := d.member(word, trust.ToGrant)
	if err != nil {
		return t, err
	}
	m, known := d.Roster().Known(who.ID)
	switch {
	case !known:
		return t, fmt.Errorf("%s is no node that has been a member: `edgevpn members --all` lists them", describeKey(who))
	case d.Roster().Replaced(who.ID):
		return t, fmt.Errorf("%s has been replaced already: name its successor", describeKey(who))
	case m.Ephemeral():
		return t, errors.New("an ephemeral member has no place to take over: let another join on its invite")
	}
	t = m.Succeeding()
	label, address, err := d.holdings(who.ID)
	if name := strings.ToLower(who.Name); protocol.CheckHostLabel(name) == nil {
		label = cmp.Or(label, name)
	}
	t.HostName, t.Address = cmp.Or(t.HostName, label), cmp.Or(address, t.Address)
	// What a revoked or expired member had may have gone to another since.
	if other, _ := d.daemon.WhoIs(d.cli.Context, t.Address); other.ID != "" && other.ID != types.PeerID(who.ID) {
		t.Address = ""
	}
	if other, err := d.finder.Find(t.HostName, trust.ToGrant); err == nil && other.ID != who.ID && other.Membership == trust.Admitted {
		t.HostName = ""
	}
	return t, err
}

// holdings returns the host name and the IPv4 address that wait for a member in the ledger.
func (d *adminClient) holdings(id peer.ID) (label, address string, err error) {
	names, errNames := d.daemon.Bucket(d.cli.Context, protocol.NamesBucket)
	for key, value := range names {
		var name protocol.Name
		if value.Unmarshal(&name) == nil && name.PeerID == id.String() && !name.Published {
			label = key
		}
	}
	machines, errMachines := d.daemon.Bucket(d.cli.Context, protocol.MachinesBucket)
	for key, value := range machines {
		var machine protocol.Machine
		if a, _ := netip.ParseAddr(key); a.Is4() && value.Unmarshal(&machine) == nil && machine.PeerID == id.String() && machine.Subnet != "" && machine.Device == "" {
			address = key
		}
	}
	return label, address, errors.Join(errNames, errMachines)
}

func predecessor(t roster.Terms) peer.ID { return t.Replaces[len(t.Replaces)-1] }

// withdrawRivals closes the earlier invites for the place that one on those terms is for.
func (d *adminClient) withdrawRivals(t roster.Terms) error {
	for _, i := range d.Roster().Invites() {
		if !isOpen(i) || !slices.Contains(i.Replaces, predecessor(t)) {
			continue
		}
		if _, err := d.declare(func(admin roster.Admin) (*roster.Statement, error) { return admin.Withdraw(i.ID) }); err != nil {
			return err
		}
		d.note("withdrew invite %s, which was for the same place", trust.ShortID(i.ID))
	}
	return nil
}
