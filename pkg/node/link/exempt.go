package link

import (
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
)

// maxExemptStreams takes the place of maxStrangerStreams for an exempt peer.
const maxExemptStreams = 256

// Exempt lets a peer that makes no hello, but has shown the token some other
// way, keep its connections and use our relay until release is called. It gets
// none of the protocols that Handle serves.
func (m *Manager) Exempt(p peer.ID) (release func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.exempt[p]++
	m.changedLocked()
	return sync.OnceFunc(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.exempt[p]--; m.exempt[p] == 0 {
			delete(m.exempt, p)
		}
		m.changedLocked()
	})
}

// HasExempt reports whether any peer is exempt from the hello.
func (m *Manager) HasExempt() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.exempt) > 0
}

// IsExempt reports whether p is exempt from the hello.
func (m *Manager) IsExempt(p peer.ID) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.exempt[p] > 0
}
