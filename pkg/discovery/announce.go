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
	nearestTimeout, storeTimeout = 40 * time.Second, 10 * time.Second
)

var (
	errNoServer  = errors.New("no DHT server took the record")
	errNoAddress = errors.New("the node has no address to announce yet")
)

// Addrs returns the addresses that the host would announce now.
func (k *Kademlia) Addrs() []ma.Multiaddr { return k.dht.FilteredAddrs() }

// Announce stores addrs as the host's under key. It returns the servers that
// took them, the nearest to the key first. That one has also given them back.
func (k *Kademlia) Announce(ctx context.Context, key cid.Cid, addrs []ma.Multiaddr) ([]peer.AddrInfo, error) {
	if len(addrs) == 0 {
		return nil, errNoAddress
	}
	lookup, cancel := context.WithTimeout(directly(ctx), nearestTimeout)
	defer cancel()
	nearest, err := k.dht.GetClosestPeers(lookup, string(key.Hash())) // out of time, it gives the nearest so far
	// A server would keep for a day an address that has gone meanwhile, since identify has never listed it there.
	now := k.Addrs()
	if addrs = ma.FilterAddrs(addrs, func(addr ma.Multiaddr) bool { return ma.Contains(now, addr) }); len(addrs) == 0 {
		return nil, errNoAddress
	}
	servers := k.confirm(ctx, key, addrs, k.store(ctx, key, addrs, peerstore.AddrInfos(k.host.Peerstore(), nearest)))
	if len(servers) == 0 {
		return nil, cmp.Or(err, errNoServer)
	}
	return servers, nil
}

// Refresh stores addrs again, with no lookup, at the first few of the servers
// that Announce returned. It returns the list without those that failed, and
// reports whether it is still enough, or Announce must find others.
func (k *Kademlia) Refresh(ctx context.Context, key cid.Cid, addrs []ma.Multiaddr, servers []peer.AddrInfo) (left []peer.AddrInfo, enough bool) {
	want := min(refreshServers, len(servers))
	for len(left) < want && len(servers) > 0 {
		batch := min(want-len(left), len(servers))
		took := k.store(ctx, key, addrs, servers[:batch])
		if len(left) == 0 {
			took = k.confirm(ctx, key, addrs, took)
		}
		left, servers = append(left, took...), servers[batch:]
	}
	return append(left, servers...), want > 0 && len(left) == want
}

// store writes to all servers at once, and returns those that did not refuse, in order.
func (k *Kademlia) store(ctx context.Context, key cid.Cid, addrs []ma.Multiaddr, servers []peer.AddrInfo) []peer.AddrInfo {
	ctx, cancel := context.WithTimeout(directly(ctx), storeTimeout)
	defer cancel()
	self := peer.AddrInfo{ID: k.host.ID(), Addrs: addrs}
	took := make([]peer.AddrInfo, len(servers))
	var writes sync.WaitGroup
	for i, server := range servers {
		writes.Go(func() {
			if k.host.Connect(ctx, server) == nil && k.sender.PutProviderAddrs(ctx, server.ID, key.Hash(), self) == nil {
				took[i] = peer.AddrInfo{ID: server.ID, Addrs: k.dialled(server)}
			}
		})
	}
	writes.Wait()
	return slices.DeleteFunc(took, func(server peer.AddrInfo) bool { return server.ID == "" })
}

// confirm drops servers from the front of the list until one gives the record
// back, since a server may also drop it, or its addresses, without a word.
func (k *Kademlia) confirm(ctx context.Context, key cid.Cid, addrs []ma.Multiaddr, servers []peer.AddrInfo) []peer.AddrInfo {
	ours := func(record *peer.AddrInfo) bool {
		return record.ID == k.host.ID() && slices.ContainsFunc(record.Addrs, func(addr ma.Multiaddr) bool { return ma.Contains(addrs, addr) })
	}
	for i, server := range servers {
		read, cancel := context.WithTimeout(directly(ctx), storeTimeout)
		found, _, _ := k.sender.GetProviders(read, server.ID, key.Hash()) // a failure finds none
		cancel()
		if slices.ContainsFunc(found, ours) {
			return servers[i:]
		}
	}
	return nil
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
