package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/internal/order"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// maxGuestRelays keeps an invite short enough to paste into a terminal.
const maxGuestRelays = 4

func guestFlags() []cli.Flag {
	return []cli.Flag{
		&cli.BoolFlag{Name: "guest", Usage: "invite a guest, which gets no token and learns only of its relays and of the members that rules connect it with"},
		&cli.StringSliceFlag{Name: "via", Usage: "let the guest come in through `MEMBER`, which is then its relay", DefaultText: "a member that can be reached from outside"},
	}
}

// relayCandidate is a member through which a guest could come in.
type relayCandidate struct {
	id     peer.ID
	record protocol.Node
	talks  bool // the guest learns of it anyway
}

// inviteAsGuest makes terms a guest's, if the flags or the member that it replaces ask for that.
func (d *adminClient) inviteAsGuest(terms *trust.InviteTerms) (err error) {
	guest := d.cli.Bool("guest")
	for _, id := range terms.Member.Replaces {
		m, _ := d.Roster().Known(id)
		guest = guest || m.IsGuest()
	}
	if !guest {
		if d.cli.IsSet("via") {
			return errors.New("--via is for a guest: give --guest too")
		}
		return nil
	}
	if !slices.Contains(terms.Tags, protocol.GuestTag) {
		terms.Tags = append(terms.Tags, protocol.GuestTag)
	}
	candidates, err := d.relayCandidates(*terms)
	if err != nil {
		return err
	}
	relays := defaultRelays(candidates)
	if d.cli.IsSet("via") {
		if relays, err = d.namedRelays(candidates); err != nil {
			return err
		}
	}
	terms.Peers, terms.Member.Relays = nil, nil
	for _, r := range relays {
		terms.Peers, terms.Member.Relays = append(terms.Peers, node.InviteAddrsOf(r.id, r.record.Addrs)...), append(terms.Member.Relays, r.id)
		_, _ = fmt.Fprintf(d.cli.App.ErrWriter, "note: the guest comes in through %q, and learns its addresses\n", d.describe(r.id))
	}
	if terms.Peers == nil {
		return errors.New("no member has an address through which a guest could come in: try again once `edgevpn status` shows one")
	}
	return nil
}

// relayCandidates lists the live members that are to stay, the best first.
func (d *adminClient) relayCandidates(terms trust.InviteTerms) (candidates []relayCandidate, _ error) {
	entries, err := d.daemon.Entries(d.cli.Context, protocol.NodesBucket)
	terms.Member.Tags = terms.Tags
	for _, e := range entries {
		c := relayCandidate{id: peer.ID(e.Owner)}
		if m, isMember := d.Roster().Member(c.id); isMember && !m.IsGuest() && !m.Ephemeral() && d.Roster().LoginOf(c.id) == nil &&
			e.Live && e.Value.Unmarshal(&c.record) == nil {
			c.talks = d.WouldConnect(terms.Member, c.id)
			candidates = append(candidates, c)
		}
	}
	slices.SortStableFunc(candidates, func(a, b relayCandidate) int {
		return cmp.Or(order.Bools(b.record.Relay, a.record.Relay), order.Bools(b.id == d.Self(), a.id == d.Self()),
			order.Bools(!b.record.VPN, !a.record.VPN), order.Bools(b.talks, a.talks))
	})
	return candidates, err
}

// defaultRelays takes the best, and a second if that gives nothing away: it only relays, or the guest learns of it anyway.
func defaultRelays(candidates []relayCandidate) (relays []relayCandidate) {
	for _, c := range candidates {
		if relays == nil || len(relays) == 1 && c.record.Relay && (c.talks || !c.record.VPN) {
			relays = append(relays, c)
		}
	}
	return relays
}

func (d *adminClient) namedRelays(candidates []relayCandidate) (relays []relayCandidate, _ error) {
	words := d.cli.StringSlice("via")
	if len(words) > maxGuestRelays {
		return nil, fmt.Errorf("--via takes at most %d members", maxGuestRelays)
	}
	for _, word := range words {
		who, err := d.member(word, trust.ToGrant)
		if err != nil {
			return nil, fmt.Errorf("--via: %w", err)
		}
		is := func(c relayCandidate) bool { return c.id == who.ID }
		if i := slices.IndexFunc(candidates, is); i < 0 {
			return nil, fmt.Errorf("--via: %s cannot let a guest in: name a member that is on line, and is no guest, is not ephemeral and has not signed in", describeKey(who))
		} else if !slices.ContainsFunc(relays, is) {
			relays = append(relays, candidates[i])
		}
	}
	return relays, nil
}

// vouchForGuests signs the rules for guests, which cannot read the policy's own signature. An
// admin's node does the same by itself, but none may be running.
func (d *adminClient) vouchForGuests(admin roster.Admin) {
	if !d.Roster().ExpectsGuests() && !d.cli.Bool("guest") {
		return
	}
	now, err := newAdminClient(d.cli)
	var s *roster.Statement
	if err == nil {
		s, err = now.GuestRules(admin)
	}
	if err == nil && s != nil {
		err = d.daemon.Submit(context.WithoutCancel(d.cli.Context), s.Text())
	}
	if err != nil {
		_, _ = fmt.Fprintf(d.cli.App.ErrWriter, "guests may lack the rules (%v): an admin's node tries again by itself\n", err)
	}
}
