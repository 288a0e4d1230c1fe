package zones

import (
	"cmp"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/order"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// A name can have several definitions: the claim in the zones bucket, one for each member to which
// the zone was handed, and those in archives. This file decides which counts. It needs the service's lock.

// candidate is a definition that may count.
type candidate struct {
	*definition
	backing
	inLedger bool // and not only in an archive
}

// backing is how well a definition is supported. Its fields count in their order.
type backing struct {
	valid bool
	turn  uint64 // of the admin's handover that they start from
	start string // its hash, which decides between admins that acted at once
	// endorsed counts the handovers up to the last that an admin has endorsed.
	endorsed int
	// witnessed says that they include the one that this node follows, which an earlier owner cannot take back.
	witnessed bool
	// archived says that an admin has endorsed an archive with this definition. Who claims the name afterwards does not get it.
	archived bool
	length   int
	last     string
}

func (t backing) compare(other backing) int {
	return cmp.Or(order.Bools(t.valid, other.valid), cmp.Compare(t.turn, other.turn), cmp.Compare(t.start, other.start),
		cmp.Compare(t.endorsed, other.endorsed), order.Bools(t.witnessed, other.witnessed), order.Bools(t.archived, other.archived),
		cmp.Compare(t.length, other.length), cmp.Compare(t.last, other.last))
}

// weigh returns the backing that a definition's handovers give.
func (s *Service) weigh(d *definition) backing {
	if d.Handovers == nil {
		return backing{valid: true}
	}
	t := backing{length: len(d.hashes), last: d.lastHandover()}
	settled := 0 // how many need no signer that still has its rights
	for i, hash := range d.hashes {
		if _, endorsed := s.rights.Endorsed(hash); endorsed {
			t.endorsed, settled = i+1, i+1
		} else if d.Handovers[i].Turn != 0 {
			return backing{}
		}
		if hash.String() == s.memory.Known[d.name].Handover && (settled == i+1 || !s.isContradicted(d, d.Handovers[i].From)) {
			t.witnessed, settled = true, i+1
		}
	}
	first := d.Handovers[0]
	if first.Turn != 0 {
		t.turn, t.start = first.Turn, d.hashes[0].String()
	}
	t.valid = (settled > 0 || d.restsOn(s.claims[d.name])) &&
		!slices.ContainsFunc(d.Handovers[settled:], func(h protocol.ZoneHandover) bool { return !s.rights.MayOwn(h.From, d.name) })
	if !t.valid {
		return backing{}
	}
	return t
}

// restsOn reports whether a claim, which may be nil, holds the name for a zone that was handed over.
func (d *definition) restsOn(claim *definition) bool {
	return claim != nil && claim.ID == d.firstID() && (claim.owner == d.Handovers[0].From ||
		claim.Format == protocol.ZoneHandedOver && slices.ContainsFunc(d.Handovers, func(h protocol.ZoneHandover) bool { return h.To == claim.owner }))
}

// isContradicted reports whether an admin vouches for something else than a handover that this node has witnessed:
// that its signer still had the zone when it was revoked, or that the name is that of another member's frozen zone.
func (s *Service) isContradicted(d *definition, signer peer.ID) bool {
	for key, a := range s.archives.best {
		if key.Zone != d.name || a.definition == nil || !s.isEndorsed(a) {
			continue
		}
		involved := key.Member == d.owner || slices.ContainsFunc(d.Handovers, func(h protocol.ZoneHandover) bool { return h.From == key.Member })
		if key.Member == signer && !s.rights.IsMember(signer) || !involved && d.turn() == 0 && a.definition.bars(s.rights, key.Member) {
			return true
		}
	}
	return false
}

// readClaims follows the zones bucket.
func (s *Service) readClaims() {
	claims := map[string]*definition{}
	for _, r := range s.ledger.Bucket(protocol.ZonesBucket) {
		d := s.claims[r.Key]
		if d == nil || d.owner != r.Owner || d.text != r.Value {
			d = s.readDefinition(r.Key, r.Owner, r.Value)
		}
		if d != nil && d.Handovers == nil {
			claims[r.Key] = d
		}
	}
	s.claims = claims
}

// candidates lists, by name, the definitions that may count.
func (s *Service) candidates() map[string][]candidate {
	all := map[string][]candidate{}
	for name, d := range s.claims {
		if s.rights.MayOwn(d.owner, name) {
			all[name] = append(all[name], candidate{d, s.weigh(d), true})
		}
	}
	for _, d := range s.metadata.definitions {
		if t := s.weigh(d); t.valid && !d.bars(s.rights, d.owner) {
			all[d.name] = append(all[d.name], candidate{d, t, true})
		}
	}
	for _, a := range s.archives.best {
		d := a.definition
		if d == nil {
			continue
		}
		t := s.weigh(d)
		t.archived = s.isEndorsed(a)
		// Its owner's own word counts again with its rights. And only an admin can say that a deletion came too late.
		if barred := d.bars(s.rights, d.owner); !barred && s.hasSpoken(d) || barred && !t.archived && s.isWithdrawn(d.name, d.owner, d.ID) {
			continue
		}
		all[d.name] = append(all[d.name], candidate{d, t, false})
	}
	return all
}

// hasSpoken reports whether the ledger has an entry of a definition's owner in that definition's place.
func (s *Service) hasSpoken(d *definition) bool {
	if d.Handovers != nil {
		return s.definitionOf(d.name, d.owner) != nil
	}
	claim := s.claims[d.name]
	return claim != nil && claim.owner == d.owner || s.isWithdrawn(d.name, d.owner, d.ID)
}

// definitionOf returns the definition that a member has written after a handover, or nil.
func (s *Service) definitionOf(name string, owner peer.ID) *definition {
	return s.metadata.definitions[protocol.RecordSetKey{Zone: name, Writer: owner.String(), Type: protocol.DefinitionType, Name: "@"}.String()]
}

// isWithdrawn reports whether a first owner has deleted its zone, or has put another in its place.
func (s *Service) isWithdrawn(name string, owner peer.ID, id string) bool {
	return slices.ContainsFunc(s.ledger.Why(protocol.ZonesBucket, name).Records, func(r types.Explained) bool {
		var now protocol.Zone
		return r.Owner == types.PeerID(owner) && (r.Deleted || r.Value.Unmarshal(&now) == nil && now.ID != id)
	})
}

// choose returns the definition that counts, and the best one that says that a zone of the name was deleted. Either may be nil.
func (s *Service) choose(candidates []candidate) (chosen, deletion *definition) {
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(b.compare(a.backing), order.Bools(b.inLedger, a.inLedger), cmp.Compare(b.Created, a.Created), cmp.Compare(b.owner, a.owner))
	})
	deleted := map[string]bool{}
	for _, c := range candidates {
		if c.Deleted && c.valid {
			deleted[c.firstID()], deletion = true, cmp.Or(deletion, c.definition)
		} else if !c.Deleted && !deleted[c.firstID()] {
			return c.definition, deletion
		}
	}
	return nil, deletion
}

// firstID returns the ID that the zone has, or had, in the zones bucket.
func (d *definition) firstID() string {
	if d.Handovers == nil {
		return d.ID
	}
	return d.Handovers[0].ID
}

// lastHandover returns the hash of the handover that made the owner, or "".
func (d *definition) lastHandover() string {
	if d.hashes == nil {
		return ""
	}
	return d.hashes[len(d.hashes)-1].String()
}

// turn returns that of the admin's handover on which the definition rests, or 0.
func (d *definition) turn() uint64 {
	if d.Handovers == nil {
		return 0
	}
	return d.Handovers[0].Turn
}
