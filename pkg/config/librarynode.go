package config

import (
	"net/netip"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
)

// Ledger says how the node of a Config treats the ownership of ledger entries.
type Ledger struct {
	Mode  blockchain.Mode
	Lease time.Duration // zero for the default

	SyncInterval     time.Duration // how often 0.35 peers are sent an unchanged ledger
	AnnounceInterval time.Duration // has no effect: entries last as long as their node
}

// Options returns the settings as options for node.New.
func (l Ledger) Options() []node.Option {
	options := []node.Option{node.WithOwnership(l.Mode), node.WithOwnershipTTL(l.Lease)}
	if l.SyncInterval > 0 {
		options = append(options, node.WithLedgerInterval(l.SyncInterval))
	}
	return options
}

// Network is edgevpn.Network for a Config, where all is off that is not asked for.
type Network struct {
	Port                        uint16
	Listen, Announce, Bootstrap []ma.Multiaddr
	DHT, MDNS, PortMapping      bool
	SearchInterval              time.Duration
	Relay                       bool
	RelayRate                   int64 // in bits per second; 0 for no cap
	BlockedSubnets              []netip.Prefix
	BlockedPeers                []peer.ID
}

// Options returns the settings as options for node.New.
func (n Network) Options() []node.Option {
	return edgevpn.Network{
		Port: n.Port, Listen: n.Listen, Announce: n.Announce, Bootstrap: n.Bootstrap,
		NoDHT: !n.DHT, NoMDNS: !n.MDNS, NoPortMapping: !n.PortMapping, NoRelay: !n.Relay,
		SearchInterval: n.SearchInterval, RelayRate: n.RelayRate, BlockedSubnets: n.BlockedSubnets, BlockedPeers: n.BlockedPeers,
	}.Options()
}
