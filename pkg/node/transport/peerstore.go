package transport

import (
	"errors"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/p2p/host/peerstore/pstoremem"
	ma "github.com/multiformats/go-multiaddr"
)

const (
	// maxStoredPeers bounds the strangers that are not connected and whose addresses are kept.
	maxStoredPeers = 2048
	sweepEvery     = time.Minute
)

// addressStore is libp2p's peerstore with another bound. The library's own
// refuses whatever comes last, be it a member's address or, at the end of a DHT
// lookup, the nearest server's. This one drops the stranger that was named longest ago.
type addressStore struct {
	peerstore.Peerstore
	member func(peer.ID) bool
	conns  func(peer.ID) []network.Conn

	mu     sync.Mutex
	recent *simplelru.LRU[peer.ID, struct{}]
	swept  time.Time
}

// newAddressStore returns a store that can be used once conns is set.
func newAddressStore(member func(peer.ID) bool) (*addressStore, error) {
	library, err := pstoremem.NewPeerstore(pstoremem.WithMaxAddresses(math.MaxInt))
	if err != nil {
		return nil, err
	}
	s := &addressStore{Peerstore: library, member: member}
	if s.recent, err = simplelru.NewLRU(maxStoredPeers, s.evict); err != nil {
		return nil, errors.Join(err, library.Close())
	}
	return s, nil
}

// evict spares a connected peer, which identify adds again when it disconnects.
func (s *addressStore) evict(p peer.ID, _ struct{}) {
	if !s.member(p) && len(s.conns(p)) == 0 {
		s.ClearAddrs(p)
	}
}

func (s *addressStore) AddAddr(p peer.ID, addr ma.Multiaddr, ttl time.Duration) {
	s.AddAddrs(p, []ma.Multiaddr{addr}, ttl)
}

// AddAddrs takes of a connected stranger only what fits the scope of its own address.
func (s *addressStore) AddAddrs(p peer.ID, addrs []ma.Multiaddr, ttl time.Duration) {
	if conns := s.conns(p); len(conns) > 0 && !s.member(p) {
		scope := Public
		for _, c := range conns {
			scope = min(scope, ScopeOf(c.RemoteMultiaddr()))
		}
		addrs = scope.Filter(addrs)
	}
	if len(addrs) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sweepLocked()
	s.Peerstore.AddAddrs(p, addrs, ttl)
	s.recent.Add(p, struct{}{})
}

// sweepLocked frees expired addresses. The library never frees those that it was given while their peer was connected.
func (s *addressStore) sweepLocked() {
	if time.Since(s.swept) < sweepEvery {
		return
	}
	s.swept = time.Now()
	for _, p := range s.PeersWithAddrs() {
		if len(s.Addrs(p)) == 0 {
			s.ClearAddrs(p)
		}
	}
}
