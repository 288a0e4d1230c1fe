package merge

import (
	"errors"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// MaxRivals bounds the sides of one conflict, besides the holder.
	MaxRivals = 8
	// crowd is how many records a key has when it takes no further owner's, but
	// for one that gains the key or reaps its holder.
	crowd = 64
)

var errCrowd = errors.New("the key has the records of too many owners")

// claim judges an undeleted entry in an owned bucket.
func (j Judge) claim(held KeyState, record Record, in Offer) Verdict {
	record.Standing = j.arrival(in)
	held, _ = j.Vacate(held, func(r *Record) bool { return r.Owner != in.Owner })
	holder, prior := held.Holder(), held.Of(in.Owner)
	if prior != nil {
		record.Owed = prior.Owed
	}
	switch {
	case j.Enforces() && vouched(in) && owed(&record, holder):
		return Verdict{KeyState: returned(held, record)}
	case holder == nil:
		return Verdict{KeyState: held.With(record)}
	case holder.Owner == in.Owner:
		return Verdict{KeyState: held.With(renewed(holder, record, in))}
	}
	if j.Enforces() {
		return j.contest(held, holder, record, in)
	}
	if entry.Compare(record.Entry, holder.Entry) < 0 {
		return Verdict{Refused: Outrun}
	}
	v := Verdict{KeyState: held.Ranked(holder, Lapsed).With(record)}
	if j.Mode == Observe && holder.Standing >= Hearsay {
		v.Observed = Taken
	}
	return v
}

// owed reports whether a key is owed to a claim. Of two that we gave up, it is owed to the first.
func owed(claim, holder *Record) bool {
	return claim.Owed != 0 && (holder == nil || holder.Owed == 0 || claim.Owed < holder.Owed || holder.Owner == claim.Owner && holder.Standing < Established)
}

// returned gives a key back to an owner that ran all along while we presumed it dead.
func returned(held KeyState, record Record) KeyState {
	if holder := held.Holder(); holder != nil && holder.Owner != record.Owner {
		standing := Lapsed
		if holder.Standing >= Hearsay {
			standing = Rival
		}
		held = held.Ranked(holder, standing)
	}
	record.Standing = Established
	return held.With(record)
}

// contest decides between two owners that are both alive.
func (j Judge) contest(held KeyState, holder *Record, record Record, in Offer) Verdict {
	displace := func(to Standing) Verdict { return Verdict{KeyState: held.Ranked(holder, to).With(record)} }
	prior := held.Of(in.Owner)
	alreadyRival := prior != nil && prior.Standing == Rival
	if alreadyRival {
		record.Acked = prior.Acked
	}
	switch {
	case holder.Standing <= Provisional:
		if !vouched(in) && entry.Compare(record.Entry, holder.Entry) > 0 {
			return Verdict{Refused: Outrun}
		}
		return displace(Lapsed)
	case holder.Standing == Hearsay && record.Standing == Established:
		return displace(Rival)
	case alreadyRival || vouched(in) && len(held.Rivals()) < MaxRivals && (prior != nil || len(held) < crowd):
		record.Standing = Rival
		return Verdict{KeyState: held.With(record)}
	}
	return Verdict{Refused: Taken}
}

// vouched reports whether the sender says that the claim is established somewhere.
func vouched(in Offer) bool { return in.Hint == protocol.HintSettled || in.Hint == protocol.HintRival }

// arrival returns the standing of a claim that takes a key.
func (j Judge) arrival(in Offer) Standing {
	switch {
	case j.Policy.Uncontested:
		return Established
	case in.Local:
		return Unacknowledged
	case in.Trusted && in.Hint == protocol.HintSettled:
		return Established
	case vouched(in):
		return Hearsay
	}
	return Provisional
}

// renewed carries a holder's standing over to its update. The word of a peer can only raise it.
func renewed(holder *Record, record Record, in Offer) Record {
	if !vouched(in) || record.Standing <= holder.Standing {
		record.Standing, record.Since = holder.Standing, holder.Since
	}
	record.Acked = holder.Acked
	return record
}

// delete judges a tombstone in an owned bucket. It withdraws its signer's own
// claim, and reaps the earlier claims of owners that are dead in our view.
func (j Judge) delete(held KeyState, tombstone Record, in Offer) Verdict {
	earlier := func(r *Record) bool { return entry.Compare(r.Entry, tombstone.Entry) < 0 }
	prior := held.Of(in.Owner)
	// We may also have to sign a withdrawal again, whoever has the key by now.
	withdraws := prior != nil && (!prior.Deleted || in.Local && (j.Enforces() || in.Hint == protocol.HintWithdraws))
	tombstone.Reaps = in.Hint == protocol.HintReaps && (prior == nil || prior.Reaps)
	// Outside Enforce a claim that holds the key may have displaced another, which its tombstone then deletes.
	tombstone.Withdraws = in.Hint == protocol.HintWithdraws || withdraws && (j.Enforces() || !prior.Visible())

	next, reaps := j.Vacate(held.With(tombstone), earlier)
	holder := next.Holder()
	idle := !reaps && (holder == nil || !earlier(holder))
	if idle && prior == nil && len(held) >= crowd {
		return Verdict{Refused: OverLimit, Detail: errCrowd}
	}
	if withdraws || reaps || idle {
		return Verdict{KeyState: next}
	}

	// A claim that lost on its way never came here, but its tombstone may. And
	// an earlier release reaps what this one keeps.
	if in.Hint == protocol.HintWithdraws || tombstone.Reaps && j.Policy.Keeps(holder.Entry) {
		return Verdict{Refused: Moot}
	}

	// It can only be aimed at a holder that is not dead.
	if tombstone.Reaps && j.Policy.Reaped() && j.Life(holder.Owner) == Doubted {
		return Verdict{Refused: Undialled}
	}
	if j.Enforces() {
		return Verdict{Refused: NotOwner}
	}
	v := Verdict{}
	v.KeyState, _ = next.Lapse(earlier)
	if j.Mode == Observe {
		v.Observed = NotOwner
	}
	return v
}
