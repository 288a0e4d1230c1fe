package zones

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/zones/vault"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

func (s *Service) signedBytes(h protocol.ZoneHandover) []byte {
	h.Sig = nil
	text, _ := json.Marshal(h) // every field has a plain type
	network := s.node.Network().ID()
	return slices.Concat([]byte("edgevpn zone handover\x00"), network[:], text)
}

func (s *Service) hashHandover(h protocol.ZoneHandover) roster.ID {
	return sha256.Sum256(s.signedBytes(h))
}

// checkHandovers returns the hashes of handovers, or nil unless each is signed by the owner
// that the one before made. The first may be an admin's. Whether that counts is for weigh to say.
func (s *Service) checkHandovers(name string, handovers []protocol.ZoneHandover) (hashes []roster.ID) {
	if len(handovers) > protocol.MaxZoneHandovers {
		return nil
	}
	for i, h := range handovers {
		follows := i == 0 || h.Turn == 0 && h.From == handovers[i-1].To && h.After == hashes[i-1].String()
		if h.Zone != name || h.ID != handovers[0].ID || !follows || h.Turn == 0 && !entry.Verify(h.From, s.signedBytes(h), h.Sig) {
			return nil
		}
		hashes = append(hashes, s.hashHandover(h))
	}
	return hashes
}

// Handover asks for a zone to go to another member.
type Handover struct {
	To peer.ID
	// ByAdmin makes one that counts once an admin has endorsed it. Otherwise this node must be the owner.
	ByAdmin bool
	// Reserve has the signing keys for a node that holds none: see Reserve.OpenFor.
	Reserve *protocol.Sealed
	// NewKey goes ahead without them. Validators then reject the zone until its parent has the new DS record.
	NewKey bool
}

// HandOver offers a zone, and returns the hash of the handover. The new owner takes up an admin's
// by itself, and an owner's with Accept. A handover to the present owner withdraws this node's offer.
func (s *Service) HandOver(name string, wanted Handover) (roster.ID, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	open := s.owned
	if wanted.ByAdmin {
		open = s.open
	}
	b, err := open(name)
	if err != nil {
		return roster.ID{}, err
	}
	b.askedFor = wanted.ByAdmin && wanted.To == s.self
	return s.handOver(b, wanted)
}

func (s *Service) handOver(b *zoneState, wanted Handover) (roster.ID, error) {
	defer s.refresh()
	switch former := s.definitionOf(b.name, wanted.To); {
	case !protocol.HasPublicKey(wanted.To):
		return roster.ID{}, fail(ErrInvalid, "%s is no EdgeVPN node's ID: `edgevpn status` on that node shows it", wanted.To)
	case !s.rights.MayOwn(wanted.To, b.name):
		return roster.ID{}, fail(ErrDenied, "the network's policy does not grant %s to %s: an admin can, under grants.zones", b.name, s.describeMember(wanted.To))
	case wanted.To == b.owner && s.metadata.offers[s.offerKey(b.name)] == nil:
		return roster.ID{}, fail(ErrInvalid, "%s belongs to %s already", b.name, s.describeMember(b.owner))
	case wanted.To == b.owner:
		return roster.ID{}, s.apply(blockchain.Change{Bucket: protocol.ZoneRecordsBucket, Key: s.offerKey(b.name), Delete: true})
	case wanted.ByAdmin && former != nil && !former.Deleted && former.ID == b.ID && former.turn() > b.turn():
		return former.hashes[0], nil // that handover was undone, and the member still has the zone as it then was
	}
	offer, err := s.newOffer(b, wanted)
	if err != nil {
		return roster.ID{}, err
	}
	value, _ := blockchain.Marshal(offer) // every field has a plain type
	return s.hashHandover(offer.Handovers[len(offer.Handovers)-1]),
		s.apply(blockchain.Change{Bucket: protocol.ZoneRecordsBucket, Key: s.offerKey(b.name), Value: value})
}

func (s *Service) offerKey(name string) string { return s.metadataKey(name, protocol.OfferType, "@") }

func (s *Service) newOffer(z *zoneState, wanted Handover) (offer protocol.ZoneOffer, err error) {
	var handover protocol.ZoneHandover
	if wanted.ByAdmin {
		handover, err = s.adminsHandover(z, wanted.To)
	} else {
		handover, err = s.ownersHandover(z, wanted.To)
		offer.Handovers = slices.Clone(z.Handovers)
	}
	if err != nil {
		return offer, err
	}
	offer.Zone, offer.Serial, offer.Handovers = z.ID, z.sum(), append(offer.Handovers, handover)

	keys, err := s.unsealOf(z.definition, wanted.Reserve)
	if err != nil {
		return offer, invalid(err)
	} else if z.secrets != nil {
		keys = *z.secrets
	}
	if z.DNSKEY != nil && z.privateKeys(keys) == nil && !isReader(z.Secrets, wanted.To) && !isReader(z.Reserve, wanted.To) && !wanted.NewKey {
		return offer, fail(ErrDenied, "neither this node nor the new owner has the signing key of %s: give --admin-key or --recovery-file, "+
			"run this on one of the zone's servers, or hand the zone to one. If the key is lost, add --new-key: "+
			"validators then reject the zone until its parent has the new DS record", z.name)
	}
	offer.Keys, err = keys.signingOnly().seal(s.purpose(z.definition), wanted.To)
	return offer, err
}

func (s *Service) ownersHandover(z *zoneState, to peer.ID) (h protocol.ZoneHandover, err error) {
	if len(z.Handovers) == protocol.MaxZoneHandovers {
		return h, fail(ErrInvalid, "owners can hand a zone on %d times in a row: export it, delete it, and import it on the new owner", protocol.MaxZoneHandovers)
	}
	h = protocol.ZoneHandover{Zone: z.name, ID: z.firstID(), From: s.self, To: to, Time: time.Now().UnixMilli(), After: z.lastHandover()}
	h.Sig, err = s.hostKey().Sign(s.signedBytes(h))
	return h, err
}

// adminsHandover returns one that overrules all that this node knows of, once it is endorsed.
func (s *Service) adminsHandover(z *zoneState, to peer.ID) (protocol.ZoneHandover, error) {
	turn := z.turn()
	if z.offer != nil {
		turn = max(turn, z.offer.turn())
	}
	if !s.rights.Managed() {
		return protocol.ZoneHandover{}, failure{trust.ErrOpenNetwork, ErrDenied}
	} else if turn == math.MaxUint64 {
		return protocol.ZoneHandover{}, fail(ErrDenied, "an admin has used up the numbers for handovers of %s: remove that admin with --undo", z.name)
	}
	return protocol.ZoneHandover{Zone: z.name, ID: z.firstID(), From: s.self, To: to, Time: time.Now().UnixMilli(), Turn: turn + 1}, nil
}

// Reserve returns that of a zone. It is no secret: the ledger has it too.
func (s *Service) Reserve(name string) (types.Reserve, error) {
	e, err := s.snapshot(name)
	if err != nil {
		return types.Reserve{}, err
	}
	return types.Reserve{Sealed: e.Reserve, Purpose: s.purpose(e.definition)}, nil
}

// OpenReserve opens the reserve with the first admin key or the recovery key, and encrypts it to a node.
func OpenReserve(r types.Reserve, node peer.ID, key crypto.PrivKey) (*protocol.Sealed, error) {
	if r.Sealed == nil {
		return nil, errors.New("the zone has no keys for admins")
	}
	raw, err := key.Raw()
	if err != nil {
		return nil, err
	}
	plain, err := vault.Open(r.Sealed, r.Purpose, raw)
	if err != nil {
		return nil, err
	}
	return vault.Seal(plain, r.Purpose, []peer.ID{node})
}
