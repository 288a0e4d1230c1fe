package discovery

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	ma "github.com/multiformats/go-multiaddr"
)

const (
	// refreshServers is how many servers a refresh writes to. Every lookup that
	// finds too few members ends at those nearest to the key, so a few will do.
	refreshServers = 3
	// Slow servers may hold up the search for the nearest, and each write, this long.
	nearestTimeout, storeTimeout = 45 * time.Second, 10 * time.Second
)

var errNoServer = errors.New("no DHT server took the record")

// Announce stores the host's addresses under key. It returns the servers that
// it reached, the nearest to the key first.
func (k *Kademlia) Announce(ctx context.Context, key cid.Cid) ([]peer.AddrInfo, error) {
	lookup, cancel := context.WithTimeout(directly(ctx), nearestTimeout)
	defer cancel()
	nearest, err := k.dht.GetClosestPeers(lookup, string(key.Hash())) // out of time, it gives the nearest so far
	servers := k.store(ctx, key, peerstore.AddrInfos(k.host.Peerstore(), nearest))
	if len(servers) == 0 {
		return nil, cmp.Or(err, errNoServer)
	}
	return servers, nil
}

// Refresh stores the host's addresses again, with no lookup, at the first few of
// the servers that Announce returned. It returns the list without those that
// failed, and reports whether it is still enough, or Announce must find others.
func (k *Kademlia) Refresh(ctx context.Context, key cid.Cid, servers []peer.AddrInfo) (left []peer.AddrInfo, enough bool) {
	want := min(refreshServers, len(servers))
	for len(left) < want && len(servers) > 0 {
		batch := min(want-len(left), len(servers))
		left, servers = append(left, k.store(ctx, key, servers[:batch])...), servers[batch:]
	}
	return append(left, servers...), want > 0 && len(left) == want
}

// store writes to all servers at once, and returns those that it reached, in order.
func (k *Kademlia) store(ctx context.Context, key cid.Cid, servers []peer.AddrInfo) []peer.AddrInfo {
	ctx, cancel := context.WithTimeout(directly(ctx), storeTimeout)
	defer cancel()
	self := peer.AddrInfo{ID: k.host.ID(), Addrs: k.dht.FilteredAddrs()}
	reached := make([]peer.AddrInfo, len(servers))
	var writes sync.WaitGroup
	for i, server := range servers {
		writes.Go(func() {
			if k.host.Connect(ctx, server) == nil && k.sender.PutProviderAddrs(ctx, server.ID, key.Hash(), self) == nil {
				reached[i] = peer.AddrInfo{ID: server.ID, Addrs: k.dialled(server)}
			}
		})
	}
	writes.Wait()
	return slices.DeleteFunc(reached, func(server peer.AddrInfo) bool { return server.ID == "" })
}

// dialled returns the address of a server that has just worked, which spares a race of handshakes the next time.
func (k *Kademlia) dialled(server peer.AddrInfo) []ma.Multiaddr {
	for _, c := range k.host.Network().ConnsToPeer(server.ID) {
		if c.Stat().Direction == network.DirOutbound {
			return []ma.Multiaddr{c.RemoteMultiaddr()}
		}
	}
	return server.Addrs
}
