package roster

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// maxShutOut bounds Rotate.Revoked. Earlier revocations have long since spread.
const maxShutOut = 1024

// ErrNoInvites means that there is no invite to withdraw.
var ErrNoInvites = errors.New("no invite is open")

// Rotate moves the network to a new token. Members hand its secret to each
// other, and check it against Commitment. Of several, the latest counts.
type Rotate struct {
	Commitment ID
	// Nonce and the host key of the node that decided give that node the secret.
	Nonce ID
	// Revoked lists the keys last revoked, for a member that has this statement before those.
	Revoked []peer.ID `json:",omitempty"`
}

// Commitment names a token's secret, and gives nothing of it away.
func Commitment(secret string) ID {
	return sha256.Sum256([]byte("edgevpn rotation commitment v1" + secret))
}

// Rotate decides on the token that secret gives for a new nonce. The decision is later than the time after.
func (a Admin) Rotate(secret func(nonce ID) string, after int64) (*Statement, error) {
	var v Rotate
	rand.Read(v.Nonce[:])
	v.Commitment = Commitment(secret(v.Nonce))
	revocations := a.roster.Revocations()
	for _, s := range revocations[max(len(revocations)-maxShutOut, 0):] {
		v.Revoked = append(v.Revoked, s.Revoke.Peer)
	}
	if before := a.roster.rotation; before != nil {
		a = a.after(before.Time)
	}
	return a.after(after).sign(Body{Needs: protocol.FormatTeams, Rotate: &v})
}

// WithdrawAll closes every invite that could still admit somebody.
func (a Admin) WithdrawAll() (*Statement, error) {
	open := slices.DeleteFunc(slices.Collect(maps.Keys(a.roster.invites)), func(id ID) bool {
		invite := a.roster.invites[id].Invite
		return a.roster.closures[id] != nil || invite.Expires < a.now.UnixMilli() || len(a.roster.uses[id]) >= invite.Uses
	})
	if len(open) == 0 {
		return nil, ErrNoInvites
	}
	return a.revoke(Revoke{Invites: open})
}

// Rotation returns the statement that names today's token, or nil if that is the first.
func (r *Roster) Rotation() *Statement { return r.rotation }
