package trust

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.yaml.in/yaml/v3"

	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/recovery"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// Holdings is who has what in an open network.
type Holdings struct {
	Members map[peer.ID]string // with the name that each holds, if any
	// By network and by domain. A managed network allows neither without a grant.
	Routes, Zones map[string][]peer.ID
	Exits         []peer.ID
	Gateways      []peer.ID // of WireGuard devices
}

// policy grants what members have, and restricts nothing else.
func (h Holdings) policy() (string, error) {
	type grants struct {
		Routes   map[string][]peer.ID `yaml:"routes,omitempty"`
		Zones    map[string][]peer.ID `yaml:"zones,omitempty"`
		Exits    []peer.ID            `yaml:"exits,omitempty"`
		Gateways []peer.ID            `yaml:"gateways,omitempty"`
	}
	if len(h.Routes)+len(h.Zones)+len(h.Exits)+len(h.Gateways) == 0 {
		return "", nil
	}
	text, err := yaml.Marshal(map[string]grants{"grants": {h.Routes, h.Zones, h.Exits, h.Gateways}})
	return string(text), err
}

// Conversion is the founding of a managed network in the place of an open one.
type Conversion struct {
	Root       peer.ID
	Statements []*roster.Statement
	key        crypto.PrivKey
}

// Convert makes a first admin key that secret can recover. It admits the members with all that they hold, and appoints self.
func Convert(network protocol.NetworkID, self peer.ID, h Holdings, secret recovery.Secret) (c Conversion, err error) {
	if c.key, c.Root, err = newKey(); err != nil {
		return c, err
	}
	policy, err := h.policy()
	if err != nil {
		return c, err
	}
	add := func(s *roster.Statement, failure error) {
		if err = errors.Join(err, failure); failure == nil {
			c.Statements = append(c.Statements, s)
		}
	}
	r := roster.New(roster.Network{ID: network, Root: c.Root}, roster.Memory{})
	admin, err := r.Admin(c.key, time.Now())
	if err != nil {
		return c, err
	}
	add(admin.Bind(secret.Key().GetPublic()))
	add(admin.Appoint(self))
	if policy != "" {
		add(admin.Apply(self, policy, nil))
	}
	for _, id := range slices.Sorted(maps.Keys(h.Members)) {
		add(admin.Pin(id, h.Members[id], nil))
	}
	return c, err
}

// SaveKey stores the first admin key for a slot's network, and returns its path.
func (c Conversion) SaveKey(slot state.Slot) (string, error) {
	raw, err := c.key.Raw()
	if err != nil {
		return "", err
	}
	return AdminKeyPath(slot), state.Save(folder(filepath.Dir(slot.Folder)), adminKeyFile, storeVersion, raw)
}

// ConfirmedAdmin returns the first admin key that Confirm has stored for a slot's network, or "".
func ConfirmedAdmin(slot state.Slot) (peer.ID, error) {
	root, _, err := state.Load[peer.ID](folder(filepath.Dir(slot.Folder)), confirmedFile, storeVersion)
	return root, err
}

// Confirm has the nodes of a slot's open network obey root from their next start. Of texts, which anybody
// may have written, it takes the statements that rest on root. It returns the roster that follows from them.
func Confirm(slot state.Slot, network protocol.NetworkID, root peer.ID, texts [][]byte) (*roster.Roster, error) {
	n := roster.Network{ID: network, Root: root}
	var statements []*roster.Statement
	for _, text := range texts {
		if s, err := n.Decode(text); err == nil {
			statements = append(statements, s)
		}
	}
	if statements == nil {
		return nil, fmt.Errorf("this node has heard of no conversion by %s: compare the key with the one that `edgevpn network convert` printed. "+
			"If it is right and the node was away, start the node with the token that `edgevpn network token` prints on a converted member", root)
	}
	shared := folder(filepath.Dir(slot.Folder))
	if err := state.Save(shared, foundingFile, storeVersion, encodeAll(statements, math.MaxInt)); err != nil {
		return nil, err
	}
	return roster.New(n, roster.Memory{}, statements...), state.Save(shared, confirmedFile, storeVersion, root)
}
