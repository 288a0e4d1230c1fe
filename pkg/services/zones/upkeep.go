package zones

import (
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// endorseAfter is how long an admin's node waits for the endorsement that an admin's command makes.
	// In that time it also hears what it has missed.
	endorseAfter = 20 * time.Second
	upkeepRetry  = time.Minute
)

// upkeep is when a node next does by itself what follows from a change of definitions or rights.
type upkeep struct {
	patience time.Duration // endorseAfter, unless a test cannot wait
	due      bool          // for our own definitions
	retry    time.Time     // after a failure
	endorse  time.Time     // zero if nothing has changed
	// settled is when the rights will have stood for a while. A decision that takes several statements can leave members out in between.
	settled time.Time
}

func (u *upkeep) schedule() {
	if u.due = true; u.endorse.IsZero() {
		u.endorse = time.Now().Add(u.patience)
	}
}

// keepUp does what is due, and returns after what times to call it again. It needs the service's lock.
// Definitions are written only after a first exchange, so that a store from a backup does not replace later ones.
func (s *Service) keepUp(synced bool) (waits []time.Duration) {
	u := &s.upkeep
	if wait := time.Until(u.retry); wait > 0 {
		return []time.Duration{wait}
	}
	if err := errors.Join(s.takeUpOffers(synced), s.tendDefinitions(synced), s.endorse()); err != nil {
		s.log.Warn("cannot keep up with a zone's owner or keys, and will try again", zap.Error(err))
		u.schedule()
		u.retry = time.Now().Add(upkeepRetry)
		return []time.Duration{upkeepRetry}
	}
	if !u.endorse.IsZero() {
		waits = append(waits, time.Until(u.endorse))
	}
	if u.due && synced {
		waits = append(waits, time.Until(u.settled))
	}
	return waits
}

// takeUpOffers takes over the zones that an admin has handed to this node.
func (s *Service) takeUpOffers(synced bool) (err error) {
	for _, z := range s.everyZoneState() {
		if s.zoneStates[z.name] == z && z.offer.heir() == s.self && z.offer.isAdmins() && (synced || z.askedFor) && s.hasCaughtUp(z) {
			_, failure := s.takeOver(z)
			err = errors.Join(err, failure)
		}
	}
	return err
}

// endorse has an admin's node vouch for what no admin's command has.
func (s *Service) endorse() error {
	if s.rights.Managed() && time.Now().Before(s.upkeep.endorse) || s.upkeep.endorse.IsZero() {
		return nil
	}
	if s.upkeep.endorse = (time.Time{}); !slices.Contains(s.rights.Admins(), s.self) {
		return nil
	}
	due, err := s.preserve()
	if due.Hashes = append(due.Hashes, s.offerToHeirs()...); due.Hashes != nil {
		err = errors.Join(err, s.node.Trust().Endorse(due.Hashes))
	}
	return err
}

// tendDefinitions brings this node's definitions in line with the network.
func (s *Service) tendDefinitions(synced bool) (err error) {
	if !s.upkeep.due || !synced {
		return nil
	}
	s.upkeep.due = false
	for _, z := range s.everyZoneState() {
		err = errors.Join(err, s.tendClaim(z), s.passOnRoles(z))
		switch {
		case s.zoneStates[z.name] != z || z.owner != s.self || z.barred[s.self] || !s.isOutdated(z.definition):
		case time.Now().Before(s.upkeep.settled) && (hasFormerReader(z.Secrets, s.rights) || hasFormerReader(z.Reserve, s.rights)):
			s.upkeep.due = true
		default:
			err = errors.Join(err, s.rewrite(z, s.reclaim))
		}
	}
	return err
}

// tendClaim sees to the entry in the zones bucket of a zone that was handed over.
func (s *Service) tendClaim(z *zoneState) error {
	switch claim := s.claims[z.name]; {
	case z.Handovers == nil:
	case claim == nil:
		// In an open network a newcomer has only that entry to go by, and its first owner has given it up.
		if _, held := s.ledger.GetKey(protocol.ZonesBucket, z.name); !held && !z.Deleted && z.owner == s.self && !s.rights.Managed() {
			return s.putDefinition(z.name, protocol.Zone{Format: protocol.ZoneHandedOver, ID: z.firstID()})
		}
	case claim.owner != s.self || claim.ID != z.firstID():
	case z.Deleted && (z.turn() == 0 || z.owner == s.self):
		return s.release(z.name)
	case claim.Format != protocol.ZoneHandedOver:
		marked := claim.Zone
		marked.Format = protocol.ZoneHandedOver
		return s.putDefinition(z.name, marked)
	}
	return nil
}

// isOutdated reports whether a definition of ours counts again after a handover, or is encrypted to others than it should be.
func (s *Service) isOutdated(d *definition) bool {
	differs := func(sealed *protocol.Sealed, readers []peer.ID) bool {
		slices.Sort(readers)
		return slices.ContainsFunc(readers, func(p peer.ID) bool { return !isReader(sealed, p) }) ||
			sealed != nil && len(sealed.Keys) != len(slices.Compact(readers))
	}
	if d.Format == protocol.ZoneHandedOver {
		return true
	}
	return d.secrets != nil && (differs(d.Secrets, s.servers(d.Zone)) || d.privateKeys(*d.secrets) != nil && differs(d.Reserve, s.admins()))
}

// reclaim ends a handover that was undone. The serial passes the other owner's.
func (s *Service) reclaim(a *amendment) error {
	if a.Format == protocol.ZoneHandedOver {
		a.Format, a.Serial = protocol.ZoneFormat, s.outrun(a.zoneState.definition)
	}
	return nil
}
