package api

import (
	"cmp"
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
	"github.com/mudler/edgevpn/pkg/trust"
)

func (s *Server) whois(w http.ResponseWriter, r *http.Request) error {
	word := strings.TrimSpace(r.PathValue("member"))
	id, err := s.identify(word)
	if err != nil {
		return notFound(err)
	}
	member, isMember := s.node.Trust().Access().Member(id)
	if !isMember {
		return fail(http.StatusNotFound, fmt.Errorf("%.64q is %s, which is no member", word, id))
	}
	gateway, _ := protocol.GatewayOf(id)
	terms := s.node.Trust().Terms(id)
	who := types.Identity{
		ID: types.PeerID(id), Name: cmp.Or(s.names.Directory().HostName(id), terms.HostName, s.heldLabel(id), s.node.NameOf(id)), User: member.User, Tags: orEmpty(member.Tags),
		Live: s.ledger.IsOwnerLive(cmp.Or(gateway, id)), Ephemeral: terms.Ephemeral(),
	}
	who.State = s.stateOf(id, who.Live)
	if terms.Until != 0 {
		who.Until = time.UnixMilli(terms.Until).UTC()
	}
	return reply(w, who)
}

// identify returns the member that a word stands for. An address may have a port, and
// is first of all that member's whose packets the tunnel takes from it.
func (s *Server) identify(word string) (peer.ID, error) {
	if withPort, err := netip.ParseAddrPort(word); err == nil {
		word = withPort.Addr().String()
	}
	if address, err := netip.ParseAddr(strings.Trim(word, "[]")); err == nil && s.tunnel != nil {
		if id, _ := s.tunnel.Owner(address.Unmap()); id != "" {
			return id, nil
		}
	}
	finder := s.node.Finder()
	who, err := finder.Find(word, trust.ToInspect)
	if err == nil && who.Membership == "" && !slices.ContainsFunc(finder.Claims, func(c types.Claims) bool { return peer.ID(c.ID) == who.ID }) {
		return "", fmt.Errorf("%w %s: `edgevpn status` lists them", trust.ErrNoSuchName, who.ID)
	}
	return who.ID, err
}

// notFound gives its status to an error in finding a member.
func notFound(err error) error {
	if errors.Is(err, trust.ErrNoSuchName) {
		return fail(http.StatusNotFound, err)
	}
	return fail(http.StatusConflict, err)
}

// heldLabel returns the host name that waits for a member, if any.
func (s *Server) heldLabel(id peer.ID) (name string) {
	for _, record := range s.ledger.Holdings(protocol.NamesBucket) {
		var label protocol.Name
		if record.Owner == id && record.Value.Unmarshal(&label) == nil && !label.Published {
			name = record.Key
		}
	}
	return name
}
