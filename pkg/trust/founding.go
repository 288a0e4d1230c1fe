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

	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// AdminKeyPath returns where the first admin key of a slot's network is kept, unless it was moved away.
func AdminKeyPath(slot state.Slot) string {
	return filepath.Join(filepath.Dir(slot.Folder), adminKeyFile)
}

// ReadAdminKey reads a first admin key. It returns nil if there is no such file.
func ReadAdminKey(path string, root peer.ID) (crypto.PrivKey, error) {
	raw, found, err := state.Load[[]byte](folder(filepath.Dir(path)), filepath.Base(path), storeVersion)
	if err != nil || !found {
		return nil, err
	}
	key, err := crypto.UnmarshalEd25519PrivateKey(raw)
	if err != nil || !root.MatchesPrivateKey(key) {
		return nil, fmt.Errorf("%s is not this network's first admin key: give the file that `edgevpn network create` made", path)
	}
	return key, nil
}

// Create makes a managed network, and returns its token and the path of its
// first admin key. The VPN that stateDir will hold is its first member, and an admin.
func Create(stateDir string) (network token.Network, keyPath string, err error) {
	key, root, err := newKey()
	if err != nil {
		return network, "", err
	}
	network = token.Generate(token.DefaultInterval)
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
	if err != nil {
		return err
	}
	if m.outbox, err = decodeAll(m.network, texts); err != nil {
		return err
	}
	v := m.learn(m.outbox...)
	if !errors.Is(v.admit(m.self), errStranger) {
		return nil
	}
	root, err := ReadAdminKey(keyPath, m.network.Root)
	if root == nil {
		return err
	}
	statements, err := enrol(v.roster, root, m.self, dir.Role != state.RoleClient)
	if err == nil {
		m.outbox = append(m.outbox, statements...)
		m.learn(statements...)
	}
	return err
}
