package trust

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/trust/recovery"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// AdminKeyPath returns where the first admin key of a slot's network is kept, unless it was moved away.
func AdminKeyPath(slot state.Slot) string {
	return filepath.Join(filepath.Dir(slot.Folder), adminKeyFile)
}

// replacedKey is the file of a first admin key that the recovery secret has put
// in place. The original's holds the key alone.
type replacedKey struct {
	Key         []byte          `json:"key"`
	Replacement json.RawMessage `json:"replacement"` // so that the key alone can still start the network afresh
}

// SaveAdminKey stores a first admin key that replaces another.
func SaveAdminKey(path string, key crypto.PrivKey, replacement *roster.Statement) error {
	raw, err := key.Raw()
	if err != nil {
		return err
	}
	return state.Save(folder(filepath.Dir(path)), filepath.Base(path), replacedKeyVersion, replacedKey{raw, replacement.Text()})
}

// errOtherKey is the answer to a key file that is sound, but rules nothing here.
var errOtherKey = errors.New("is not this network's first admin key")

// ReadAdminKey reads the first admin key, and returns r with whatever the file
// says of how the key came to be that. The key is nil if there is no such file.
func ReadAdminKey(path string, r *roster.Roster) (crypto.PrivKey, *roster.Roster, error) {
	var file replacedKey
	dir, name := folder(filepath.Dir(path)), filepath.Base(path)
	raw, found, err := state.Load[[]byte](dir, name, storeVersion)
	if file.Key = raw; errors.Is(err, state.ErrVersion) {
		file, found, err = state.Load[replacedKey](dir, name, replacedKeyVersion)
	}
	if errors.Is(err, state.ErrDamaged) {
		return nil, r, fmt.Errorf("%w: restore it from a backup, or move it away and replace the key with `edgevpn admin recover`", err)
	} else if err != nil || !found {
		return nil, r, err
	}
	if replacement, err := r.Network().Decode(file.Replacement); err == nil {
		r = r.With(replacement)
	}
	key, err := crypto.UnmarshalEd25519PrivateKey(file.Key)
	if err == nil && r.Root().MatchesPrivateKey(key) {
		return key, r, nil
	} else if r.Replacement() != nil {
		return nil, r, fmt.Errorf("%s %w, which has been replaced: give the file that the latest `edgevpn admin recover` made", path, errOtherKey)
	}
	return nil, r, fmt.Errorf("%s %w: give the file that `edgevpn network create` made", path, errOtherKey)
}

// Create makes a managed network that secret can recover, and returns its token and the
// path of its first admin key. The VPN that stateDir will hold is its first member, and an admin.
func Create(stateDir string, secret recovery.Secret) (network token.Network, keyPath string, err error) {
	key, root, err := newKey()
	if err != nil {
		return network, "", err
	}
	network = token.Generate(token.DefaultInterval).WithRecovery(secret.ID())
	network.Admin = root.String()
	dir, err := state.Open(stateDir, network.ID(), state.RoleVPN)
	if err != nil {
		return network, "", err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	first, err := peer.IDFromPrivateKey(dir.Identity())
	if err != nil {
		return network, "", err
	}
	statements, err := enrol(roster.New(rosterNetwork(network), roster.Memory{}), key, first, true)
	if err != nil {
		return network, "", err
	}
	raw, err := key.Raw()
	keyPath = AdminKeyPath(dir.Slot)
	shared := folder(filepath.Dir(keyPath))
	return network, keyPath, errors.Join(err,
		state.Save(shared, adminKeyFile, storeVersion, raw),
		state.Save(shared, foundingFile, storeVersion, encodeAll(statements, math.MaxInt)))
}

func newKey() (crypto.PrivKey, peer.ID, error) {
	key, _, err := crypto.GenerateEd25519Key(nil)
	if err != nil {
		return nil, "", err
	}
	id, err := peer.IDFromPrivateKey(key)
	return key, id, err
}

// enrol admits a node that has the first admin key at hand.
func enrol(r *roster.Roster, root crypto.PrivKey, id peer.ID, appoint bool) ([]*roster.Statement, error) {
	admin, err := r.Admin(root, time.Now())
	if err != nil {
		return nil, err
	}
	pin, err := admin.Pin(id, "", nil)
	if err != nil || !appoint {
		return []*roster.Statement{pin}, err
	}
	appointment, err := admin.Appoint(id)
	return []*roster.Statement{pin, appointment}, err
}

// found takes up what `network create` left in the state directory. A node
// that finds the first admin key there is a member, and an admin unless it is a
// command's own, which is also how a network is recovered from that key.
func (m *managed) found(dir *state.Dir) error {
	keyPath := AdminKeyPath(dir.Slot)
	texts, _, err := state.Load[[]json.RawMessage](folder(filepath.Dir(keyPath)), foundingFile, storeVersion)
	if errors.Is(err, state.ErrDamaged) {
		m.config.Logger.Warn("the network's first statements are unreadable; the roster or the first admin key stands in for them", zap.Error(err))
	} else if err != nil {
		return err
	}
	if m.outbox, err = decodeAll(m.network, texts); err != nil {
		return err
	}
	v := m.learn(m.outbox...)
	root, r, err := ReadAdminKey(keyPath, v.roster)
	if !errors.Is(v.admit(m.self), errStranger) {
		if errors.Is(err, state.ErrDamaged) { // while a backup may still have it
			m.config.Logger.Warn("the first admin key is unreadable", zap.Error(err))
		}
		return nil
	}
	if errors.Is(err, errOtherKey) && r.Replacement() != nil {
		return nil // the node needs an invite, like any other
	} else if root == nil {
		return err
	}
	statements, err := enrol(r, root, m.self, dir.Role != state.RoleClient)
	if err == nil {
		if r.Replacement() != nil {
			statements = append(statements, r.Replacement())
		}
		m.outbox = append(m.outbox, statements...)
		m.learn(statements...)
	}
	return err
}
