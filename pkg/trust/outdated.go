package trust

import (
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

var errOutdated = errors.New("its release still obeys the first admin key that has been replaced")

// noteFormat remembers whether a member can follow a replacement of the first
// admin key, and returns what checkFormat does.
func (m *managed) noteFormat(id peer.ID, format int) error {
	if format >= protocol.FormatRecovery {
		m.outdated.Delete(id)
	} else if m.view.Load().admit(id) == nil {
		m.outdated.Store(id, nil)
	}
	return m.checkFormat(id)
}

// checkFormat keeps out a member through which the thief of a replaced key could still come in.
func (m *managed) checkFormat(id peer.ID) error {
	if m.view.Load().roster.Replacement() == nil {
		return nil
	} else if _, outdated := m.outdated.Load(id); outdated {
		return errOutdated
	}
	return nil
}

func (m *managed) outdatedMembers() (ids []peer.ID) {
	for key := range m.outdated.Range {
		if id, _ := key.(peer.ID); !errors.Is(m.view.Load().admit(id), errStranger) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}
