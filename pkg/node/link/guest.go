package link

import (
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
)

// maxGuestStreams takes the place of maxStrangerStreams for a guest.
const maxGuestStreams = 256

// Guest lets a peer that makes no hello, but has shown the token some other
// way, keep its connections and use our relay until release is called. It gets
// none of the protocols that Handle serves.
func (m *Mesh) Guest(p peer.ID) (release func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.guests[p]++
	m.changedLocked()
	return sync.OnceFunc(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.guests[p]--; m.guests[p] == 0 {
			delete(m.guests, p)
		}
		m.changedLocked()
	})
}

// HasGuests reports whether any peer is a guest.
func (m *Mesh) HasGuests() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.guests) > 0
}

func (m *Mesh) isGuest(p peer.ID) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.guests[p] > 0
}
