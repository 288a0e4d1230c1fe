package api

import (
	"cmp"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
	ledgerpolicy "github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn"
)

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// answer makes a route of a function that cannot fail.
func answer[T any](read func() T) handler {
	return func(w http.ResponseWriter, _ *http.Request) error { return reply(w, read()) }
}

// Status returns what GET /api/status answers.
func (s *Server) Status() types.Status {
	summary := s.ledger.Summary()
	status := types.Status{
		Self: types.Self{
			ID: types.PeerID(s.node.ID()), Name: s.node.Name(), DNSName: s.dnsName(s.node.ID()),
			Addresses: []netip.Addr{}, Listen: orEmpty(s.node.ListenAddrs()),
			Network: s.node.Network().ID().String(), Version: s.version,
		},
		Time:      time.Now().UTC().Truncate(time.Second),
		Ownership: summary.Mode.String(),
		Ledger:    types.LedgerStatus{Root: summary.Root, Entries: summary.Entries, Observed: summary.Observed},
		Peers:     s.peers(),
		Rollout:   node.PartsOf(s.node).Wire.Rollout(),
		Warnings:  orEmpty(s.node.Warnings()),
		Counters:  map[string]uint64{},
	}
	maps.Copy(status.Counters, s.node.Counters())
	if s.tunnel != nil {
		status.Self.Interface = s.tunnel.Interface()
		status.Self.Addresses = orEmpty(s.tunnel.Addresses())
		status.Multicast = s.tunnel.Groups()
		received, sent := s.tunnel.Traffic()
		status.Traffic = types.Traffic{RxBytes: received.Bytes, TxBytes: sent.Bytes}
	}
	if s.routing != nil {
		status.Routes = s.routing.Status()
	}
	for _, part := range s.parts {
		status.Warnings = append(status.Warnings, part.Warnings()...)
		if counting, ok := part.(Counting); ok {
			maps.Copy(status.Counters, counting.Counters())
		}
	}
	return status
}

// peers lists the other members by name.
func (s *Server) peers() []types.Peer {
	sessions := map[peer.ID]vpn.PeerStatus{}
	if s.tunnel != nil {
		for _, session := range s.tunnel.Peers() {
			sessions[session.ID] = session
		}
	}
	claimed := claimedAddresses(s.ledger)
	network := s.node.Network().ID()

	peers := []types.Peer{}
	for _, member := range s.node.Members() {
		p := types.Peer{
			ID: types.PeerID(member.ID), Name: member.Name, DNSName: s.dnsName(member.ID), Addresses: orEmpty(claimed[member.ID]),
			Live: member.Live, Connected: member.Connected, Route: types.Route{Path: vpn.PathIdle.String()},
		}
		state, lastHeard := s.node.StateOf(member.ID)
		p.State, p.LastHeard = state, lastHeard.UTC().Truncate(time.Second)
		if member.VPN {
			p.Addresses = append(p.Addresses, protocol.DerivedAddress(network, []byte(member.ID)))
		}
		if session, ok := sessions[member.ID]; ok {
			p.Route = types.Route{Path: session.Path.String(), Endpoint: session.Endpoint, Via: types.PeerID(session.Via), LatencyMS: milliseconds(session.Latency)}
			p.Handshake, p.Loss, p.RxBytes, p.TxBytes = session.Handshake, session.Loss, session.RxBytes, session.TxBytes
		}
		peers = append(peers, p)
	}
	peers = append(peers, s.devicePeers()...)
	slices.SortFunc(peers, func(a, b types.Peer) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return peers
}

// stateOf is a member's state, or for a device its gateway's. live is whether the caller counts it as live.
func (s *Server) stateOf(id peer.ID, live bool) types.MemberState {
	if !live {
		return types.MemberOffline
	}
	gateway, _ := protocol.GatewayOf(id)
	state, _ := s.node.StateOf(cmp.Or(gateway, id))
	return state
}

// claimedAddresses returns each member's and each device's addresses in the ledger, IPv4 first.
func claimedAddresses(ledger *blockchain.Ledger) map[peer.ID][]netip.Addr {
	claimed := map[peer.ID][]netip.Addr{}
	for _, record := range ledger.Bucket(protocol.MachinesBucket) {
		if address, err := netip.ParseAddr(record.Key); err == nil {
			id := ledgerpolicy.DeviceIn(record.Value).Or(record.Owner)
			claimed[id] = append(claimed[id], address)
		}
	}
	for _, addresses := range claimed {
		slices.SortFunc(addresses, netip.Addr.Compare)
	}
	return claimed
}
