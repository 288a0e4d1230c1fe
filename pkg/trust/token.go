package trust

import (
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// misdated is how far ahead a token's date must be for an earlier decision to replace it.
const misdated = 24 * time.Hour

// latestToken returns the token to run with: the given one, unless the state
// directory knows that the network has become managed or has a later token.
// fresh reports that the given one is the later.
func latestToken(dir *state.Dir, given token.Network) (latest token.Network, fresh bool, err error) {
	if dir == nil {
		return given, false, nil
	}
	root, confirmed, err := state.Load[peer.ID](folder(filepath.Dir(dir.Folder)), confirmedFile, storeVersion)
	if err != nil {
		// Going on without it would let anybody with the token in.
		return given, false, fmt.Errorf("%w: restore it, or delete it and start with the token that `edgevpn network token` prints on a member", err)
	} else if confirmed && !given.Managed() {
		given = given.ManagedBy(root)
	}
	stored, err := ReadToken(dir.Slot)
	switch {
	case errors.Is(err, state.ErrVersion):
		return given, false, err
	case err != nil || stored.ID() != given.ID():
		return given, false, nil // it is written anew
	case given.Managed() && given.Admin != stored.Admin:
		return given, false, fmt.Errorf("the token has this network's ID but another first admin key than %s, so it is forged or garbled: "+
			"start with the earlier token, or with the one that `edgevpn network token` prints on a member", stored.Admin)
	case !given.Managed():
		return stored, false, nil
	case stored.Rotated > given.Rotated:
		latest = given.Rotate(stored.Secret(), stored.Rotated)
		latest.Invite = given.Invite
		return latest, false, nil
	}
	return given, given.Rotated > stored.Rotated, nil
}

// RotationSecret returns how a node's host key gives the secret of a new token, so that the
// command and the daemon both know it without telling each other.
func RotationSecret(host crypto.PrivKey) func(nonce roster.ID) string {
	raw, _ := host.Raw() // it is an Ed25519 key
	return func(nonce roster.ID) string {
		secret, _ := hkdf.Key(sha256.New, raw, nonce[:], "edgevpn rotation secret v1", 32) // the length is valid
		return hex.EncodeToString(secret)
	}
}

// Token returns the token that the network has now, as far as this node knows.
func (g *Guard) Token() token.Network { return *g.token.Load() }

// Knows reports whether a key is a member of a managed network. Such a key needs no token for a link.
func (g *Guard) Knows(p peer.ID) bool {
	return g.managed != nil && g.managed.view.Load().admit(p) == nil
}

// LacksToken reports whether the admins have decided on a token that this node has yet to get.
func (g *Guard) LacksToken() bool { return g.managed != nil && g.managed.pendingRotation() != nil }

// pendingRotation never goes back to an earlier token, which may be the one that has leaked.
func (m *managed) pendingRotation() *roster.Statement {
	s, held := m.view.Load().roster.Rotation(), m.Token()
	if s == nil || s.Rotate.Commitment == roster.Commitment(held.Secret()) || s.Time < held.Rotated && held.Rotated < m.clock().Add(misdated).UnixMilli() {
		return nil
	}
	return s
}

// SecretFor returns the secret of today's token, or "" if this node lacks it or a peer may not have it.
func (g *Guard) SecretFor(p peer.ID) string {
	if !g.Knows(p) {
		return ""
	}
	s, secret := g.managed.view.Load().roster.Rotation(), g.Token().Secret()
	if s == nil || s.Rotate.Commitment != roster.Commitment(secret) || slices.Contains(s.Rotate.Revoked, p) {
		return ""
	}
	return secret
}

// OfferSecret moves the node to the token of that secret, if it is the one that the node lacks.
func (g *Guard) OfferSecret(secret string) {
	m := g.managed
	m.saving.Lock()
	defer m.saving.Unlock()
	s := m.pendingRotation()
	if s == nil || s.Rotate.Commitment != roster.Commitment(secret) {
		return
	}
	next := g.Token().Rotate(secret, s.Time)
	g.token.Store(&next)
	g.watchers.Raise()
	g.config.Logger.Info("the network has a new token")
	if err := state.Save(g.config.State, tokenFile, storeVersion, next.Base64()); err != nil {
		g.config.Logger.Warn("cannot store the new token, so after a restart the node must get it from a member again", zap.Error(err))
	}
}

// followOwnRotation takes up a token that was decided on this node.
func (m *managed) followOwnRotation() {
	if s := m.pendingRotation(); s != nil {
		m.OfferSecret(RotationSecret(m.config.Key)(s.Rotate.Nonce))
	}
}
