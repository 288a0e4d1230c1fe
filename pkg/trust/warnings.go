package trust

import (
	"fmt"
	"strings"
	"time"

	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

func (m *managed) warnings() (warnings []health.Warning) {
	warn := func(code, format string, args ...any) {
		warnings = append(warnings, health.Warning{Code: code, Message: fmt.Sprintf(format, args...)})
	}
	v := m.view.Load()
	m.mu.Lock()
	unsaved, latest := m.unsaved, refusal{}
	for _, r := range m.refusals {
		if r.at.After(latest.at) && time.Since(r.at) < refusalLife {
			latest = r
		}
	}
	m.mu.Unlock()

	why, refused := explain(latest.reason)
	switch isMember := v.admit(m.self) == nil; {
	case v.roster.Revocation(m.self) != nil:
		warn("revoked", "an admin has revoked this node: to return, run `edgevpn identity reset` and join with a new invite")
	case refused && !isMember:
		warn(string(latest.reason), "%s", why)
	case refused:
		warn("invite-contested", "a member does not accept this node's use of its invite: ask an admin to run `edgevpn members add %s`", m.self)
	case !isMember && m.join == nil:
		warn("not-a-member", "the token alone does not admit to a managed network: start with an invite, or have an admin run `edgevpn members add %s`", m.self)
	case !isMember:
		warn("not-a-member", "no member has admitted this node yet: one must be running and within reach")
	case v.unreadable != nil:
		warn("policy-unreadable", "this release cannot read the network's policy (%v), so it accepts no traffic: upgrade it", v.unreadable)
	case v.roster.Behind(m.self):
		warn("policy-missing", "this node accepts no traffic until it has the network's policy: if that lasts, have an admin run `edgevpn policy apply`")
	}
	if lost := v.roster.Lost(m.self); lost != nil {
		warn("policy-lost", "the policy applied here was replaced by one that %s applied without having seen it: "+
			"merge yours (`edgevpn policy show --lost`) into `edgevpn policy show`, and apply that", v.roster.Policy().Policy.Author)
	}
	for _, invite := range v.roster.Invites() {
		if invite.Contested != nil {
			warn("invite-contested", "invite %s was used too often or too late, by %s: an admin keeps one with `edgevpn members add ID`, or removes it with `edgevpn revoke ID`",
				ShortID(invite.ID), describeUses(invite.Contested))
		}
	}
	for _, s := range v.roster.Revocations() {
		if v.roster.Appointment(s.Revoke.Peer) != nil {
			warn("revoked-admin", "%s is revoked, but its key can still invite: run `edgevpn admin remove %[1]s` with the first admin key", s.Revoke.Peer)
		}
	}
	if unsaved != nil {
		warn("roster-unsaved", "%v: free some space, or a restart may forget recent changes", unsaved)
	}
	return warnings
}

func describeUses(uses []roster.Use) string {
	const shown = 8
	var words []string
	for _, use := range uses[max(len(uses)-shown, 0):] {
		word := fmt.Sprintf("%.40q (%s)", use.Name, use.Peer)
		if use.Held {
			word += ", which is kept out here"
		}
		words = append(words, word)
	}
	return strings.Join(words, " and ")
}
