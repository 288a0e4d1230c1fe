package roster

import (
	"cmp"
	"crypto/sha256"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Memory is one node's own judgement. The times of statements are
// the word of their signers, who can lie, so what a node saw first counts for more.
type Memory struct {
	// Seats maps each seat that the node has accepted to its invite.
	Seats map[ID]ID `json:"seats,omitempty"`
	// Horizon is a time, in Unix milliseconds, before which the node has heard
	// of every use. A new use of an invite that expired before it is held.
	Horizon int64 `json:"horizon,omitempty"`
	// Recovery is the recovery key that a network made without one has gained:
	// the first that the node heard of, so that a thief's comes too late.
	Recovery peer.ID `json:"recovery,omitempty"`
	// Invite is the node's own. If that shows the first admin key to have been
	// replaced, nothing counts until the node has learnt what stands.
	Invite *Statement `json:"-"`

	// Time is the present, by which things expire, and Awake is since when the node has been running.
	Time  int64 `json:"time,omitempty"`
	Awake int64 `json:"-"`
	// Leases has the ephemeral seats that the node has accepted, and Counts the uses of their invites.
	Leases map[ID]Lease `json:"leases,omitempty"`
	Counts map[ID]Count `json:"counts,omitempty"`
	// Issuers has what the node has fetched from each issuer, and Fetches counts the changes to that.
	Issuers map[string]Issuer `json:"issuers,omitempty"`
	Fetches int               `json:"-"`
}

// Member is a key that is in the network.
type Member struct {
	ID   peer.ID
	Name string // that it had when it joined; empty if it was pinned without one
	Terms
	Since  int64 // Unix milliseconds
	Invite ID    // zero if it is pinned
	// Ending is the statement by which a former member has expired or been replaced. Until then says when.
	Ending *Statement

	basis   *Statement   // its Pin or Witness
	earlier []*Statement // those that a further invite has renewed
}

// Roster is the state of a managed network, as one node sees it. It is immutable.
type Roster struct {
	network Network
	memory  Memory
	kept    []*Statement // all that matter, in order of time
	byID    map[ID]*Statement
	digest  ID
	needs   int

	rotation *Statement // the latest

	replacement *Statement // the recovery key's latest decision, if any
	carried     idSet      // what that lets stand

	dismissals map[ID][]idSet // for each appointment, what each of its dismissals keeps
	closures   map[ID][]idSet // for each invite, the seats that each of its closures keeps
	confirmed  map[ID]*Statement
	revoked    map[peer.ID]*Statement
	admins     map[peer.ID][]*Statement
	members    map[peer.ID]Member
	invites    map[ID]*Statement
	uses       map[ID][]Use // by invite
	policies   []*Statement // the one in force first
	floor      uint64       // the serial below which no policy may be in force

	former       map[peer.ID]Member
	replaced     map[peer.ID]*Statement // by what admits the successor
	revokedUsers map[string]*Statement
	tallies      map[tallyKey]*Statement
	deadlines    []int64

	logins  map[peer.ID]*Statement
	vouches map[vouchKey]*Statement
}

type idSet map[ID]bool

func setOf(ids []ID) idSet {
	set := make(idSet, len(ids))
	for _, id := range ids {
		set[id] = true
	}
	return set
}

func inAll(sets []idSet, id ID) bool {
	return !slices.ContainsFunc(sets, func(set idSet) bool { return !set[id] })
}

// New evaluates statements, in any order, as a node with that memory.
func New(n Network, memory Memory, statements ...*Statement) *Roster {
	return blank(n, memory).evaluate(statements)
}

func blank(n Network, memory Memory) *Roster {
	r := &Roster{
		network: n, memory: memory, byID: map[ID]*Statement{},
		dismissals: map[ID][]idSet{}, closures: map[ID][]idSet{}, confirmed: map[ID]*Statement{},
		revoked: map[peer.ID]*Statement{}, admins: map[peer.ID][]*Statement{}, members: map[peer.ID]Member{},
		invites: map[ID]*Statement{}, uses: map[ID][]Use{},
		former: map[peer.ID]Member{}, replaced: map[peer.ID]*Statement{}, revokedUsers: map[string]*Statement{}, tallies: map[tallyKey]*Statement{},
		logins: map[peer.ID]*Statement{}, vouches: map[vouchKey]*Statement{},
	}
	r.memory.Seats, r.memory.Leases, r.memory.Counts = map[ID]ID{}, map[ID]Lease{}, map[ID]Count{}
	maps.Copy(r.memory.Leases, memory.Leases)
	maps.Copy(r.memory.Counts, memory.Counts)
	maps.Copy(r.memory.Seats, memory.Seats)
	return r
}

func (r *Roster) evaluate(statements []*Statement) *Roster {
	statements = slices.SortedFunc(slices.Values(statements), (*Statement).compare)
	statements = slices.CompactFunc(statements, func(a, b *Statement) bool { return a.id == b.id })
	if r.chooseRoot(statements); r.missesReplacement() {
		statements = nil
	}
	for _, s := range statements {
		if s.Revoke != nil && s.Revoke.Admins != nil && r.counts(s) {
			keep := setOf(s.Revoke.Keep)
			for _, appointment := range s.Revoke.Admins {
				r.dismissals[appointment] = append(r.dismissals[appointment], keep)
			}
		}
	}
	var witnessed, logins []*Statement
	for _, s := range statements {
		switch {
		case s.Witness:
			witnessed = append(witnessed, s)
		case s.Login != nil:
			logins = append(logins, s)
		case r.counts(s):
			r.apply(s)
		}
	}
	r.choosePolicy()
	r.signIn(logins)
	r.seat(witnessed)
	r.endMemberships()

	sum := sha256.New()
	for _, s := range statements {
		if r.byID[s.id] != nil {
			r.kept = append(r.kept, s)
			r.noteNeeds(s)
			sum.Write(s.id[:])
		}
	}
	r.digest = ID(sum.Sum(nil))
	return r
}

// counts reports whether an admin's statement survives that admin's dismissal,
// and the replacement of the first admin key.
func (r *Roster) counts(s *Statement) bool {
	switch {
	case s.binds() != "":
		return r.Recovery() == "" || s.binds() == r.memory.Recovery
	case s.replacesRoot():
		return s == r.replacement
	case !r.current(s) && !r.carried[s.id]:
		return false
	}
	return s.byRoot() || inAll(r.dismissals[s.Under.id], s.id)
}

// apply takes in an admin's statement.
func (r *Roster) apply(s *Statement) {
	switch {
	case s.Opaque(), s.Remove != nil: // it is only kept
	case s.Appoint != nil:
		if r.dismissals[s.id] == nil && r.current(s) {
			r.admins[s.Appoint.Peer] = append(r.admins[s.Appoint.Peer], s)
		}
	case s.Pin != nil:
		r.members[s.Pin.Peer] = Member{ID: s.Pin.Peer, Name: s.Pin.Name, Terms: s.Pin.Terms, Since: s.Time, basis: s}
		r.noteSuccession(s, s.Pin.Peer, s.Pin.Terms)
	case s.Rotate != nil:
		r.rotation = s
	case s.Invite != nil:
		if s.Ephemeral() && r.passed(s.Invite.spent()) {
			return
		}
		r.invites[s.id] = s
	case s.Vouch != nil:
		r.applyVouch(s)
		return
	case s.Tally != nil:
		r.applyTally(s)
		return
	case s.Confirm != nil:
		r.confirm(s, s.Confirm)
	case s.Revoke != nil:
		if s.Revoke.Peer != "" {
			r.revoked[s.Revoke.Peer] = s
		}
		if s.Revoke.User != "" {
			r.revokedUsers[s.Revoke.User] = s
		}
		seats := setOf(s.Revoke.Seats)
		for _, invite := range s.Revoke.Invites {
			r.closures[invite] = append(r.closures[invite], seats)
		}
		r.confirm(s, s.Revoke.Seats)
		if r.current(s) {
			r.floor = max(r.floor, s.Revoke.Serial)
		}
	case s.Policy != nil:
		r.policies = append(r.policies, s)
		return
	default:
		return // a Spend, a Join or a Replace says nothing by itself
	}
	r.byID[s.id] = s
}

func (r *Roster) confirm(s *Statement, seats []ID) {
	for _, seat := range seats {
		r.confirmed[seat] = cmp.Or(r.confirmed[seat], s)
	}
}

// choosePolicy keeps each author's latest version, so that one who lost can tell.
func (r *Roster) choosePolicy() {
	slices.SortFunc(r.policies, func(a, b *Statement) int {
		return cmp.Or(cmp.Compare(b.Policy.Serial, a.Policy.Serial), b.compare(a))
	})
	// An admin that is dismissed later may have named any author, so the signer is part of the key.
	seen := map[[2]peer.ID]bool{}
	r.policies = slices.DeleteFunc(r.policies, func(s *Statement) bool {
		by := [2]peer.ID{s.Signer, s.Policy.Author}
		if seen[by] {
			return true
		}
		seen[by], r.byID[s.id] = true, s
		return false
	})
}

// With returns the roster that follows from more statements, less those for which it has no room.
func (r *Roster) With(statements ...*Statement) *Roster {
	if !slices.ContainsFunc(statements, func(s *Statement) bool { return !r.Has(s.id) }) {
		return r
	}
	next := New(r.network, r.memory, slices.Concat(r.kept, statements)...)
	if fitting := r.fitting(next, statements); len(fitting) < len(statements) {
		return r.With(fitting...)
	}
	return next
}

// HeardUntil returns the roster with at as its Memory.Horizon.
func (r *Roster) HeardUntil(at int64) *Roster {
	next := *r
	next.memory.Horizon = at
	return &next
}

// Network returns the network that the roster is of.
func (r *Roster) Network() Network { return r.network }

// Memory returns what to pass to New after a restart. Do not change it.
func (r *Roster) Memory() Memory { return r.memory }

// Statements returns all that matter, in order of time. Do not change the slice.
func (r *Roster) Statements() []*Statement { return r.kept }

// Has reports whether a statement is among Statements.
func (r *Roster) Has(id ID) bool { return r.byID[id] != nil }

// Digest is equal for rosters with equal Statements.
func (r *Roster) Digest() ID { return r.digest }

// Member returns what is known of a member.
func (r *Roster) Member(id peer.ID) (Member, bool) {
	m, ok := r.members[id]
	return m, ok
}

// Members lists the members in order of joining.
func (r *Roster) Members() []Member {
	return slices.SortedFunc(maps.Values(r.members), Member.compare)
}

// Revocation returns the statement that revoked a key, or nil.
func (r *Roster) Revocation(id peer.ID) *Statement { return r.revoked[id] }

// Revocations lists those statements, one for each key.
func (r *Roster) Revocations() []*Statement {
	return slices.SortedFunc(maps.Values(r.revoked), (*Statement).compare)
}

// Appointment returns the statement under which a key is an admin, or nil.
func (r *Roster) Appointment(id peer.ID) *Statement {
	if len(r.admins[id]) == 0 {
		return nil
	}
	return r.admins[id][0]
}

// Policy returns the policy in force, or nil if none has been applied.
func (r *Roster) Policy() *Statement {
	if len(r.policies) == 0 {
		return nil
	}
	return r.policies[0]
}

// Serial returns that of the policy in force, or 0.
func (r *Roster) Serial() uint64 {
	if p := r.Policy(); p != nil {
		return p.Policy.Serial
	}
	return 0
}

// Behind reports whether a member knows that there is a newer policy than Policy.
func (r *Roster) Behind(id peer.ID) bool { return r.Serial() < max(r.floor, r.members[id].Serial) }

// Lost returns the last policy applied on a node, if a concurrent one replaced it unseen.
func (r *Roster) Lost(author peer.ID) *Statement {
	i := slices.IndexFunc(r.policies, func(s *Statement) bool { return s.Policy.Author == author })
	if i <= 0 || slices.Contains(r.Policy().Policy.Includes, r.policies[i].id) {
		return nil
	}
	return r.policies[i]
}

// Proof returns the statements that show a key to be a member to a node that
// has never heard of it, or that heard it revoked by an admin since disowned.
func (r *Roster) Proof(id peer.ID) (proof []*Statement) {
	for keys, i := []peer.ID{id}, 0; i < len(keys); i++ {
		m, known := r.Known(keys[i])
		if !known || r.revoked[m.ID] != nil {
			continue
		}
		for _, basis := range slices.Concat([]*Statement{m.basis}, m.earlier) {
			if proof = append(proof, basis); basis.Login != nil {
				proof = append(proof, r.loginProof(basis)...)
			}
			if !basis.Witness {
				continue
			}
			if confirmation := r.confirmed[seat(basis.Under)]; confirmation != nil {
				proof = append(proof, confirmation)
			} else if witness, _ := basis.Vouched(); !slices.Contains(keys, witness) {
				keys = append(keys, witness)
			}
		}
	}
	return append(proof, r.Overrulings()...)
}

// Overrulings returns the decisions that void what admins did, the weightiest
// and latest first. They hold whoever brings them.
func (r *Roster) Overrulings() (all []*Statement) {
	if r.replacement != nil {
		all = append(all, r.replacement)
	}
	for _, s := range slices.Backward(r.kept) {
		if s.Revoke != nil && s.Revoke.Admins != nil {
			all = append(all, s)
		}
	}
	return all
}
