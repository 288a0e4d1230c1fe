package zones

import (
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// A member that has replaced another gets that one's zones and roles. All here needs the service's lock.

// offerToHeirs makes the handovers that an admin's node is to endorse for that.
func (s *Service) offerToHeirs() (hashes []roster.ID) {
	for _, z := range s.everyZoneState() {
		heir := s.rights.Heir(z.owner)
		if heir == "" || s.zoneStates[z.name] != z || z.offer != nil {
			continue
		}
		if hash, err := s.handOver(z, Handover{To: heir, ByAdmin: true}); err == nil {
			hashes = append(hashes, hash)
		} else if !z.heirRefused {
			z.heirRefused = true
			s.log.Warn("cannot hand a zone to its owner's successor: run `edgevpn zone handover`", zap.String("zone", z.name), zap.Error(err))
		}
	}
	return hashes
}

// passOnRoles has an owner put the heirs of a zone's writers and servers in their places.
func (s *Service) passOnRoles(z *zoneState) error {
	replaced := func(p peer.ID) bool { return s.rights.Heir(p) != "" }
	if s.zoneStates[z.name] != z || z.owner != s.self || z.barred[s.self] || !slices.ContainsFunc(slices.Concat(z.Writers, z.Servers), replaced) {
		return nil
	}
	return s.rewrite(z, func(a *amendment) (err error) {
		a.Serial++
		for _, role := range []types.ZoneRole{Writer, Server} {
			for _, member := range slices.Clone(*holdersOf(role, &a.Zone)) {
				if replaced(member) {
					s.reportLeft(z.name, member, s.dismiss(a, role, member))
					err = errors.Join(err, s.appoint(&a.Zone, role, s.rights.Heir(member)))
				}
			}
		}
		return err
	})
}
