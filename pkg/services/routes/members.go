package routes

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// In a managed network, exitFile holds the member that each exit's address stands
// for. An address falls free with a revocation, and any member may then take it.
const (
	exitFile    = "exit.json"
	exitVersion = 1
)

// memberNames holds the member that each name in the settings stood for when that
// first made an offer. Whoever takes the name after its death gets no traffic.
type memberNames map[string]peer.ID

func (m memberNames) only(names []string) memberNames {
	kept := memberNames{}
	for _, name := range names {
		if id, bound := m[name]; bound {
			kept[name] = id
		}
	}
	return kept
}

// find returns the member that name is bound to, or else asks resolve.
func (m memberNames) find(name string, resolve func(string) (peer.ID, error), offers map[peer.ID]protocol.Routes) (peer.ID, error) {
	if id, bound := m[name]; bound {
		return id, nil
	}
	id, err := resolve(name)
	if _, offering := offers[id]; offering {
		m[name] = id
	}
	return id, err
}

// findLocked returns the member that a name or address in the settings stands
// for. Only an admin's word moves it. The error may come with a member.
func (s *Service) findLocked(name string, offers map[peer.ID]protocol.Routes) (peer.ID, error) {
	holder, err := s.node.FindMember(name)
	found := err == nil && s.node.Network().Managed()
	if found && s.adminChose(name, holder) {
		delete(s.members, name)
	}
	id, err := s.members.find(name, func(string) (peer.ID, error) { return holder, err }, offers)
	if found && id != holder {
		err = fmt.Errorf("%s stood for %s, and now %s has taken that address: if that is the member you mean, "+
			"give its peer ID, or have an admin list it under grants.addresses", name, id, holder)
	}
	return id, err
}

// adminChose reports whether FindMember's answer in a managed network rests on an admin's word.
func (s *Service) adminChose(name string, holder peer.ID) bool {
	addr, err := netip.ParseAddr(strings.Trim(name, "[]"))
	if err != nil {
		return true
	}
	guard := s.node.Trust()
	return guard.Policy().Grants.Owners[policy.LedgerKey{Bucket: protocol.MachinesBucket, Key: addr.String()}] == holder ||
		slices.Contains(s.exitNames, name) && guard.IsDefaultExit(holder)
}

// loadExit takes up what storeExitLocked has stored.
func (s *Service) loadExit() (err error) {
	if s.stored, _, err = state.Load[memberNames](s.node.State(), exitFile, exitVersion); err != nil {
		return fmt.Errorf("%w: delete it, and the exit is whichever member has its address", err)
	}
	s.members = maps.Clone(s.stored)
	return nil
}

func (s *Service) storeExitLocked() {
	addresses := slices.DeleteFunc(slices.Clone(s.exitNames), func(name string) bool {
		_, err := netip.ParseAddr(strings.Trim(name, "[]"))
		return err != nil
	})
	bound := s.members.only(addresses)
	if len(addresses) == 0 || !s.node.Network().Managed() || maps.Equal(bound, s.stored) {
		return
	}
	if err := state.Save(s.node.State(), exitFile, exitVersion, bound); err != nil {
		s.log.Warn("cannot store which member the exit is", zap.Error(err))
	}
	s.stored = bound
}
