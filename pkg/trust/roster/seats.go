package roster

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

// maxHeld bounds the surplus uses of one invite that are kept for the admin to see.
const maxHeld = 16

// Why an invite admits nobody.
var (
	ErrExpired   = errors.New("the invite has expired")
	ErrWithdrawn = errors.New("the invite was withdrawn")
	ErrUsedUp    = errors.New("the invite is used up")
)

// Use is one key's use of an invite.
type Use struct {
	Peer peer.ID
	Name string
	Time int64 // Unix milliseconds
	// Held means that the use admits nobody here until an admin says so: the
	// invite was already used up or long expired when this node heard of it.
	Held bool

	seat    ID
	witness peer.ID // of an ephemeral seat
}

// seating is the state of Roster.seat.
type seating struct {
	*Roster
	done    idSet                    // seats
	taken   map[ID]int               // by invite
	held    map[ID]int               // by invite
	waiting map[peer.ID][]*Statement // for their witness to turn out a member
}

// seat decides the uses of invites, which are in order of time. A use counts if
// an admin confirmed it; or if a member witnessed it, and either this node has
// accepted it before or the invite has room. So a later use evicts none, and
// one that is backdated gains nothing with a node that knew the invite as full.
func (r *Roster) seat(witnessed []*Statement) {
	s := seating{r, idSet{}, map[ID]int{}, map[ID]int{}, map[peer.ID][]*Statement{}}
	for id := range r.revoked {
		if m, pinned := r.members[id]; pinned {
			r.former[id] = m
			delete(r.members, id)
		}
	}
	witnessed = slices.DeleteFunc(witnessed, func(w *Statement) bool {
		invite := w.invite()
		return !r.counts(invite) || !inAll(r.closures[invite.id], seat(w.Under))
	})
	ephemeral := slices.DeleteFunc(slices.Clone(witnessed), func(w *Statement) bool { return !w.Ephemeral() })
	witnessed = slices.DeleteFunc(witnessed, (*Statement).Ephemeral)
	for _, w := range witnessed {
		if id := seat(w.Under); r.confirmed[id] != nil {
			r.memory.Seats[id] = w.invite().id
		}
	}
	for _, invite := range r.memory.Seats {
		s.taken[invite]++
	}
	for _, w := range witnessed {
		s.consider(w)
	}
	r.seatEphemeral(ephemeral)
}

func (s seating) consider(w *Statement) {
	join, invite := w.Under, w.invite()
	use := Use{Peer: join.Signer, Name: join.Join.Name, Time: w.Time, seat: seat(join)}
	if s.done[use.seat] {
		return
	}
	if m, isMember := s.members[w.Signer]; (!isMember || m.IsGuest()) && s.confirmed[use.seat] == nil {
		s.waiting[w.Signer] = append(s.waiting[w.Signer], w)
		return
	}
	s.done[use.seat] = true
	if _, accepted := s.memory.Seats[use.seat]; !accepted {
		if use.Held = s.taken[invite.id] >= invite.Invite.Uses || invite.Invite.Expires < s.memory.Horizon; !use.Held {
			s.memory.Seats[use.seat] = invite.id
			s.taken[invite.id]++
		} else if s.held[invite.id]++; s.held[invite.id] > maxHeld {
			return
		}
	}
	if s.admit(w, use) {
		for _, next := range s.waiting[use.Peer] {
			s.consider(next)
		}
	}
}

// admit keeps a use of an invite, and reports whether that has set a member's terms.
func (r *Roster) admit(w *Statement, use Use) bool {
	invite := w.invite()
	r.byID[w.id], r.invites[invite.id] = w, invite
	if r.uses[invite.id] = append(r.uses[invite.id], use); use.Held {
		return false
	}
	m := Member{ID: use.Peer, Name: use.Name, Terms: invite.Invite.Terms, Since: use.Time, Invite: invite.id, basis: w}
	r.noteSuccession(w, m.ID, m.Terms)
	if before, known := r.Known(m.ID); known && !r.renews(before, invite) {
		r.keepPlace(m.ID, m.Terms)
		return false
	} else if known {
		m.earlier = append(slices.Clip(before.earlier), before.basis)
		m.HostName, m.Address = cmp.Or(m.HostName, before.HostName), cmp.Or(m.Address, before.Address)
		m.Replaces = slices.Concat(before.Replaces, m.Replaces)
	}
	if r.revoked[m.ID] != nil {
		r.former[m.ID] = m
		return false
	}
	r.members[m.ID] = m
	return true
}

// closed reports whether an invite admits nobody else, by an admin's word.
func (r *Roster) closed(invite *Statement) bool {
	return r.closures[invite.id] != nil || r.disowned(invite.Invite.Terms, invite.Time) != nil
}

// InviteStatus is an invite and what has become of it.
type InviteStatus struct {
	ID ID
	Invite
	Withdrawn bool
	Taken     int
	Used      []Use
	// Contested lists the uses that wait for an admin to pin or revoke them.
	Contested []Use
}

// Invites lists the invites, oldest first.
func (r *Roster) Invites() []InviteStatus {
	var all []InviteStatus
	for _, s := range slices.SortedFunc(maps.Values(r.invites), (*Statement).compare) {
		status := InviteStatus{ID: s.id, Invite: *s.Invite, Withdrawn: r.closed(s), Used: r.uses[s.id]}
		var undecided []Use
		for _, use := range status.Used {
			if !use.Held {
				status.Taken++
			}
			if m, known := r.Known(use.Peer); r.revoked[use.Peer] == nil && (!known || m.Invite == s.id) {
				undecided = append(undecided, use)
			}
		}
		status.Taken = max(status.Taken, r.memory.Counts[s.id].Taken)
		if len(undecided) > s.Invite.Uses || slices.ContainsFunc(undecided, func(u Use) bool { return u.Held }) {
			status.Contested = undecided
		}
		all = append(all, status)
	}
	return all
}

// Join makes the statement with which host asks for a seat. It holds nothing
// that another key could use.
func (n Network) Join(invite *Statement, secret, host crypto.PrivKey, name string) (*Statement, error) {
	id, err := peer.IDFromPrivateKey(host)
	if err != nil {
		return nil, err
	}
	at := time.UnixMilli(invite.Time) // the witness says when
	spend, err := n.Sign(secret, invite, at, Body{Spend: &Spend{id}})
	if err != nil {
		return nil, err
	}
	return n.Sign(host, spend, at, Body{Join: &Join{strings.ToValidUTF8(name[:min(len(name), MaxNameLength)], "")}})
}

// Witness admits the signer of a Join on behalf of the member with key host,
// or says why the invite does not allow that.
func (r *Roster) Witness(host crypto.PrivKey, join *Statement, now time.Time) (*Statement, error) {
	if join.Join == nil {
		return nil, errors.New("not a request to join")
	}
	invite, taken := join.invite(), 0
	for other, of := range r.memory.Seats {
		if of == invite.id && other != seat(join) {
			taken++
		}
	}
	if _, leased := r.memory.Leases[seat(join)]; !leased {
		taken += r.memory.Counts[invite.id].Taken
	}
	self, err := peer.IDFromPrivateKey(host)
	switch terms := invite.Invite; {
	case err != nil:
		return nil, err
	case r.members[self].Ephemeral():
		return nil, errEphemeralWitness
	case !r.counts(invite) || r.closed(invite), !terms.Ephemeral() && slices.ContainsFunc(r.uses[invite.id], r.taints):
		return nil, ErrWithdrawn
	case taken >= terms.Uses:
		return nil, ErrUsedUp
	case max(now.UnixMilli(), r.memory.Horizon) > terms.Expires, terms.Until != 0 && now.UnixMilli() >= terms.Until:
		return nil, ErrExpired
	case terms.Ephemeral() && time.UnixMilli(join.Time).Sub(now).Abs().Milliseconds() > terms.Lease/2:
		return nil, ErrClock
	}
	return r.network.Sign(host, join, now, Body{Witness: true})
}

// taints reports whether a use is that of a revoked key, whose holder must not use the invite again.
func (r *Roster) taints(u Use) bool {
	return r.revoked[u.Peer] != nil && !r.revoked[u.Peer].Revoke.Spares
}
