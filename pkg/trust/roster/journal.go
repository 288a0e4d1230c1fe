package roster

import (
	"cmp"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// A journal keeps at most this many of the policies that were replaced, in this many bytes.
	maxFormerPolicies, maxFormerBytes = 64, 4 * MaxSize
	// longAgo is the end of a policy that was out of force before the journal began.
	longAgo = 1
)

// noPolicy stands in a journal for the time before any policy was applied.
var noPolicy ID

// Sighting is what one node knows about a statement at first hand. Times are
// Unix milliseconds by its own clock.
type Sighting struct {
	Seen  int64 `json:"seen,omitempty"`  // zero if that was before Journal.Start
	Ended int64 `json:"ended,omitempty"` // when a policy went out of force, or of a Departure
	Local bool  `json:"local,omitempty"` // a command on this node made it
}

// Journal is one node's record of when it first saw each statement, and of
// those that have ceased to count. A thief can choose its dates and void what
// others signed, but it cannot touch this.
type Journal struct {
	// Start is when the record began, on a node that had statements by then.
	Start     int64           `json:"start,omitempty"`
	Sightings map[ID]Sighting `json:"sightings"`

	former map[ID]*Statement // under the same keys
}

// journalKey names a use of an invite by its seat, because its witnesses replace each other.
func journalKey(s *Statement) ID {
	if s.Witness {
		return seat(s.Under)
	} else if s.Login != nil {
		return loginKey(s.Signer)
	}
	return s.id
}

// ResumeJournal continues a stored journal, which may be empty or out of date,
// with the statements that its Former returned. What it has missed of r is undated.
func ResumeJournal(stored Journal, former []*Statement, r *Roster, self peer.ID, now int64) *Journal {
	j := stored.Clone()
	for _, s := range former {
		j.former[journalKey(s)] = s
	}
	known := len(j.Sightings)
	if j.Note(r, r, self, 0); len(j.Sightings) > known {
		j.Start = now
	}
	return j
}

// Clone returns a copy that later notes leave alone.
func (j *Journal) Clone() *Journal {
	c := &Journal{Start: j.Start, Sightings: map[ID]Sighting{}, former: map[ID]*Statement{}}
	maps.Copy(c.Sightings, j.Sightings)
	maps.Copy(c.former, j.former)
	return c
}

// Former returns the statements that once counted on this node, and no longer do.
func (j *Journal) Former() []*Statement {
	return slices.SortedFunc(maps.Values(j.former), (*Statement).compare)
}

// accepted returns the statements, less the uses of invites that are held, which any member can multiply.
func (r *Roster) accepted() []*Statement {
	return slices.DeleteFunc(slices.Clone(r.kept), func(s *Statement) bool {
		return s.Witness && r.memory.Seats[seat(s.Under)] == ID{} && !r.Remembers(s)
	})
}

// Departure is an ephemeral invite, or the last Witness of an ephemeral member, that has left the roster. Ended says when.
type Departure struct {
	Statement *Statement
	Sighting
}

// Note records that the node self went from one roster to another. It forgets the departures, and returns them.
func (j *Journal) Note(before, after *Roster, self peer.ID, now int64) (departures []Departure) {
	lapsed := map[ID]*Statement{}
	for _, s := range before.accepted() {
		if !after.Has(s.id) && s.Ephemeral() {
			lapsed[journalKey(s)] = s
		} else if !after.Has(s.id) {
			j.former[journalKey(s)] = s
		}
	}
	for _, s := range after.accepted() {
		key := journalKey(s)
		if _, seen := j.Sightings[key]; !seen {
			j.Sightings[key] = Sighting{Seen: now}
		}
		delete(j.former, key)
		delete(lapsed, key)
	}
	for _, s := range slices.SortedFunc(maps.Values(lapsed), (*Statement).compare) {
		d := Departure{s, j.Sightings[journalKey(s)]}
		if d.Ended = now; s.Tally == nil && s.Vouch == nil {
			departures = append(departures, d)
		}
		delete(j.Sightings, journalKey(s))
	}
	j.notePolicies(after, self, now)
	j.forgetLogins()
	j.keepToRoom()
	return departures
}

// forgetLogins keeps the latest of each account's former sign-ins, since its holder can make any number.
func (j *Journal) forgetLogins() {
	accounts := map[[2]string]int{}
	for _, s := range slices.Backward(j.Former()) {
		if s.Login == nil {
			continue
		}
		if accounts[s.account()]++; accounts[s.account()] > maxDevices {
			delete(j.former, journalKey(s))
			delete(j.Sightings, journalKey(s))
		}
	}
}

func (j *Journal) notePolicies(r *Roster, self peer.ID, now int64) {
	inForce := noPolicy
	if r.Policy() != nil {
		inForce = r.Policy().id
	}
	_, isMember := r.members[self]
	if _, seen := j.Sightings[inForce]; !seen && isMember && !r.Behind(self) {
		j.Sightings[noPolicy] = Sighting{Seen: now}
	}
	former := slices.DeleteFunc(j.Former(), func(s *Statement) bool { return s.Policy == nil })
	for _, id := range append(idsOf(slices.Concat(former, r.policies)), noPolicy) {
		sighting, seen := j.Sightings[id]
		switch {
		case !seen:
			continue
		case id != inForce:
			sighting.Ended = cmp.Or(sighting.Ended, now, longAgo)
		case id != noPolicy:
			sighting.Ended = 0
		}
		j.Sightings[id] = sighting
	}
	// Those go first that were in force for the least part of their age, so a
	// flood of versions pushes out its own, and not the one from before it.
	share := func(s *Statement) float64 {
		sighting := j.Sightings[s.id]
		return float64(sighting.Ended-sighting.Seen) / float64(max(now-sighting.Seen, 1))
	}
	slices.SortStableFunc(former, func(a, b *Statement) int { return cmp.Compare(share(b), share(a)) })
	size := 0
	for i, s := range former {
		if size += len(s.text); i >= maxFormerPolicies || size > maxFormerBytes {
			delete(j.former, s.id)
			delete(j.Sightings, s.id)
		}
	}
}

func idsOf(statements []*Statement) (ids []ID) {
	for _, s := range statements {
		ids = append(ids, s.id)
	}
	return ids
}

// NoteLocal records that a command on this node hands s in. That makes s its own only if s is new.
func (j *Journal) NoteLocal(s *Statement, now int64) {
	if _, seen := j.Sightings[journalKey(s)]; !seen {
		j.Sightings[journalKey(s)] = Sighting{Seen: now, Local: true}
	}
}

// Voided reports whether a statement that admitted a key has ceased to count.
func (j *Journal) Voided(id peer.ID) bool {
	for _, s := range j.former {
		if s.Pin != nil && s.Pin.Peer == id || s.Witness && s.Under.Signer == id {
			return true
		}
	}
	return false
}
