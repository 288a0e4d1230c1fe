package roster

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

// Why the first admin key cannot be replaced.
var (
	ErrNoRecovery    = errors.New("this node knows of no recovery secret for the network")
	ErrWrongRecovery = errors.New("that is not this network's recovery secret")
)

// Undo carries out a plan against a stolen admin. The statements that it returns
// go together, and use nothing that releases without a journal cannot read.
func (a Admin) Undo(p *Plan) ([]*Statement, error) {
	if !a.isRoot() {
		return nil, ErrNotRoot
	}
	v := p.verdict(p.tainted)
	v.Admins = p.appointments()
	if slices.Contains(p.Drop, p.Admin) {
		v.Peer, v.Name = p.Admin, p.Names[p.Admin]
	}
	decision, err := a.sign(Body{Revoke: &v})
	if err != nil {
		return nil, err
	}
	return p.complete(decision, a.key, a.now)
}

// Replace carries out a plan against a stolen first admin key, and makes next
// that key. Of the admins, only the operator's node is appointed again.
func (p *Plan) Replace(recovery, next crypto.PrivKey, now time.Time) ([]*Statement, error) {
	r := p.roster
	binding := r.binding(r.Recovery())
	switch {
	case r.Recovery() == "" || r.network.Recovery == "" && binding == nil:
		return nil, ErrNoRecovery
	case !r.Recovery().MatchesPrivateKey(recovery):
		return nil, ErrWrongRecovery
	case len(p.stands.members) == 0:
		return nil, errors.New("this node knows none of the network's members, and would remove them all: run this on a member")
	}
	id, err := peer.IDFromPrivateKey(next)
	if err != nil {
		return nil, err
	}
	at := now
	if r.replacement != nil {
		at = time.UnixMilli(max(now.UnixMilli(), r.replacement.Time+1))
	}
	right, err := r.network.Sign(recovery, binding, at, Body{Replace: &Replace{id}})
	if err != nil {
		return nil, err
	}
	v := p.verdict(func(s *Statement) bool { return !s.replacesRoot() })
	decision, err := r.network.Sign(recovery, right, at, Body{Revoke: &v})
	if err != nil {
		return nil, err
	}
	return p.complete(decision, next, now)
}

// verdict lists what stands of the statements that the decision would void, and
// closes every invite that the thief could use, or that it had closed itself.
// It names nothing else of the thief's, which could otherwise make it too large to sign.
func (p *Plan) verdict(voided func(*Statement) bool) (v Revoke) {
	closed := idSet{}
	for _, s := range p.all {
		if s.Witness && p.exposed[s.invite().id] && !voided(s.invite()) {
			closed[s.invite().id] = true
		}
	}
	for _, s := range p.all {
		if s.Revoke != nil && p.tainted(s) {
			for _, invite := range s.Revoke.Invites {
				closed[invite] = closed[invite] || p.stands.invites[invite] != nil
			}
		}
	}
	for _, s := range p.stands.kept {
		switch {
		case s.Witness:
			v.Seats = append(v.Seats, seat(s.Under))
			if invite := s.invite(); voided(invite) && !slices.Contains(v.Keep, invite.id) {
				v.Keep, closed[invite.id] = append(v.Keep, invite.id), true
			}
		case voided(s) && s.Invite == nil && s.Policy == nil && s.Login == nil && s.binds() == "":
			v.Keep = append(v.Keep, s.id)
		}
	}
	maps.DeleteFunc(closed, func(_ ID, is bool) bool { return !is })
	v.Invites = slices.SortedFunc(maps.Keys(closed), compareIDs)

	// No older policy may come into force, whatever a node still holds.
	switch {
	case p.Policy != nil && p.Policy.Policy.Serial <= maxSerial:
		v.Keep, v.Serial = append(v.Keep, p.Policy.id), p.Policy.Policy.Serial
	case p.Policy != nil || p.Closed:
		v.Serial = p.stands.leastSerial() + 1
	}
	return v
}

// decisions collects the statements that follow a decision, and the roster that they lead to.
type decisions struct {
	Admin
	made []*Statement
	err  error
}

func (d *decisions) add(s *Statement, err error) {
	if d.err = errors.Join(d.err, err); err == nil {
		d.made, d.roster = append(d.made, s), d.roster.With(s)
	}
}

// complete adds to a decision the statements that count again, and those by
// root for what a list of what stands cannot say.
func (p *Plan) complete(decision *Statement, root crypto.PrivKey, now time.Time) ([]*Statement, error) {
	made := slices.DeleteFunc(slices.Clone(p.stands.kept), func(s *Statement) bool { return p.roster.Has(s.id) })
	after := p.roster.With(append(made, decision)...)
	made = slices.DeleteFunc(made, func(s *Statement) bool { return !after.Has(s.id) })
	admin, err := after.Admin(root, now)
	if err != nil {
		return nil, err
	}
	d := &decisions{Admin: admin, made: slices.Insert(made, 0, decision)}
	// An earlier decision may have voided a revocation that is to stand.
	for _, id := range slices.Concat(p.Drop, slices.Sorted(maps.Keys(p.stands.revoked))) {
		if d.roster.revoked[id] == nil {
			d.add(d.Revoke(id, p.Names[id]))
		}
	}
	d.pinStragglers(p)
	if _, isMember := d.roster.members[p.Self]; isMember && decision.replacesRoot() {
		d.add(d.Appoint(p.Self))
	}
	// Members that joined under the thief's policy wait for one at least as late.
	behind := d.roster.Behind("") || slices.ContainsFunc(d.roster.Members(), func(m Member) bool { return d.roster.Behind(m.ID) })
	if behind && !p.Closed {
		inForce, needs := &Policy{Text: "rules: []\n"}, 0
		if p.Policy != nil {
			inForce, needs = p.Policy.Policy, p.Policy.Needs
		}
		// If the serial numbers are used up all the same, the members stay closed. That must not keep the thief in.
		if s, err := d.Needing(needs).Apply(p.Self, inForce.Text, inForce.Names); err == nil {
			d.add(s, nil)
		}
	}
	return d.made, d.err
}

// pinStragglers pins those who are to stay but whom an earlier decision voids,
// and those whose terms no later policy could meet.
func (d *decisions) pinStragglers(p *Plan) {
	wanted := maps.Clone(d.roster.members)
	for _, f := range p.Fates {
		if f.Stays {
			wanted[f.ID] = f.Member
		}
	}
	for _, id := range slices.Sorted(maps.Keys(wanted)) {
		want := wanted[id]
		if m, isMember := d.roster.members[id]; want.Ephemeral() || isMember && m.Serial <= maxSerial && sameRights(m.Terms, want.Terms) {
			continue
		}
		if want.basis.Login != nil && !slices.Contains(p.Keep, id) {
			continue // the policy decides
		} else if want.basis.Pin == nil {
			want.Name = "" // a pin would pass off the member's own choice as an admin's
		}
		if s, err := d.PinOn(id, want.Name, want.Terms); !errors.Is(err, errMisdated) { // which must not keep the thief in
			d.add(s, err)
		}
	}
}

func sameRights(a, b Terms) bool {
	return slices.Equal(a.Tags, b.Tags) && a.User == b.User && a.Until == b.Until && a.HostName == b.HostName
}
