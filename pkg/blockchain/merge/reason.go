package merge

// Reason names why an entry was not taken. It is an error, for errors.Is.
type Reason string

// Breaches of ownership, which only Enforce refuses.
const (
	Unsigned     Reason = "unsigned"
	BadSignature Reason = "bad_signature"
	WrongOwner   Reason = "wrong_owner"
	Invalid      Reason = "invalid"
	Taken        Reason = "taken"
	NotOwner     Reason = "not_owner"
)

// Refusals in every mode.
const (
	Malformed Reason = "malformed"
	Forbidden Reason = "forbidden"
	Future    Reason = "future"
	OverLimit Reason = "over_limit"
)

// What honest members run into because news takes time to spread.
const (
	Stale     Reason = "stale"
	Outrun    Reason = "outrun"
	Moot      Reason = "moot"
	Expired   Reason = "expired"
	Collected Reason = "collected"
	Undialled Reason = "undialled"
	TooFast   Reason = "too_fast"
)

// Routine reports whether r says nothing against the entry's sender or author.
func (r Reason) Routine() bool {
	switch r {
	case Stale, Outrun, Moot, Expired, Collected, Undialled, TooFast:
		return true
	default:
		return false
	}
}

// Error explains the reason.
func (r Reason) Error() string {
	switch r {
	case Unsigned:
		return "it is not signed"
	case BadSignature:
		return "its owner did not sign it"
	case WrongOwner:
		return "it names another peer as its owner: in this bucket the key or the value must hold the writer's peer ID"
	case Invalid:
		return "it does not fit the bucket"
	case Taken:
		return "another member holds the key"
	case NotOwner:
		return "only its owner can delete the key"
	case Malformed:
		return "it is not a valid entry"
	case Forbidden:
		return "its author may not write it"
	case Future:
		return "it is dated in the future"
	case OverLimit:
		return "it is over a limit"
	case Stale:
		return "a later write has replaced it"
	case Outrun:
		return "another member claimed the key first"
	case Moot:
		return "it withdraws a claim that this node does not have"
	case Expired:
		return "it has expired"
	case Collected:
		return "it is older than deletions that have been forgotten"
	case Undialled:
		return "the key's owner is silent, but not yet known to be dead"
	case TooFast:
		return "its author is writing too fast"
	}
	return string(r)
}
