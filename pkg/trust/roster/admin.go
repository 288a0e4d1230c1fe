package roster

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// MaxUses is the most members that one invite can admit.
const MaxUses = 10_000

// maxSerial is more than honest admins ever count to. A serial or a date beyond it is meant to be the last.
const maxSerial = 1 << 62

// Why a key may not make a statement.
var (
	ErrNotAdmin = errors.New("this node is no admin")
	ErrNotRoot  = errors.New("only the network's first admin key appoints, dismisses and revokes admins")

	errMisdated = errors.New("an admin has dated its decision on that so late that none can follow: remove that admin with --undo")
)

// Admin makes an admin's statements, from what one roster knows.
type Admin struct {
	roster *Roster
	key    crypto.PrivKey
	under  *Statement // an Appoint; for the first admin key a Replace, or nil
	now    time.Time
	needs  int // see Needing

	clock    int64 // now, before after has moved that
	misdated bool  // see after
}

// Admin acts with key, which must be the first admin key or an appointed one.
func (r *Roster) Admin(key crypto.PrivKey, now time.Time) (Admin, error) {
	id, err := peer.IDFromPrivateKey(key)
	if err != nil {
		return Admin{}, err
	}
	if id == r.Root() {
		return Admin{roster: r, key: key, under: r.rootRight(), now: now, clock: now.UnixMilli()}, nil
	} else if appointment := r.Appointment(id); appointment != nil {
		return Admin{roster: r, key: key, under: appointment, now: now, clock: now.UnixMilli()}, nil
	}
	return Admin{}, ErrNotAdmin
}

func (a Admin) isRoot() bool { return a.under == nil || a.under.Replace != nil }

func (a Admin) sign(body Body) (*Statement, error) {
	if a.misdated {
		return nil, errMisdated
	}
	if body.Pin != nil && body.Pin.beyondFirstFormat() || body.Invite != nil && body.Invite.beyondFirstFormat() ||
		body.Revoke != nil && (body.Revoke.User != "" || body.Revoke.Spares) || body.Tally != nil {
		body.Needs = protocol.FormatTeams
	}
	body.Needs = max(body.Needs, a.needs)
	return a.roster.network.Sign(a.key, a.under, a.now, body)
}

// leastSerial is what statements ask of the policy. It never repeats a serial
// that is meant to be the last, which would then outlive its author.
func (r *Roster) leastSerial() uint64 {
	if serial := max(r.Serial(), r.floor); serial <= maxSerial {
		return serial
	}
	return 1
}

// Pin admits a key, or sets the name and tags of a member and leaves its other terms.
func (a Admin) Pin(id peer.ID, name string, tags []string) (*Statement, error) {
	m, _ := a.roster.Known(id)
	t := m.Signed()
	t.Tags = tags
	return a.PinOn(id, name, t)
}

// Invite certifies key to admit uses members with those tags, until expires.
func (a Admin) Invite(key peer.ID, tags []string, expires time.Time, uses int) (*Statement, error) {
	return a.InviteOn(key, Terms{Tags: tags}, expires, uses)
}

// InviteOn is Invite for any terms.
func (a Admin) InviteOn(key peer.ID, t Terms, expires time.Time, uses int) (*Statement, error) {
	switch {
	case uses < 1 || uses > MaxUses:
		return nil, fmt.Errorf("an invite has from 1 to %d uses", MaxUses)
	case t.IsGuest() && t.Ephemeral():
		return nil, errors.New("a guest cannot be ephemeral: give its membership an end instead")
	case t.Replaces != nil && (uses > 1 || t.Ephemeral()):
		return nil, errors.New("one lasting member takes another's place, so the invite has one use and is not ephemeral")
	case slices.ContainsFunc(t.Replaces, func(id peer.ID) bool { return a.roster.admins[id] != nil }):
		return nil, errors.New("that member is an admin, and its key would stay one: run `edgevpn admin remove` first, and `edgevpn admin add` for its successor")
	}
	a, t = a.granting(t)
	return a.sign(Body{Invite: &Invite{key, min(expires.UnixMilli(), cmp.Or(t.Until, math.MaxInt64)), uses, t}})
}

// Confirm makes the seats that this node has accepted stand on every node. It
// returns nil if all do already.
func (a Admin) Confirm() (*Statement, error) {
	seats := a.roster.seatsToKeep(Revoke{})
	if seats == nil {
		return nil, nil
	}
	return a.sign(Body{Confirm: seats})
}

// Withdraw closes an invite. Those who have joined on it stay.
func (a Admin) Withdraw(invite ID) (*Statement, error) {
	return a.revoke(Revoke{Invites: []ID{invite}})
}

// Revoke removes a key for good, and closes the invites whose secret it knows, unless they are ephemeral.
func (a Admin) Revoke(id peer.ID, name string) (*Statement, error) {
	return a.revokeKey(Revoke{Peer: id, Name: name})
}

// RevokeAlone is Revoke, but closes no invite that the key has used.
func (a Admin) RevokeAlone(id peer.ID, name string) (*Statement, error) {
	return a.revokeKey(Revoke{Peer: id, Name: name, Spares: true})
}

func (a Admin) revokeKey(v Revoke) (*Statement, error) {
	id := v.Peer
	if a.roster.admins[id] != nil {
		a.roster.dismiss(&v, a.roster.admins[id])
	}
	for invite, uses := range a.roster.uses {
		if !v.Spares && !a.roster.invites[invite].Ephemeral() && slices.ContainsFunc(uses, func(u Use) bool { return u.Peer == id }) {
			v.Invites = append(v.Invites, invite)
		}
	}
	return a.revoke(v)
}

// Appoint makes a member an admin.
func (a Admin) Appoint(id peer.ID) (*Statement, error) {
	if !a.isRoot() {
		return nil, ErrNotRoot
	} else if m := a.roster.members[id]; m.IsGuest() {
		return nil, errors.New("a guest cannot be an admin")
	} else if m.Until != 0 || m.Ephemeral() {
		return nil, errors.New("that membership ends by itself, and an admin's cannot: `edgevpn members add NAME --until never` lifts an expiry")
	}
	for _, s := range a.roster.invites {
		if slices.Contains(s.Invite.Replaces, id) && !a.roster.closed(s) && s.Invite.Expires >= a.clock {
			return nil, errors.New("an open invite replaces that member, and its key would stay an admin's: run `edgevpn invite withdraw` first")
		}
	}
	return a.sign(Body{Appoint: &Appoint{id}})
}

// Dismiss ends a key's rights as an admin and closes its invites. What it has
// done so far, as far as this node knows, stands.
func (a Admin) Dismiss(id peer.ID) (*Statement, error) {
	if a.roster.admins[id] == nil {
		return nil, errors.New("that member is no admin")
	}
	var v Revoke
	a.roster.dismiss(&v, a.roster.admins[id])
	return a.revoke(v)
}

func (r *Roster) dismiss(v *Revoke, appointments []*Statement) {
	v.Serial = r.leastSerial()
	for _, appointment := range appointments {
		v.Admins = append(v.Admins, appointment.id)
	}
	byAdmin := func(s *Statement) bool { return s.Under != nil && slices.Contains(v.Admins, s.Under.id) }
	for _, s := range r.kept {
		// A Vouch would let it go on making members, under a key of its own.
		if s.Invite == nil && s.Vouch == nil && byAdmin(s) {
			v.Keep = append(v.Keep, s.id)
		}
	}
	for _, s := range slices.SortedFunc(maps.Values(r.invites), (*Statement).compare) {
		if byAdmin(s) && r.uses[s.id] != nil { // the others are void
			v.Keep, v.Invites = append(v.Keep, s.id), append(v.Invites, s.id)
		}
	}
}

func (a Admin) revoke(v Revoke) (*Statement, error) {
	slices.SortFunc(v.Invites, compareIDs)
	v.Seats = a.roster.seatsToKeep(v)
	if v.Admins != nil && !a.isRoot() {
		return nil, ErrNotRoot
	}
	return a.sign(Body{Revoke: &v})
}

// seatsToKeep lists the accepted seats that v could otherwise void: those on
// the invites that it closes, and those that rest on a witness alone. Of the
// ephemeral ones, which must leave no trace, it lists no more than v would void.
func (r *Roster) seatsToKeep(v Revoke) (seats []ID) {
	closed := setOf(v.Invites)
	for invite, uses := range r.uses {
		for _, use := range uses {
			atRisk := r.confirmed[use.seat] == nil && (use.witness == "" || use.witness == v.Peer)
			if !use.Held && (closed[invite] || atRisk) {
				seats = append(seats, use.seat)
			}
		}
	}
	slices.SortFunc(seats, compareIDs)
	return seats
}

// Apply puts a policy in force, in place of the one that this roster knows.
func (a Admin) Apply(author peer.ID, text string, names map[string]peer.ID) (*Statement, error) {
	r := a.roster
	p := &Policy{Serial: max(r.Serial(), r.floor), Author: author, Text: text, Names: names}
	for _, m := range r.members {
		p.Serial = max(p.Serial, m.Serial)
	}
	if p.Serial == math.MaxUint64 {
		return nil, errors.New("an admin has used up the policy's serial numbers: remove that admin with --undo")
	}
	p.Serial++
	for i, earlier := range r.policies {
		if i == 0 || slices.Contains(r.Policy().Policy.Includes, earlier.id) {
			p.Includes = append(p.Includes, earlier.id)
		}
	}
	body := Body{Policy: p}
	if parsed, err := policy.ParseApplied(text, names); err == nil {
		body.Needs = parsed.Needs
	}
	return a.sign(body)
}

// Endorse vouches for things outside the roster, by their hashes. It makes a
// Confirm, which every release reads, keeps when its signer is dismissed, and
// voids when that is undone. The hashes must start from a label other than a seat's.
func (a Admin) Endorse(ids []ID) (*Statement, error) { return a.sign(Body{Confirm: ids}) }

// Endorsement returns the earliest statement that counts and vouches for id, or nil.
func (r *Roster) Endorsement(id ID) *Statement { return r.confirmed[id] }
