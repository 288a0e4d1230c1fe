package roster

// Endorse vouches for things outside the roster, by their hashes. It makes a
// Confirm, which every release reads, keeps when its signer is dismissed, and
// voids when that is undone. The hashes must start from a label other than a seat's.
func (a Admin) Endorse(ids []ID) (*Statement, error) { return a.sign(Body{Confirm: ids}) }

// Endorsement returns the earliest statement that counts and vouches for id, or nil.
func (r *Roster) Endorsement(id ID) *Statement { return r.confirmed[id] }
