package trust

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
)

var errOutdated = errors.New("its release still obeys the first admin key that has been replaced")

// formats holds each member's protocol.AdmissionMessage.Format, by peer ID.
type formats struct {
	told      sync.Map // to this node, since it started
	published sync.Map // in the ledger, where it may be from before an upgrade
}

// noteFormat remembers what a peer has told us, and returns what checkFormat does.
func (m *managed) noteFormat(id peer.ID, format int) error {
	m.formats.told.Delete(id)
	if m.view.Load().admit(id) == nil {
		m.formats.told.Store(id, format)
	}
	return m.checkFormat(id)
}

// checkFormat keeps out a member through which the thief of a replaced key could still come in.
func (m *managed) checkFormat(id peer.ID) error {
	if m.view.Load().roster.Replacement() == nil {
		return nil
	} else if format, told := m.formats.told.Load(id); told && format == 0 {
		return errOutdated
	}
	return nil
}

// outdatedMembers lists the keys that cannot follow a replacement of the first admin key.
func (m *managed) outdatedMembers() (ids []peer.ID) {
	outdated := map[peer.ID]bool{}
	for _, source := range []*sync.Map{&m.formats.published, &m.formats.told} {
		for key, format := range source.Range {
			id, _ := key.(peer.ID)
			outdated[id] = format == 0
		}
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(outdated)), func(id peer.ID) bool { return !outdated[id] || id == m.self })
}
