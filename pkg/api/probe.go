package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// pingTimeout leaves time to find a peer and open a session with it.
const pingTimeout = 5 * time.Second

func (s *Server) netcheck(w http.ResponseWriter, r *http.Request) error {
	report, err := s.node.Netcheck(r.Context())
	if err != nil {
		return err
	}
	return reply(w, report)
}

func (s *Server) ping(w http.ResponseWriter, r *http.Request) error {
	if s.tunnel == nil {
		return fail(http.StatusConflict, errors.New("this node has no tunnel: ping from one that runs the VPN"))
	}
	peers := s.peers()
	target, err := s.findPeer(peers, r.PathValue("peer"))
	if err != nil {
		return fail(http.StatusNotFound, err)
	}
	if target.Path == types.PathGateway {
		return fail(http.StatusConflict, fmt.Errorf("%q is a WireGuard device, which answers only the system's own ping: run `ping %s`", target.Name, target.Addresses[0]))
	}
	ctx, cancel := context.WithTimeout(r.Context(), pingTimeout)
	defer cancel()
	result, err := s.tunnel.Ping(ctx, peer.ID(target.ID))
	if err != nil {
		return fail(http.StatusGatewayTimeout, fmt.Errorf("no answer from %q (%w): see `edgevpn netcheck` on both hosts", target.Name, err))
	}
	pong := types.Pong{
		ID: target.ID, Name: target.Name,
		Route: types.Route{Path: result.Path.String(), Endpoint: result.Endpoint, Via: types.PeerID(result.Via), LatencyMS: milliseconds(result.RTT)},
	}
	if i := slices.IndexFunc(peers, func(p types.Peer) bool { return p.ID == types.PeerID(result.Via) }); i >= 0 {
		pong.ViaName = peers[i].Name
	}
	return reply(w, pong)
}

// findPeer returns the live member that has that name, address or peer ID.
func (s *Server) findPeer(peers []types.Peer, wanted string) (types.Peer, error) {
	address, _ := netip.ParseAddr(wanted)
	// Several members may ask for one name, and only one of them has it.
	if id, found := s.names.Directory().FindHost(wanted); found && id != s.node.ID() {
		wanted = id.String()
	} else if found {
		wanted = s.node.Name()
	} else if holder, _ := s.ledger.Holder(protocol.NamesBucket, strings.ToLower(wanted)); holder != "" && !s.ledger.IsOwnerLive(holder) {
		return types.Peer{}, fmt.Errorf("%q is %s, which is offline", wanted, holder)
	}
	if self := s.Status().Self; strings.EqualFold(self.Name, wanted) || slices.Contains(self.Addresses, address) {
		return types.Peer{}, fmt.Errorf("%q is this node: name one of the peers in `edgevpn status`", wanted)
	}
	for _, p := range peers {
		if p.Live && (p.ID.String() == wanted || slices.Contains(p.Addresses, address) || strings.EqualFold(p.Name, wanted)) {
			return p, nil
		}
	}
	return types.Peer{}, fmt.Errorf("no live member has the name or address %q: `edgevpn status` lists them", wanted)
}
