package roster

import (
	"cmp"
	"crypto/sha256"
	"errors"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// bindingMark begins the Confirm with which the first admin key gives a recovery
// key to a network that was made without one; the key follows. Releases that
// know no recovery keys see two seats that nobody has, and pass the statement on.
var bindingMark = ID(sha256.Sum256([]byte("edgevpn recovery key v1")))

// ErrHasRecovery is the answer to a second recovery key.
var ErrHasRecovery = errors.New("this network has its recovery secret already, and that is handed out only once")

// Bind gives the network a recovery key, if it has none.
func (a Admin) Bind(key crypto.PubKey) (*Statement, error) {
	if a.roster.Recovery() != "" || a.roster.RecoveryContested() {
		return nil, ErrHasRecovery
	} else if !a.isRoot() {
		return nil, ErrNotRoot
	}
	raw, err := key.Raw()
	if err != nil || len(raw) != len(ID{}) {
		return nil, errors.New("a recovery key is an Ed25519 key")
	}
	return a.sign(Body{Confirm: []ID{bindingMark, ID(raw)}})
}

// binds returns the recovery key that s gives the network, or "".
func (s *Statement) binds() peer.ID {
	if s == nil || s.Under != nil || len(s.Confirm) != 2 || s.Confirm[0] != bindingMark {
		return ""
	}
	return protocol.PeerID(s.Confirm[1][:])
}

func (n Network) mayReplace(s *Statement) bool {
	if n.Recovery != "" {
		return s.Under == nil && s.Signer == n.Recovery
	}
	return s.Under.binds() != "" && s.Signer == s.Under.binds()
}

// replacesRoot reports whether s is the recovery key's decision that puts a Replace into effect.
func (s *Statement) replacesRoot() bool {
	return s.Revoke != nil && s.Under != nil && s.Under.Replace != nil && s.Signer == s.Under.Signer
}

// rootUnder returns the first admin key that signs under right, which is a Replace or nil.
func (n Network) rootUnder(right *Statement) peer.ID {
	if right == nil {
		return n.Root
	}
	return right.Replace.Key
}

// rootRight returns the Replace that s rests on, or nil if it rests on the original first admin key.
func (s *Statement) rootRight() *Statement {
	for s != nil && s.Replace == nil {
		s = s.Under
	}
	return s
}

func (r *Roster) rootRight() *Statement { return r.replacement.rootRight() }

// current reports whether s rests on today's first admin key.
func (r *Roster) current(s *Statement) bool {
	theirs, ours := s.rootRight(), r.rootRight()
	return theirs == ours || theirs != nil && ours != nil && theirs.id == ours.id
}

// chooseRoot finds the recovery key and its latest decision among statements,
// which are in order of time. That key is on no node, so its dates are believed.
func (r *Roster) chooseRoot(statements []*Statement) {
	if r.Recovery() == "" {
		r.memory.Recovery = soleBinding(statements)
	}
	for _, s := range statements {
		if s.replacesRoot() && s.Signer == r.Recovery() {
			r.replacement = s
		}
	}
	if r.replacement != nil {
		r.carried = setOf(r.replacement.Revoke.Keep)
	}
}

// soleBinding returns the recovery key that statements give, unless they give several.
func soleBinding(statements []*Statement) (sole peer.ID) {
	for _, s := range statements {
		if s.replacesRoot() {
			s = s.Under.Under
		}
		key := s.binds()
		if key != "" && sole != "" && key != sole {
			return ""
		}
		sole = cmp.Or(sole, key)
	}
	return sole
}

// missesReplacement reports whether the node's invite rests on a later first admin key than any that it knows.
func (r *Roster) missesReplacement() bool {
	invited, known := r.memory.Invite.rootRight(), r.rootRight()
	return invited != nil && invited.Signer == cmp.Or(r.Recovery(), invited.Signer) && (known == nil || known.Time < invited.Time)
}

// Root returns today's first admin key.
func (r *Roster) Root() peer.ID { return r.network.rootUnder(r.rootRight()) }

// Replacement returns the decision that named today's first admin key, or nil if that is the original.
func (r *Roster) Replacement() *Statement { return r.replacement }

// Recovery returns the recovery key, or "" if this node knows of none.
func (r *Roster) Recovery() peer.ID { return cmp.Or(r.network.Recovery, r.memory.Recovery) }

// RecoveryContested reports whether the node heard of several recovery keys at
// once. One of them is a thief's, so it obeys none.
func (r *Roster) RecoveryContested() bool { return r.Recovery() == "" && r.binding("") != nil }

// binding returns a statement that gives the network that recovery key, or any if key is "".
func (r *Roster) binding(key peer.ID) *Statement {
	for _, s := range r.kept {
		if s == r.replacement {
			s = s.Under.Under
		}
		if bound := s.binds(); bound != "" && bound == cmp.Or(key, bound) {
			return s
		}
	}
	return nil
}
