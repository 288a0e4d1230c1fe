package api

import (
	"cmp"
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

func (s *Server) whois(w http.ResponseWriter, r *http.Request) error {
	word := strings.TrimSpace(r.PathValue("address"))
	address, err := netip.ParseAddr(strings.Trim(word, "[]"))
	if withPort, noPort := netip.ParseAddrPort(word); noPort == nil {
		address = withPort.Addr()
	} else if err != nil {
		return fail(http.StatusBadRequest, fmt.Errorf("%.64q is no IP address: give one such as 10.1.0.7, with or without a port", word))
	}
	id, name := s.holder(address.Unmap())
	member, isMember := s.node.Trust().Access().Member(id)
	if id == "" || !isMember {
		return fail(http.StatusNotFound, fmt.Errorf("no member has the address %s: `edgevpn status` lists theirs, and a host behind a router is no member", address))
	}
	gateway, _ := protocol.GatewayOf(id)
	terms := s.node.Trust().Terms(id)
	who := types.Identity{
		ID: types.PeerID(id), Name: cmp.Or(s.names.Directory().HostName(id), terms.HostName, name), User: member.User, Tags: orEmpty(member.Tags),
		Live: s.ledger.IsOwnerLive(cmp.Or(gateway, id)), Ephemeral: terms.Ephemeral(),
	}
	who.State = s.stateOf(id, who.Live)
	if terms.Until != 0 {
		who.Until = time.UnixMilli(terms.Until).UTC()
	}
	return reply(w, who)
}

// holder returns whose packets the tunnel takes from an address, or else for whom the address waits.
// The name is the label that the member holds, if any.
func (s *Server) holder(address netip.Addr) (id peer.ID, name string) {
	if s.tunnel != nil {
		id, _ = s.tunnel.Owner(address)
	}
	network := s.node.Network().ID()
	for holder, claimed := range claimedAddresses(s.ledger) {
		if id == "" && (slices.Contains(claimed, address) || protocol.DerivedAddress(network, []byte(holder)) == address) {
			id = holder
		}
	}
	for _, record := range s.ledger.Holdings(protocol.NamesBucket) {
		var label protocol.Name
		if record.Owner == id && record.Value.Unmarshal(&label) == nil && !label.Published {
			name = record.Key
		}
	}
	return id, name
}
