package roster

import (
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// Remove takes an entry out of the ledger, which only its owner could otherwise
// do. Of those for one owner and key, the latest says whether it is Barred.
type Remove struct {
	Bucket, Key string
	Owner       peer.ID
	Version     uint64 // this and all earlier ones are void
	// Barred keeps the owner from the key. It would otherwise announce an owned one again at once.
	Barred bool `json:",omitempty"`
}

// Remove signs a removal.
func (a Admin) Remove(v Remove) (*Statement, error) {
	switch v.Bucket {
	case protocol.RosterBucket:
		return nil, errors.New("the admins' decisions are never removed: use `edgevpn revoke`, `invite withdraw` or `policy apply`")
	case protocol.HealthcheckBucket:
		return nil, errors.New("that is a member's sign of life, and no entry: use `edgevpn revoke`")
	}
	for _, s := range a.roster.kept {
		if s.Remove != nil && s.Remove.Bucket == v.Bucket && s.Remove.Key == v.Key {
			a = a.after(s.Time)
		}
	}
	return a.Needing(protocol.FormatTeams).sign(Body{Remove: &v})
}

// Needing returns an admin whose statements only releases of that protocol.Format can read.
func (a Admin) Needing(format int) Admin {
	a.needs = max(a.needs, format)
	return a
}
