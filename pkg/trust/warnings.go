package trust

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// Ready returns why a managed network lets no traffic reach this node, or nil. No restart cures it.
func (g *Guard) Ready() error {
	if g.managed == nil {
		return nil
	}
	if w, shut := g.managed.shutOut(g.managed.view.Load()); shut {
		return errors.New(w.Message)
	}
	return nil
}

func warning(code, format string, args ...any) health.Warning {
	return health.Warning{Code: code, Message: fmt.Sprintf(format, args...)}
}

// shutOut says why this node is no working member.
func (m *managed) shutOut(v *view) (w health.Warning, shut bool) {
	reason := m.latestRefusal()
	why, refused := explain(reason)
	former, _ := v.roster.Former(m.self)
	switch isMember := v.admit(m.self) == nil || m.guest != nil && errors.Is(v.admit(m.self), errGuest); {
	case v.roster.Revocation(m.self) != nil:
		w = warning("revoked", "an admin has revoked this node: to return, run `edgevpn identity reset` and join with a new invite, "+
			"unless a thief did it (`edgevpn admin --help`)")
	case !isMember && v.roster.Replaced(m.self):
		w = warning("replaced", "another machine has taken this node's place: to return, run `edgevpn identity reset` and join with a new invite")
	case !isMember && refused && m.ownLogin() != nil:
		w = warning(string(reason), "%s", why)
	case former.Ending != nil:
		w = warning("membership-expired", "this node's membership expired at %s: %s", moment(time.UnixMilli(former.Until)), m.howToRenew())
	case !isMember && m.wasMember(m.self):
		w = warning("admission-void", "the admin that admitted this node has been overruled: have an admin run `edgevpn members add %s`", m.self)
	case !isMember && refused:
		w = warning(string(reason), "%s", why)
	case !isMember && m.join == nil && m.ownLogin() == nil && (m.Token().Login != nil || v.roster.Providers() != nil):
		w = warning("not-a-member", "the token alone does not admit to a managed network: run `sudo edgevpn login`")
	case !isMember && m.join == nil && m.ownLogin() == nil:
		w = warning("not-a-member", "the token alone does not admit to a managed network: start with an invite, or have an admin run `edgevpn members add %s`", m.self)
	case !isMember:
		w = warning("not-a-member", "no member has admitted this node yet: one must be running and within reach")
	case v.roster.Needs() > protocol.Format:
		w = warning("release-outdated", "an admin has decided something that this release cannot read, so it accepts no traffic: upgrade it")
	case v.unreadable != nil:
		w = warning("policy-unreadable", "this release cannot read the network's policy (%v), so it accepts no traffic: upgrade it", v.unreadable)
	case v.roster.Behind(m.self):
		w = warning("policy-missing", "this node accepts no traffic until it has the network's policy: if that lasts, have an admin run `edgevpn policy apply`")
	}
	return w, w.Code != ""
}

func (m *managed) warnings() (warnings []health.Warning) {
	warn := func(code, format string, args ...any) { warnings = append(warnings, warning(code, format, args...)) }
	v := m.view.Load()
	m.mu.Lock()
	unsaved := m.unsaved
	m.mu.Unlock()

	if w, shut := m.shutOut(v); shut {
		warnings = append(warnings, w)
	} else if strings.HasPrefix(string(m.latestRefusal()), "invite-") {
		warn("invite-contested", "a member does not accept this node's use of its invite: ask an admin to run `edgevpn members add %s`", m.self)
	}
	warnings = append(warnings, m.expiryWarnings(v)...)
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
	warnings = append(warnings, m.recoveryWarnings(v.roster)...)
	if m.LacksToken() {
		warn("token-missing", "the network has a new token, which no member has given this node yet: "+
			"if the node that decided on it is gone, have an admin run `edgevpn network rotate` again")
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

func (m *managed) recoveryWarnings(r *roster.Roster) (warnings []health.Warning) {
	switch {
	case r.RecoveryContested():
		warnings = append(warnings, warning("recovery-contested", "the first admin key has named several recovery secrets, so it has been stolen, and this node obeys none: "+
			"restart it with the token that `edgevpn network token` prints on a member that has no such warning"))
	case r.Recovery() == "" && r.Appointment(m.self) != nil:
		warnings = append(warnings, warning("no-recovery-secret", "a theft of this network's first admin key would be final: "+
			"run `edgevpn network recovery` now, because it helps only before one"))
	}
	if outdated := m.formats.below(r, m.self, requiredFormat(r), false); outdated != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		warnings = append(warnings, warning("members-outdated", "these members cannot enforce what the admins have decided, and are kept out until you upgrade them: %s",
			m.describeLocked(outdated)))
	}
	return warnings
}
