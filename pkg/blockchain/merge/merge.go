// Package merge decides what becomes of one incoming entry. Every entry passes
// through Judge.Merge, whether it was written here, pushed, repaired or heard
// from a 0.35 peer. The decision is a pure function of its arguments.
package merge

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// Life is what a node believes about an owner.
type Life uint8

// An owner that is in doubt is neither used nor replaced.
const (
	Doubted Life = iota // no evidence within its lease, and no failed dial yet
	Live
	Dead
)

// String returns the word that users see.
func (l Life) String() string { return [...]string{"doubted", "live", "dead"}[l] }

// Judge is the setting in which a merge is decided.
type Judge struct {
	Mode   Mode
	Policy policy.Bucket
	Verify entry.Verifier
	Life   func(owner peer.ID) Life
	// Presumed, if set, says of a dead owner that it may have been this node that was cut off.
	Presumed func(owner peer.ID) bool
	// Permit, if set, can forbid an entry in any mode. It is asked after the signature is checked.
	Permit func(entry.Entry) error

	Now     time.Duration // on the ledger's own clock
	Wall    time.Time     // the network's time
	Ceiling uint64        // versions above it lie in the future
	// Condemned is the ceiling by the latest clock in sight. It takes fewer clocks
	// to keep an entry out than to give up one that is held. Zero condemns nothing.
	Condemned uint64
	Floor     uint64 // open tombstones up to it have been collected
}

// Offer is an entry, and where it comes from.
type Offer struct {
	entry.Event
	Hint    protocol.Hint
	Trusted bool // the sender is a configured or remembered peer
	Local   bool // this node has just made it, so its signature needs no check
}

// Verdict is the outcome of a merge. The zero Verdict keeps what is held.
type Verdict struct {
	KeyState KeyState // if not nil, replaces what is held
	Refused  Reason   // why the offer was not taken
	Observed Reason   // why Enforce would not have taken it
	Detail   error    // more on either, or nil
}

// Merge judges an offer against what is held for its key.
func (j Judge) Merge(held KeyState, in Offer) Verdict {
	if prior := j.prior(held, in); prior != nil && !j.supersedes(in.Entry, prior.Entry) {
		return j.repeat(held, *prior, in)
	}
	flaw := j.Inspect(in.Entry, in.Local)
	if flaw.Refused != "" {
		return flaw
	}
	record := Record{Event: in.Event, Since: j.Now, Unproven: j.unproven(in.Entry, flaw)}
	var v Verdict
	switch {
	case j.expiredOnArrival(held, in.Entry):
		v = Verdict{Refused: Expired}
	case !j.Policy.Owned:
		v = j.overwrite(held, record)
	case in.Deleted:
		v = j.delete(held, record, in)
	default:
		v = j.claim(held, record, in)
	}
	if v.KeyState != nil && flaw.Observed != "" {
		v.Observed, v.Detail = flaw.Observed, flaw.Detail
	}
	return v
}

// prior returns the record that an offer must be later than.
func (j Judge) prior(held KeyState, in Offer) *Record {
	if j.Policy.Owned {
		return held.Of(in.Owner)
	}
	return held.Newest()
}

// supersedes reports whether in replaces prior. An entry from the future, taken
// while a clock was wrong, gives way to any other, so it cannot pin its key.
func (j Judge) supersedes(in, prior entry.Entry) bool {
	order := entry.Compare(in, prior)
	return order > 0 || order < 0 && j.Condemned != 0 && prior.Version > j.Condemned && in.Version <= j.Ceiling
}

// repeat judges an offer that brings no new entry. It may still be news that
// the owner's claim stands elsewhere.
func (j Judge) repeat(held KeyState, prior Record, in Offer) Verdict {
	same := entry.Compare(in.Entry, prior.Entry) == 0
	if j.Policy.Owned && !prior.Deleted && !in.Deleted && (same || vouched(in)) {
		if !prior.Visible() && j.Vacant(prior.Entry) {
			return Verdict{Refused: Expired}
		}
		prior.Since = j.Now
		v := j.claim(held, prior, in)
		if v.KeyState == nil || v.KeyState.Of(in.Owner).Standing != prior.Standing {
			return v
		}
	}
	if same {
		return Verdict{}
	}
	return Verdict{Refused: Stale}
}

// Inspect applies the rules that do not depend on what the key holds.
func (j Judge) Inspect(e entry.Entry, signatureKnown bool) Verdict {
	if err := e.Check(j.Policy.MaxValue); err != nil {
		return Verdict{Refused: Malformed, Detail: err}
	}
	if e.Version > j.Ceiling || e.UpdatedAt > int64(j.Ceiling/uint64(time.Second)) {
		return Verdict{Refused: Future}
	}
	var v Verdict
	if j.Checks() {
		v.Observed, v.Detail = j.flaw(e, signatureKnown)
	}
	if v.Observed != "" && j.Enforces() {
		return Verdict{Refused: v.Observed, Detail: v.Detail}
	}
	if j.Permit != nil {
		if err := j.Permit(e); err != nil {
			return Verdict{Refused: Forbidden, Detail: err}
		}
	}
	return v
}

// Checks reports whether entries are signed, and their signatures checked.
func (j Judge) Checks() bool { return j.Mode != Off || j.Policy.Strict }

// Enforces reports whether a breach of ownership is refused.
func (j Judge) Enforces() bool { return j.Mode == Enforce || j.Policy.Strict }

// flaw checks an entry's author and shape.
func (j Judge) flaw(e entry.Entry, signatureKnown bool) (Reason, error) {
	switch {
	case len(e.Sig) == 0:
		return Unsigned, nil
	case !signatureKnown && !e.Verifies(j.Verify):
		return BadSignature, nil
	}
	return j.Misfit(e)
}

// Misfit checks an entry against its bucket's row.
func (j Judge) Misfit(e entry.Entry) (Reason, error) {
	if e.Deleted {
		return "", nil
	}
	if j.Policy.Validate != nil {
		if err := j.Policy.Validate(e.Key, e.Value); err != nil {
			return Invalid, err
		}
	}
	if j.Policy.OwnerOf != nil && j.Policy.OwnerOf(e.Key, e.Value) != entry.IDText(e.Owner) {
		return WrongOwner, nil
	}
	return "", nil
}

func (j Judge) unproven(e entry.Entry, flaw Verdict) bool {
	return len(e.Sig) == 0 || flaw.Observed == BadSignature || !j.Checks()
}

// expiredOnArrival makes the replay of what has been reaped or collected inert.
func (j Judge) expiredOnArrival(held KeyState, e entry.Entry) bool {
	if j.Policy.Reaped() && e.Deleted && held.Of(e.Owner) != nil {
		return false // an owner's last word may arrive after its death
	}
	return j.Vacant(e)
}

// Vacant reports whether an entry has expired, and has thereby freed its key.
func (j Judge) Vacant(e entry.Entry) bool {
	return j.Life(e.Owner) == Dead && j.Policy.Reaps(e) ||
		j.Policy.Ephemeral() && j.Policy.ExpiresAt(e) <= j.Wall.Unix()
}

// Vacate returns a key state with the vacant records that match lapsed, and whether there were any.
func (j Judge) Vacate(held KeyState, match func(*Record) bool) (KeyState, bool) {
	vacant := func(r *Record) bool { return match(r) && j.Vacant(r.Entry) }
	if holder := held.Holder(); holder != nil && vacant(holder) {
		lapsing := *holder
		if lapsing.Owed = 0; j.Policy.Reaped() && j.Presumed != nil && j.Presumed(holder.Owner) {
			last := slices.MaxFunc(held, func(a, b Record) int { return cmp.Compare(a.Owed, b.Owed) })
			lapsing.Owed = cmp.Or(holder.Owed, max(j.Now, last.Owed+1)) // a successor may lapse in the same instant
		}
		held = held.With(lapsing)
	}
	return held.Lapse(vacant)
}

// overwrite takes a later write to an open key.
func (j Judge) overwrite(held KeyState, record Record) Verdict {
	if len(held) == 0 && j.Policy.Forgetful() && record.Version <= j.Floor {
		return Verdict{Refused: Collected}
	}
	if !record.Deleted {
		record.Standing = Established
	}
	return Verdict{KeyState: KeyState{record}}
}
