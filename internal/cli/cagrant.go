package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// grantName applies the policy in force again, with one more name under grants.names.
func grantName(d *adminClient, args []string) error {
	before, err := d.Policy()
	if err != nil {
		return err
	} else if d.Roster().Behind(d.Self()) {
		return errNoPolicy
	}
	domain := d.Roster().Network().Domain()
	label := strings.TrimSuffix(before.BareName(args[0]), "."+domain)
	if err := protocol.CheckHostLabel(label); err != nil {
		return fmt.Errorf("%.64q cannot be a name: %w", args[0], err)
	}
	who, err := d.member(append(args, d.Self().String())[1], trust.ToGrant)
	if err != nil {
		return err
	} else if who.Membership != trust.Admitted {
		return fmt.Errorf("%s is no member: invite it first", describeKey(who))
	}
	if before.Grants.Labels()[label] != who.ID {
		if err := d.checkFree(label, who.ID); err != nil {
			return err
		} else if err := d.applyGrant(label, who); err != nil {
			return err
		}
	}
	d.say("%s can serve https://%s.%s", describeKey(who), label, domain)
	return nil
}

// checkFree refuses a name that another member uses, since a grant would take it from that.
func (d *adminClient) checkFree(label string, id peer.ID) error {
	directory, err := d.daemon.Directory(d.cli.Context)
	if err != nil {
		return err
	}
	users := []peer.ID{}
	if other, err := d.finder.Find(label, trust.ToGrant); err == nil && other.Membership == trust.Admitted {
		users = append(users, other.ID)
	}
	for _, h := range directory.Hosts {
		if h.Name == label {
			users = append(users, peer.ID(h.ID))
		}
	}
	for _, n := range directory.Names {
		if strings.HasSuffix("."+n.Name, "."+label+"."+protocol.Domain) {
			users = append(users, peer.ID(n.Owner))
		}
	}
	for _, user := range users {
		if user != id {
			return fmt.Errorf("the member %s has the name %s: choose another, or move it under grants.names in the policy", types.PeerID(user), label)
		}
	}
	return nil
}

func (d *adminClient) applyGrant(label string, who trust.Listing) error {
	var text string
	if s := d.Roster().Policy(); s != nil {
		text = s.Policy.Text
	}
	member := who.ID.String()
	if d.StandsFor(who.Name, who.ID) && who.Name != label && protocol.CheckHostLabel(who.Name) == nil {
		member = who.Name
	}
	var doubts []*trust.UnconfirmedError
	var p *policy.Policy
	text, err := policy.WithName(text, label, member)
	if err == nil {
		p, err = policy.Parse(text, d.finder.Resolver(func(doubt *trust.UnconfirmedError) { doubts = append(doubts, doubt) }))
	}
	if err == nil {
		err = p.At(time.Now()).RunTests(d.Joined)
	}
	if err == nil {
		err = d.confirmNames(doubts...)
	}
	if err != nil {
		return fmt.Errorf("the policy is unchanged, so put `%s: %s` under grants.names yourself: %w", label, member, err)
	}
	s, err := d.apply(text, p)
	if err == nil {
		d.say("applied version %d of the policy, with `%s: %s` under grants.names; add that to your own copy of the file too", s.Policy.Serial, label, member)
	}
	return err
}
