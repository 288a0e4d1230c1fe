package api

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// maxListed is how many members of a rule's side are named. The rest are counted.
const maxListed = 12

// access lists the rules as this node enforces them: all, or those for one sender, one destination or both.
func (s *Server) access(w http.ResponseWriter, r *http.Request) error {
	access, from, to := s.node.Trust().Access(), r.URL.Query().Get("from"), r.URL.Query().Get("to")
	answer := types.Access{Members: s.namedMembers(access), Unrestricted: len(access.Rules) == 0, Local: []types.AccessRule{}}
	subjects := func(wanted string) (found []policy.Member) {
		for _, named := range answer.Members {
			if m, _ := access.Member(peer.ID(named.ID)); wanted == "" || wanted == named.ID.String() {
				found = append(found, m)
			}
		}
		return found
	}
	q := accessQuery{subjects(from), subjects(to), from != "", to != ""}
	answer.Rules = q.describe(access.Rules)
	if to == "" || to == access.Self.ID.String() {
		q.to, answer.RestrictedLocally = []policy.Member{access.Self}, len(access.Local) > 0
		answer.Local = q.describe(access.Local)
	}
	return reply(w, answer)
}

// namedMembers lists, by name, the members and their devices, those that have long been off line too.
func (s *Server) namedMembers(access *policy.Access) []types.NamedMember {
	status, names := s.Status(), map[peer.ID]string{}
	if directory, err := s.node.Trust().Directory(); err == nil { // an open network has none
		for _, l := range directory.ListWithDevices() {
			names[l.ID] = l.Name
		}
	}
	for _, p := range append(status.Peers, types.Peer{ID: status.Self.ID, Name: status.Self.Name}) {
		names[peer.ID(p.ID)] = cmp.Or(names[peer.ID(p.ID)], p.Name)
	}
	members := []types.NamedMember{}
	for id, name := range names {
		if _, isMember := access.Member(id); isMember {
			members = append(members, types.NamedMember{ID: types.PeerID(id), Name: name})
		}
	}
	slices.SortFunc(members, func(a, b types.NamedMember) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return members
}

// accessQuery is the senders and destinations that were asked about.
type accessQuery struct {
	from, to                  []policy.Member
	oneSender, oneDestination bool
}

func (q accessQuery) describe(rules []policy.Rule) []types.AccessRule {
	described := []types.AccessRule{}
	for _, rule := range rules {
		from, to := q.covered(rule)
		what := rule.Words()
		if what == nil || q.oneSender && from == nil || q.oneDestination && to == nil {
			continue
		}
		d := types.AccessRule{Line: rule.Line, From: describeSide(rule.From, from), To: describeSide(rule.To, to), What: what, Expires: rule.Expires}
		if rule.Self {
			d.To.Words = append(d.To.Words, "self")
		}
		if rule.Internet {
			d.To.Words = append(d.To.Words, "internet")
		}
		for _, network := range rule.Networks {
			d.To.Words = append(d.To.Words, network.String())
		}
		described = append(described, d)
	}
	return described
}

// covered returns those of the senders and destinations that a rule is for.
func (q accessQuery) covered(rule policy.Rule) (from, to []peer.ID) {
	senders := map[string]policy.Member{} // one for each person, which is all that Reaches asks of a sender
	for _, m := range q.from {
		if rule.From.Has(m) && (!q.oneDestination || len(q.to) > 0 && rule.Reaches(m, q.to[0])) {
			from, senders[m.User] = append(from, m.ID), m
		}
	}
	for _, m := range q.to {
		if rule.Reaches(senders[m.User], m) && (from != nil || !q.oneSender) {
			to = append(to, m.ID)
		}
	}
	return from, to
}

func describeSide(g policy.Group, members []peer.ID) types.AccessSide {
	return types.AccessSide{Words: orEmpty(g.Words()), Count: len(members), Members: types.PeerIDs(members[:min(len(members), maxListed)])}
}
