package zones

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// offer is a handover that waits for the new owner. Its definition has only that owner and the handovers.
type offer struct {
	*definition
	serial uint64
	keys   *protocol.Sealed
}

// heir returns the member to which the zone is offered, or "" for a nil offer.
func (o *offer) heir() peer.ID {
	if o == nil {
		return ""
	}
	return o.owner
}

func (o *offer) isAdmins() bool { return len(o.Handovers) == 1 && o.turn() != 0 }

// readOffer returns nil unless an entry is an offer, and is written by the member that made its handover.
func (s *Service) readOffer(name string, r blockchain.Record) *offer {
	var o protocol.ZoneOffer
	if r.Value.Unmarshal(&o) != nil {
		return nil
	}
	hashes := s.checkHandovers(name, o.Handovers)
	if hashes == nil || o.Handovers[len(hashes)-1].From != r.Owner {
		return nil
	}
	d := &definition{Zone: protocol.Zone{ID: o.Zone, Handovers: o.Handovers}, name: name, owner: o.Handovers[len(hashes)-1].To, hashes: hashes}
	return &offer{d, o.Serial, o.Keys}
}

// readOffers gives each zone state the best offer that would replace its owner.
func (s *Service) readOffers() {
	for _, z := range s.zoneStates {
		z.offer = nil
	}
	for _, o := range s.metadata.offers {
		z := s.zoneStates[o.name]
		if z == nil || z.ID != o.ID || z.firstID() != o.firstID() || !s.rights.MayOwn(o.owner, o.name) {
			continue
		}
		last := o.Handovers[len(o.Handovers)-1]
		if o.isAdmins() && o.turn() <= z.turn() || !o.isAdmins() && (last.From != z.owner || last.After != z.lastHandover()) {
			continue
		}
		if t := s.weigh(o.definition); t.valid && (z.offer == nil || t.compare(s.weigh(z.offer.definition)) > 0) {
			z.offer = o
		}
	}
}

// hasCaughtUp reports whether this node has the zone as the maker of its offer did.
func (s *Service) hasCaughtUp(z *zoneState) bool {
	return !z.stale && int64(z.sum()-z.offer.serial) >= 0 &&
		!slices.ContainsFunc(z.everyWriter(), func(writer peer.ID) bool { return s.awaitsArchive(z, writer) })
}

// Accept makes this node the owner of a zone that its owner has offered to it. An offer needs
// consent, because a node answers for its own zones whatever their names, and stores their records.
func (s *Service) Accept(name string) (types.Zone, error) {
	synced := wake.Closed(s.ledger.Synced()) // or else the store may be a backup's, from before an earlier takeover
	s.mu.Lock()
	defer s.mu.Unlock()
	b, err := s.open(name)
	switch {
	case err != nil:
		return types.Zone{}, err
	case b.offer.heir() != s.self && b.owner == s.self:
		return s.Info(b.name)
	case b.offer.heir() != s.self:
		return types.Zone{}, fail(ErrNotFound, "%s is not offered to this node: its owner, %s, can run `edgevpn zone handover %[1]s %[3]s`", b.name, s.describeMember(b.owner), s.self)
	case !synced && !b.askedFor:
		return types.Zone{}, fail(ErrNotFound, "this node has met no member since it started, so %s may have changed: start another member, and try again", b.name)
	case !s.hasCaughtUp(b):
		return types.Zone{}, fail(ErrNotFound, "some records of %s have yet to arrive: try again in a moment", b.name)
	case !b.offer.isAdmins() && len(s.inheritedKeys(b)) < len(b.publicKeys()):
		return types.Zone{}, fail(ErrInvalid, "the signing key of %s has changed since the offer: have its owner run `edgevpn zone handover` again", b.name)
	}
	left, err := s.takeOver(b)
	if err != nil {
		return types.Zone{}, err
	}
	info, err := s.Info(b.name)
	if left.Count > 0 {
		info.LeftBehind = &left
	}
	return info, err
}

// inheritedKeys returns the zone's signing keys, as far as this node has them or is offered them.
func (s *Service) inheritedKeys(z *zoneState) [][]byte {
	if z.secrets != nil {
		return z.privateKeys(*z.secrets)
	}
	offered, _ := s.unsealOf(z.definition, z.offer.keys) // without them the zone only gets a new key
	return z.privateKeys(offered)
}

// takeOver writes as our own the sets that rest on the owner's entries, and then our definition.
// The former owner keeps no role, and no key that it knows stays in use beyond the rollover.
func (s *Service) takeOver(z *zoneState) (left types.LeftBehind, err error) {
	a := &amendment{zoneState: z}
	if err := z.text.Unmarshal(&a.Zone); err != nil { // a deep copy
		return left, err
	}
	a.Format, a.Handovers = protocol.ZoneFormat, z.offer.Handovers
	for _, role := range []types.ZoneRole{Writer, Server} {
		holders := holdersOf(role, &a.Zone)
		*holders = slices.DeleteFunc(*holders, func(p peer.ID) bool { return p == s.self || p == z.owner })
	}
	a.distrustKeys()
	a.Keys = nil
	if a.setSigningKeys(s.inheritedKeys(z)); z.DNSKEY != nil {
		if err := a.addSigningKey(); err != nil {
			return left, err
		}
	}

	// What this node wrote in an earlier role counts again, so the sets must replace that too.
	former, joint := z.owner, s.sketch(z.withWriter(s.self))
	joint.latest = z.latest
	left = s.adopt(joint, former)
	a.Serial = s.outrun(&definition{Zone: a.Zone, name: z.name, key: z.key, owner: s.self})
	if err := s.enact(a); err != nil {
		return left, err
	}
	s.log.Info("this node now owns a zone", zap.String("zone", z.name), zap.Stringer("from", former))
	s.reportLeft(z.name, former, left)
	return left, nil
}
