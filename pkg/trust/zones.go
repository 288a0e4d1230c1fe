package trust

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// ZoneRights is what the network's admins say about DNS zones at one moment.
// Two are equal if nothing has changed in between. An open network has the zero value.
type ZoneRights struct{ view *view }

// ZoneRights returns those of this moment.
func (g *Guard) ZoneRights() ZoneRights {
	if g.managed == nil {
		return ZoneRights{}
	}
	return ZoneRights{g.managed.view.Load()}
}

// IsMember reports whether a key is in the network. In an open one all are.
func (z ZoneRights) IsMember(p peer.ID) bool { return z.view == nil || z.view.admit(p) == nil }

// LeavesOut reports whether a lasting member of earlier rights, which may be the zero value, could be missing from these.
func (z ZoneRights) LeavesOut(before ZoneRights) bool {
	if z.view == nil || before.view == nil || z == before {
		return z != before
	}
	return slices.ContainsFunc(before.view.roster.Members(), func(m roster.Member) bool { return !m.Ephemeral() && !z.IsMember(m.ID) })
}

// Heir returns the member that has taken a key's place, or "".
func (z ZoneRights) Heir(p peer.ID) peer.ID {
	if z.view == nil || z.IsMember(p) {
		return ""
	}
	return z.view.heirs[p]
}

// MayOwn reports whether a key is in the network, and may own a zone.
func (z ZoneRights) MayOwn(p peer.ID, zone string) bool {
	return z.view == nil || z.IsMember(p) && z.view.policy.Grants.MayOwnZone(z.view.access.Members[p], zone)
}

// Endorsed reports whether an admin vouches for id, and since when by its own account, in Unix milliseconds.
func (z ZoneRights) Endorsed(id roster.ID) (since int64, endorsed bool) {
	if z.view != nil {
		if s := z.view.roster.Endorsement(id); s != nil {
			return s.Time, true
		}
	}
	return 0, false
}

// Managed reports whether the network has admins.
func (z ZoneRights) Managed() bool { return z.view != nil }

// OfflineKeys lists the keys that rule the network and are no node's: the first admin key, and the recovery key if there is one.
func (z ZoneRights) OfflineKeys() []peer.ID {
	if z.view == nil {
		return nil
	} else if recovery := z.view.roster.Recovery(); recovery != "" {
		return []peer.ID{z.view.roster.Root(), recovery}
	}
	return []peer.ID{z.view.roster.Root()}
}

// Admins lists the members that are admins, in order of joining.
func (z ZoneRights) Admins() (admins []peer.ID) {
	if z.view == nil {
		return nil
	}
	for _, m := range z.view.roster.Members() {
		if z.view.roster.Appointment(m.ID) != nil {
			admins = append(admins, m.ID)
		}
	}
	return admins
}

// Endorse vouches for ids with this node's key, which must be an admin's.
func (g *Guard) Endorse(ids []roster.ID) error {
	if g.managed == nil {
		return ErrOpenNetwork
	}
	return g.managed.declare(func(r *roster.Roster) (*roster.Statement, error) {
		admin, err := r.Admin(g.config.Key, g.managed.now())
		if err != nil {
			return nil, err
		}
		return admin.Endorse(ids)
	})
}
