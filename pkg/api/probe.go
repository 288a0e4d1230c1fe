package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/trust"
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

// findPeer returns the live member that a word stands for.
func (s *Server) findPeer(peers []types.Peer, word string) (types.Peer, error) {
	who, err := s.node.Finder().Find(word, trust.ToInspect)
	if err != nil {
		return types.Peer{}, err
	} else if who.ID == s.node.ID() {
		return types.Peer{}, fmt.Errorf("%.64q is this node: name one of the peers in `edgevpn status`", word)
	}
	if i := slices.IndexFunc(peers, func(p types.Peer) bool { return p.Live && peer.ID(p.ID) == who.ID }); i >= 0 {
		return peers[i], nil
	}
	return types.Peer{}, fmt.Errorf("%.64q is %s, which is offline", word, who.ID)
}
