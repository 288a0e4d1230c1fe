package trust

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

var errOutdated = errors.New("its release cannot enforce what the network's admins have decided")

// formats holds each member's protocol.Format.
type formats struct {
	mu        sync.Mutex
	told      map[peer.ID]int // to this node, since it started
	published map[peer.ID]int // in the ledger, where it may be from before an upgrade
	latest    map[peer.ID]int // whichever of the two changed last
}

func newFormats(stored map[string]int) *formats {
	f := &formats{told: map[peer.ID]int{}, published: map[peer.ID]int{}, latest: map[peer.ID]int{}}
	for text, format := range stored {
		if id, err := peer.Decode(text); err == nil {
			f.latest[id] = format
		}
	}
	return f
}

func (f *formats) notePublished(id peer.ID, format int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	before, seen := f.published[id]
	if _, told := f.told[id]; seen && before != format || !seen && !told {
		f.latest[id] = format
	}
	f.published[id] = format
}

// ofMembers returns the formats to store, and forgets those of keys that are no members.
func (f *formats) ofMembers(r *roster.Roster) map[string]int {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, formats := range []map[peer.ID]int{f.told, f.published, f.latest} {
		maps.DeleteFunc(formats, func(id peer.ID, _ int) bool { _, isMember := r.Member(id); return !isMember })
	}
	stored := map[string]int{}
	for id, format := range f.latest {
		stored[id.String()] = format
	}
	return stored
}

// below lists the members whose release, when last heard of, lacked a format.
// With unheard, it adds those that have joined and of which nothing is known.
func (f *formats) below(r *roster.Roster, self peer.ID, needed int, unheard bool) (ids []peer.ID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range r.Members() {
		if format, known := f.latest[m.ID]; m.ID != self && !m.IsGuest() && format < needed && (known || unheard && m.Invite != roster.ID{}) {
			ids = append(ids, m.ID)
		}
	}
	slices.Sort(ids)
	return ids
}

// noteFormat remembers what a peer has told us, and returns what checkFormat does.
func (m *managed) noteFormat(id peer.ID, format int) error {
	m.formats.mu.Lock()
	delete(m.formats.told, id)
	if m.view.Load().admit(id) == nil {
		m.formats.told[id], m.formats.latest[id] = format, format
	}
	m.formats.mu.Unlock()
	return m.checkFormat(id)
}

// requiredFormat is what this node asks of its peers. It never asks for more
// than it has itself, so the decision that undoes a later release's statement still spreads.
func requiredFormat(r *roster.Roster) int {
	if r.Replacement() != nil {
		return max(protocol.FormatRecovery, min(r.Needs(), protocol.Format))
	}
	return min(r.Needs(), protocol.Format)
}

// checkFormat keeps out a member that would let in what the admins have shut out.
func (m *managed) checkFormat(id peer.ID) error {
	m.formats.mu.Lock()
	defer m.formats.mu.Unlock()
	if format, told := m.formats.told[id]; told && format < requiredFormat(m.view.Load().roster) {
		return errOutdated
	}
	return nil
}

// checkUpgraded refuses the first statement of a format that some members would ignore. It needs m.mu.
func (m *managed) checkUpgraded(r *roster.Roster, s *roster.Statement) error {
	if s.Opaque() {
		return errors.New("the daemon is an earlier release than this command: restart it")
	} else if s.Needs <= r.Needs() {
		return nil
	}
	if outdated := m.formats.below(r, m.self, s.Needs, true); outdated != nil {
		return fmt.Errorf("these members' releases could not enforce that, so nothing was changed: %s. Upgrade and start them, or revoke them, and try again",
			m.describeLocked(outdated))
	}
	return nil
}

func (m *managed) describeLocked(ids []peer.ID) string {
	var words []string
	for _, id := range ids {
		words = append(words, fmt.Sprintf("%.40q (%s)", m.names[id], id))
	}
	return strings.Join(words, ", ")
}
