package roster

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

// An ephemeral member holds its seat on a lease, which runs from the last time that its own
// key signed. So its statements die by themselves, on every node and with no admin, and
// nothing has to be kept against their replay. All that stays of it is a count, until the invite expires.

const (
	// DefaultLease is how long an ephemeral member outlasts its last renewal, unless the network's lease is shorter.
	DefaultLease = 5 * time.Minute
	// tallyLife is for how many milliseconds the seats in a Tally stand.
	tallyLife = int64(10 * time.Minute / time.Millisecond)
	// longestAbsence is for how many milliseconds a node that was away remembers a seat whose lease ended meanwhile.
	longestAbsence = int64(24 * time.Hour / time.Millisecond)
)

// ErrClock is why an ephemeral invite does not admit a newcomer whose lease would be misread.
var ErrClock = errors.New("this machine's clock and the member's are too far apart for an ephemeral invite")

var errEphemeralWitness = errors.New("an ephemeral member admits nobody, since its word would vanish with it")

// Renewal turns a Witness into an ephemeral member's own word that it still runs.
// It has what is needed to check the Witness that admitted the member.
type Renewal struct {
	Witness peer.ID
	Time    int64
	Sig     []byte
}

// Tally is an admin's count of the uses of an ephemeral invite, for nodes that
// were not there to see them. Each admin's latest counts.
type Tally struct {
	Invite ID
	Until  int64 // from when the count is of no use
	Taken  int
	Seats  []ID `json:",omitempty"` // that are in use, and stand whatever a node saw first
}

// Lease is what a node remembers of an ephemeral seat that it has accepted. Times are in milliseconds.
type Lease struct {
	Invite ID    `json:"invite"`
	Joined int64 `json:"joined"`
	Ends   int64 `json:"ends"`
	Length int64 `json:"length"`
}

// Count is what a node remembers of an ephemeral invite's uses.
type Count struct {
	Taken int `json:"taken"`
	// Through is a time up to which uses may be in Taken although the node has no Lease for them.
	Through int64 `json:"through,omitempty"`
	Until   int64 `json:"until"` // as in Tally
}

// Vouched returns the member that witnessed a use of an invite, and when.
func (s *Statement) Vouched() (witness peer.ID, at int64) {
	if s.Renews != nil {
		return s.Renews.Witness, s.Renews.Time
	}
	return s.Signer, s.Time
}

// Renewed returns when the lease that a Witness gives began. No other key than the member's can put that later.
func (s *Statement) Renewed() int64 {
	if s.Renews != nil {
		return s.Time
	}
	return min(s.Time, s.Under.Time)
}

// Ephemeral reports whether s leaves the roster by itself: an ephemeral invite, a use of one, a Tally, a Vouch or a workload's Login.
func (s *Statement) Ephemeral() bool {
	return s.Tally != nil || s.Vouch != nil || s.Login != nil && s.token.IsWorkloads() || (s.Witness || s.Invite != nil) && s.invite().Invite.Ephemeral()
}

func (n Network) mayRenew(s *Statement) bool {
	if !s.Witness || s.Under == nil || s.Under.Join == nil || s.Under.Signer != s.Signer || !s.Ephemeral() {
		return false
	}
	first := &Statement{Body: Body{Witness: true}, Signer: s.Renews.Witness, Time: s.Renews.Time, Under: s.Under, Sig: s.Renews.Sig}
	return n.entitled(first) && n.verify(first, first.unsignedText()) == nil
}

// spent returns when the last use of an ephemeral invite must have been heard of.
func (i *Invite) spent() int64 { return i.Expires + i.Lease }

// applyTally takes in an admin's count. Statements come in order of time.
func (r *Roster) applyTally(s *Statement) {
	if r.passed(max(s.Tally.Until, s.Time+tallyLife)) {
		return
	}
	by := tallyKey{s.Signer, s.Tally.Invite}
	if earlier := r.tallies[by]; earlier != nil {
		delete(r.byID, earlier.id)
	}
	r.tallies[by], r.byID[s.id] = s, s
}

type tallyKey struct {
	admin  peer.ID
	invite ID
}

// leasing is the state of Roster.seatEphemeral.
type leasing struct {
	*Roster
	done, listed idSet      // seats
	leased, held map[ID]int // by invite
}

// seatEphemeral decides the uses of ephemeral invites, once the lasting members are seated.
func (r *Roster) seatEphemeral(witnessed []*Statement) {
	l := leasing{r, idSet{}, idSet{}, map[ID]int{}, map[ID]int{}}
	l.readTallies()
	l.forgetVanished()
	slices.SortStableFunc(witnessed, func(a, b *Statement) int { return cmp.Compare(b.Renewed(), a.Renewed()) })
	for _, w := range witnessed {
		l.consider(w)
	}
	maps.DeleteFunc(r.memory.Counts, func(invite ID, c Count) bool { return l.leased[invite] == 0 && r.passed(c.Until) })
}

func (l leasing) readTallies() {
	for _, s := range slices.SortedFunc(maps.Values(l.tallies), (*Statement).compare) {
		t := s.Tally
		if c := l.memory.Counts[t.Invite]; t.Taken > c.Taken {
			l.memory.Counts[t.Invite] = Count{Taken: t.Taken, Through: max(c.Through, s.Time), Until: max(c.Until, t.Until)}
		}
		if len(t.Seats) > 0 && !l.passed(s.Time+tallyLife) {
			maps.Copy(l.listed, setOf(t.Seats))
		}
	}
}

// forgetVanished drops the seats whose lease has ended. A node that has been away may
// only have missed the renewals, so it first listens for the length of a lease.
func (l leasing) forgetVanished() {
	for id, lease := range l.memory.Leases {
		if !l.passed(lease.Ends) || !l.passed(min(l.memory.Awake+lease.Length, lease.Ends+longestAbsence)) {
			l.leased[lease.Invite]++
			continue
		}
		c := l.memory.Counts[lease.Invite]
		c.Through = max(c.Through, lease.Joined)
		l.memory.Counts[lease.Invite] = c
		delete(l.memory.Leases, id)
	}
}

func (l leasing) consider(w *Statement) {
	invite, id := w.invite(), seat(w.Under)
	length := invite.Invite.Lease
	witness, joined := w.Vouched()
	if l.done[id] || max(w.Renewed(), joined) > l.memory.Time+length || w.Renewed()+length <= l.memory.Time {
		return
	} else if m, isMember := l.members[witness]; (!isMember || m.Ephemeral() || m.IsGuest()) && l.confirmed[id] == nil {
		return
	}
	l.done[id] = true
	lease := Lease{Invite: invite.id, Joined: joined, Ends: w.Renewed() + length, Length: length}
	use := Use{Peer: w.Under.Signer, Name: w.Under.Join.Name, Time: joined, Held: !l.accept(id, lease, invite.Invite), seat: id, witness: witness}
	if use.Held {
		if l.held[invite.id]++; l.held[invite.id] > maxHeld {
			return
		}
	}
	l.deadlines = append(l.deadlines, lease.Ends)
	l.admit(w, use)
}

// accept counts a seat, unless it must be held. A seat that comes back to a node which
// was cut off from it is not counted twice, but no more are ever in use than were counted.
func (l leasing) accept(id ID, lease Lease, invite *Invite) bool {
	if _, known := l.memory.Leases[id]; !known {
		c := l.memory.Counts[lease.Invite]
		counted := lease.Joined <= c.Through && l.leased[lease.Invite] < c.Taken
		if !l.listed[id] && (invite.Expires < l.memory.Horizon || !counted && c.Taken >= invite.Uses) {
			return false
		}
		if c.Until = invite.spent(); !counted {
			c.Taken++
		}
		l.memory.Counts[lease.Invite] = c
		l.leased[lease.Invite]++
	}
	l.memory.Leases[id] = lease
	return true
}

// Remembers reports whether the seat that a renewal is for has not vanished, as far as this node has seen.
func (r *Roster) Remembers(renewal *Statement) bool {
	_, known := r.memory.Leases[seat(renewal.Under)]
	return known
}

// Dated returns a request to join with today's date if it is on an ephemeral invite, and otherwise as it is.
func (n Network) Dated(join *Statement, host crypto.PrivKey, now time.Time) (*Statement, error) {
	if !join.invite().Ephemeral() {
		return join, nil
	}
	return n.Sign(host, join.Under, now, join.Body)
}

// RenewalDue returns when an ephemeral member is to renew its lease, in Unix milliseconds.
func (m Member) RenewalDue() int64 { return m.basis.Renewed() + m.Lease/3 }

// Renew extends the lease of the ephemeral member with key host. It returns nil if that is not due.
func (r *Roster) Renew(host crypto.PrivKey) (*Statement, error) {
	id, err := peer.IDFromPrivateKey(host)
	m := r.members[id]
	if err != nil || !m.Ephemeral() || !m.basis.Witness || r.memory.Time < m.RenewalDue() {
		return nil, err
	}
	w := m.basis
	renewal := cmp.Or(w.Renews, &Renewal{w.Signer, w.Time, w.Sig})
	return r.network.Sign(host, w.Under, time.UnixMilli(r.memory.Time), Body{Witness: true, Renews: renewal})
}

// Tallies returns this admin's counts of the ephemeral invites whose last is out of date.
func (a Admin) Tallies() (due []*Statement, err error) {
	self, err := peer.IDFromPrivateKey(a.key)
	if err != nil {
		return nil, err
	}
	r := a.roster
	for _, id := range slices.SortedFunc(maps.Keys(r.memory.Counts), compareIDs) {
		t := Tally{Invite: id, Until: r.memory.Counts[id].Until, Taken: r.memory.Counts[id].Taken}
		for _, use := range r.uses[id] {
			if !use.Held {
				t.Seats = append(t.Seats, use.seat)
			}
		}
		slices.SortFunc(t.Seats, compareIDs)
		signer, last := a, r.tallies[tallyKey{self, id}]
		if r.invites[id] == nil && last == nil {
			continue
		} else if last != nil {
			fresh := t.Seats == nil || r.memory.Time < last.Time+tallyLife/2
			if signer = a.after(last.Time); fresh && last.Tally.Taken == t.Taken && slices.Equal(last.Tally.Seats, t.Seats) {
				continue
			}
		}
		s, err := signer.sign(Body{Tally: &t})
		if err != nil {
			return nil, err
		}
		due = append(due, s)
	}
	return due, nil
}
