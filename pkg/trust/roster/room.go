package roster

import (
	"cmp"
	"errors"
	"slices"
)

// maxRoom is the most bytes that one share of a roster may take, and so may what has become void in a journal.
const maxRoom = 64 * MaxSize

// arrivals is the share of all uses of invites and sign-ins.
var arrivals = ID{1}

// share names whose room s takes. Each appointment has its own, so that nobody else can keep an admin from
// revoking. It is zero for the first admin key and the recovery key, which must always be able to overrule.
func (s *Statement) share() ID {
	switch {
	case s.Newcomer() != "":
		return arrivals
	case s.byRoot():
		return ID{}
	}
	return s.Under.id
}

func (r *Roster) shares() map[ID]int {
	sizes := map[ID]int{}
	for _, s := range r.kept {
		sizes[s.share()] += len(s.text)
	}
	delete(sizes, ID{})
	return sizes
}

// fitting returns statements, less the new ones of each share that they make grow beyond its room in next.
func (r *Roster) fitting(next *Roster, statements []*Statement) []*Statement {
	for share, size := range next.shares() {
		if size > maxRoom && size > r.shares()[share] {
			statements = slices.DeleteFunc(slices.Clone(statements), func(s *Statement) bool { return s.share() == share && !r.Has(s.id) })
		}
	}
	return statements
}

// CheckRoom returns an error if there is no room to add a statement.
func (r *Roster) CheckRoom(s *Statement) error {
	if r.shares()[s.share()]+len(s.text) <= maxRoom {
		return nil
	} else if s.share() == arrivals {
		return errors.New("the roster has no room for further uses of invites or sign-ins: admit the key with `edgevpn members add`")
	}
	return errors.New("this admin's decisions fill its room in the roster: use another admin's node, or the first admin key")
}

// keepToRoom forgets the void statements that were seen last, since the undoing of a theft needs those from before it.
func (j *Journal) keepToRoom() {
	former := slices.DeleteFunc(j.Former(), func(s *Statement) bool { return s.Policy != nil })
	slices.SortStableFunc(former, func(a, b *Statement) int { return cmp.Compare(j.Seen(a), j.Seen(b)) })
	size := 0
	for _, s := range former {
		if size += len(s.text); size > maxRoom {
			delete(j.former, journalKey(s))
			delete(j.Sightings, journalKey(s))
		}
	}
}
