package trust

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

const (
	// In a network's folder, on the machine that created it:
	adminKeyFile = "admin.key"
	foundingFile = "founding.json" // the statements that admit its first member
	// In a network's folder, if it was open at first:
	confirmedFile = "confirmed.json" // the first admin key, as the operator gave it
	// In each slot:
	rosterFile = "roster.json"
	tokenFile  = "token.json" // the latest, from which the invite command makes invites

	storeVersion       = 1
	replacedKeyVersion = 2
)

// Snapshot is all that a node knows about a managed network. It holds no secret.
type Snapshot struct {
	Network    protocol.NetworkID `json:"network"`
	Root       peer.ID            `json:"root"`
	Recovery   peer.ID            `json:"recovery,omitempty"`
	Self       peer.ID            `json:"self"`
	Statements []json.RawMessage  `json:"statements"`
	Memory     roster.Memory      `json:"memory"`
	Names      map[string]string  `json:"names,omitempty"` // by peer ID
	Journal    roster.Journal     `json:"journal"`
	Former     []json.RawMessage  `json:"former,omitempty"` // the journal's statements
	// Outdated lists the keys whose release, when last heard of, knew no recovery keys.
	Outdated []peer.ID `json:"outdated,omitempty"`
	// Formats has each member's protocol.Format when last heard of, by peer ID.
	Formats map[string]int `json:"formats,omitempty"`
	// Passed is the latest expiry that the node has seen come, in Unix milliseconds.
	Passed int64 `json:"passed,omitempty"`
}

// folder lets the state package keep files in a folder that is not locked.
func folder(path string) *state.Dir { return &state.Dir{Slot: state.Slot{Folder: path}} }

// ReadToken returns the token, without any invite, of the managed network that a slot's daemon is in.
func ReadToken(slot state.Slot) (token.Network, error) {
	text, found, err := state.Load[string](&state.Dir{Slot: slot}, tokenFile, storeVersion)
	switch {
	case errors.Is(err, state.ErrDamaged):
		return token.Network{}, fmt.Errorf("%w: restart the daemon, which writes it anew", err)
	case err != nil:
		return token.Network{}, err
	case !found:
		return token.Network{}, ErrOpenNetwork
	}
	return token.Parse([]byte(text))
}

func rosterNetwork(n token.Network) roster.Network {
	return roster.Network{ID: n.ID(), Root: n.Root(), Recovery: n.Recovery()}
}

func openManaged(g *Guard) (m *managed, err error) {
	c := g.config
	m = &managed{
		Guard: g, network: rosterNetwork(c.Network), clock: time.Now, wake: make(chan struct{}, 1), rejected: make(chan error, 1),
		names: map[peer.ID]string{}, refusals: map[peer.ID]refusal{}, logins: newLogins(),
	}
	if c.Network.Invite != nil {
		if err := m.readInvite(*c.Network.Invite); err != nil {
			return nil, fmt.Errorf("the invite is cut off or garbled (%w): copy all of it again", err)
		}
	}
	stored, _, err := state.Load[Snapshot](c.State, rosterFile, storeVersion)
	if err != nil {
		// Going on without it would forget revocations.
		return nil, fmt.Errorf("%w: restore it, or delete it to learn the members anew from the first that answers", err)
	}
	stored.Network, stored.Root, stored.Recovery, stored.Self = m.network.ID, m.network.Root, m.network.Recovery, m.self
	stored.Memory.Invite = m.join
	if gained, err := peer.Decode(c.Network.GainedRecovery); err == nil {
		stored.Memory.Recovery = gained
	}
	stored.Memory.Horizon = min(stored.Memory.Horizon, time.Now().UnixMilli())
	m.expiry.passed = stored.Passed
	stored.Memory.Awake = m.expiry.now(time.Now())
	directory, err := stored.Open()
	if err == nil {
		m.journal, err = stored.OpenJournal(directory.roster)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is %w: %w", c.State.Path(rosterFile), state.ErrDamaged, err)
	}
	maps.Copy(m.names, directory.names)
	m.names[m.self] = c.Name
	m.formats = newFormats(stored.Formats)
	m.view.Store(newView(directory.roster, m.self, c.Inbound, directory.view))
	m.learn() // what has expired meanwhile
	if c.State == nil {
		return m, nil
	}
	c.Network.Invite = nil
	return m, errors.Join(m.found(c.State), state.Save(c.State, tokenFile, storeVersion, c.Network.Base64()))
}

// Snapshot returns what the node knows of its managed network.
func (g *Guard) Snapshot() (Snapshot, error) {
	m := g.managed
	if m == nil {
		return Snapshot{}, ErrOpenNetwork
	} else if g.guest != nil {
		return Snapshot{}, ErrGuest
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.view.Load().roster
	s := Snapshot{
		Network: m.network.ID, Root: m.network.Root, Recovery: m.network.Recovery, Self: g.self,
		Statements: encodeAll(r.Statements(), math.MaxInt), Memory: r.Memory(), Names: map[string]string{},
		Journal: *m.journal.Clone(), Former: encodeAll(m.journal.Former(), math.MaxInt),
		Outdated: m.formats.below(r, m.self, protocol.FormatRecovery, false), Formats: m.formats.ofMembers(r),
		Passed: m.expiry.passed,
	}
	for id, name := range m.names {
		s.Names[id.String()] = name
	}
	return s, nil
}

// OpenJournal returns the node's journal, given the roster that Open has returned.
func (s Snapshot) OpenJournal(r *roster.Roster) (*roster.Journal, error) {
	former, err := decodeAll(r.Network(), s.Former)
	if err != nil {
		return nil, err
	}
	return roster.ResumeJournal(s.Journal, former, r, s.Self, time.Now().UnixMilli()), nil
}

// Open checks and evaluates the snapshot.
func (s Snapshot) Open() (*Directory, error) {
	network := roster.Network{ID: s.Network, Root: s.Root, Recovery: s.Recovery}
	statements, err := decodeAll(network, s.Statements)
	if err != nil {
		return nil, err
	}
	d := &Directory{view: newView(roster.New(network, s.Memory, statements...), s.Self, nil, nil), names: map[peer.ID]string{}}
	for text, name := range s.Names {
		if id, err := peer.Decode(text); err == nil {
			d.names[id] = name
		}
	}
	return d, nil
}

func (m *managed) save() error {
	m.saving.Lock()
	defer m.saving.Unlock()
	snapshot, err := m.Snapshot()
	if err == nil {
		err = state.Save(m.config.State, rosterFile, storeVersion, snapshot)
	}
	if err != nil {
		err = fmt.Errorf("the network's members cannot be stored: %w", err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unsaved = err
	return err
}

// saveAgain makes up for a save that has failed. A failure shows in the warnings.
func (m *managed) saveAgain() {
	m.mu.Lock()
	failed := m.unsaved != nil
	m.mu.Unlock()
	if failed {
		_ = m.save()
	}
}
