package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust"
)

func (s *Server) members(w http.ResponseWriter, _ *http.Request) error {
	directory, err := s.node.Trust().Directory()
	if err != nil {
		return fail(http.StatusConflict, err)
	}
	claimed, members := claimedAddresses(s.ledger), []types.Member{}
	for _, l := range directory.ListWithDevices() {
		gateway, _ := protocol.GatewayOf(l.ID)
		host := cmp.Or(gateway, l.ID)
		live := l.Membership == trust.Admitted && (host == s.node.ID() || s.ledger.IsOwnerLive(host))
		members = append(members, types.Member{
			ID: types.PeerID(l.ID), Name: l.Name, JoinedAs: l.JoinedAs, Membership: string(l.Membership), Admin: l.Admin, Tags: l.Tags, Invite: l.Invite, Since: l.Since,
			Live: live, State: s.stateOf(l.ID, live), Gateway: types.PeerID(gateway), Addresses: orEmpty(claimed[l.ID]),
			User: l.User, Until: l.Until, Ephemeral: l.Ephemeral,
		})
	}
	return reply(w, members)
}

func (s *Server) roster(w http.ResponseWriter, _ *http.Request) error {
	snapshot, err := s.node.Trust().Snapshot()
	if err != nil {
		return fail(http.StatusConflict, err)
	}
	return reply(w, snapshot)
}

func (s *Server) submit(w http.ResponseWriter, r *http.Request) error {
	statement, err := decode[json.RawMessage](r)
	if err != nil {
		return err
	}
	if err := s.node.Trust().Submit(statement); err != nil {
		return fail(http.StatusConflict, err)
	}
	return reply(w, struct{}{})
}

func (s *Server) login(w http.ResponseWriter, r *http.Request) error {
	token, err := decode[string](r)
	if err != nil {
		return err
	}
	if err := s.node.Login(token); err != nil {
		return fail(http.StatusConflict, err)
	}
	return reply(w, struct{}{})
}

func (s *Server) peergate(w http.ResponseWriter, r *http.Request) error {
	zone := s.node.Trust().Zone()
	if zone == nil {
		return fail(http.StatusNotFound, errors.New("this node keeps no trust zone: start it with --peerguard"))
	}
	if state := r.PathValue("state"); state == "enable" || state == "disable" {
		zone.SetGating(state == "enable")
	}
	return reply(w, zone.Gating())
}
