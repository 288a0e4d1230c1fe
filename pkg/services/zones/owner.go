package zones

import (
	"cmp"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// A name can have several charters: the claim in the zones bucket, one for each member to which
// the zone was handed, and those in archives. This file decides which counts. It needs the service's lock.

// candidate is a charter that may count.
type candidate struct {
	*charter
	title
	inLedger bool // and not only in an archive
}

// title is how well a charter is backed. Its fields count in their order.
type title struct {
	valid bool
	turn  uint64 // of the admin's handover that they start from
	start string // its hash, which decides between admins that acted at once
	// endorsed counts the handovers up to the last that an admin has endorsed.
	endorsed int
	// witnessed says that they include the one that this node follows, which an earlier owner cannot take back.
	witnessed bool
	// archived says that an admin has endorsed an archive with this charter. Who claims the name afterwards does not get it.
	archived bool
	length   int
	last     string
}

func (t title) compare(other title) int {
	return cmp.Or(compareBool(t.valid, other.valid), cmp.Compare(t.turn, other.turn), cmp.Compare(t.start, other.start),
		cmp.Compare(t.endorsed, other.endorsed), compareBool(t.witnessed, other.witnessed), compareBool(t.archived, other.archived),
		cmp.Compare(t.length, other.length), cmp.Compare(t.last, other.last))
}

func compareBool(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// weigh returns the title that a charter's handovers give.
func (s *Service) weigh(c *charter) title {
	if c.Handovers == nil {
		return title{valid: true}
	}
	t := title{length: len(c.hashes), last: c.lastHandover()}
	settled := 0 // how many need no signer that still has its rights
	for i, hash := range c.hashes {
		if _, endorsed := s.rights.Endorsed(hash); endorsed {
			t.endorsed, settled = i+1, i+1
		} else if c.Handovers[i].Turn != 0 {
			return title{}
		}
		if hash.String() == s.memory.Known[c.name].Handover && (settled == i+1 || !s.isContradicted(c, c.Handovers[i].From)) {
			t.witnessed, settled = true, i+1
		}
	}
	first := c.Handovers[0]
	if first.Turn != 0 {
		t.turn, t.start = first.Turn, c.hashes[0].String()
	}
	t.valid = (settled > 0 || c.restsOn(s.claims[c.name])) &&
		!slices.ContainsFunc(c.Handovers[settled:], func(h protocol.ZoneHandover) bool { return !s.rights.MayOwn(h.From, c.name) })
	if !t.valid {
		return title{}
	}
	return t
}

// restsOn reports whether a claim, which may be nil, holds the name for a zone that was handed over.
func (c *charter) restsOn(claim *charter) bool {
	return claim != nil && claim.ID == c.firstID() && (claim.owner == c.Handovers[0].From ||
		claim.Format == protocol.ZoneHandedOver && slices.ContainsFunc(c.Handovers, func(h protocol.ZoneHandover) bool { return h.To == claim.owner }))
}

// isContradicted reports whether an admin vouches for something else than a handover that this node has witnessed:
// that its signer still had the zone when it was revoked, or that the name is that of another member's frozen zone.
func (s *Service) isContradicted(c *charter, signer peer.ID) bool {
	for key, a := range s.archives.best {
		if key.Zone != c.name || a.charter == nil || !s.isEndorsed(a) {
			continue
		}
		involved := key.Member == c.owner || slices.ContainsFunc(c.Handovers, func(h protocol.ZoneHandover) bool { return h.From == key.Member })
		if key.Member == signer && !s.rights.IsMember(signer) || !involved && c.turn() == 0 && a.charter.bars(s.rights, key.Member) {
			return true
		}
	}
	return false
}

// readClaims follows the zones bucket.
func (s *Service) readClaims() {
	claims := map[string]*charter{}
	for _, r := range s.ledger.Bucket(protocol.ZonesBucket) {
		c := s.claims[r.Key]
		if c == nil || c.owner != r.Owner || c.text != r.Value {
			c = s.readCharter(r.Key, r.Owner, r.Value)
		}
		if c != nil && c.Handovers == nil {
			claims[r.Key] = c
		}
	}
	s.claims = claims
}

// candidates lists, by name, the charters that may count.
func (s *Service) candidates() map[string][]candidate {
	all := map[string][]candidate{}
	for name, c := range s.claims {
		if s.rights.MayOwn(c.owner, name) {
			all[name] = append(all[name], candidate{c, s.weigh(c), true})
		}
	}
	for _, c := range s.papers.charters {
		if t := s.weigh(c); t.valid && !c.bars(s.rights, c.owner) {
			all[c.name] = append(all[c.name], candidate{c, t, true})
		}
	}
	for _, a := range s.archives.best {
		c := a.charter
		if c == nil {
			continue
		}
		t := s.weigh(c)
		t.archived = s.isEndorsed(a)
		// Its owner's own word counts again with its rights. And only an admin can say that a deletion came too late.
		if barred := c.bars(s.rights, c.owner); !barred && s.hasSpoken(c) || barred && !t.archived && s.isWithdrawn(c.name, c.owner, c.ID) {
			continue
		}
		all[c.name] = append(all[c.name], candidate{c, t, false})
	}
	return all
}

// hasSpoken reports whether the ledger has an entry of a charter's owner in that charter's place.
func (s *Service) hasSpoken(c *charter) bool {
	if c.Handovers != nil {
		return s.charterOf(c.name, c.owner) != nil
	}
	claim := s.claims[c.name]
	return claim != nil && claim.owner == c.owner || s.isWithdrawn(c.name, c.owner, c.ID)
}

// charterOf returns the charter that a member has written after a handover, or nil.
func (s *Service) charterOf(name string, owner peer.ID) *charter {
	return s.papers.charters[protocol.RecordSetKey{Zone: name, Writer: owner.String(), Type: protocol.CharterType, Name: "@"}.String()]
}

// isWithdrawn reports whether a first owner has deleted its zone, or has put another in its place.
func (s *Service) isWithdrawn(name string, owner peer.ID, id string) bool {
	return slices.ContainsFunc(s.ledger.Why(protocol.ZonesBucket, name).Records, func(r blockchain.Explained) bool {
		var now protocol.Zone
		return r.Owner == types.PeerID(owner) && (r.Deleted || r.Value.Unmarshal(&now) == nil && now.ID != id)
	})
}

// choose returns the charter that counts, and the best one that says that a zone of the name was deleted. Either may be nil.
func (s *Service) choose(candidates []candidate) (chosen, deletion *charter) {
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(b.title.compare(a.title), compareBool(b.inLedger, a.inLedger), cmp.Compare(b.Created, a.Created), cmp.Compare(b.owner, a.owner))
	})
	deleted := map[string]bool{}
	for _, c := range candidates {
		if c.Deleted && c.valid {
			deleted[c.firstID()], deletion = true, cmp.Or(deletion, c.charter)
		} else if !c.Deleted && !deleted[c.firstID()] {
			return c.charter, deletion
		}
	}
	return nil, deletion
}

// firstID returns the ID that the zone has, or had, in the zones bucket.
func (c *charter) firstID() string {
	if c.Handovers == nil {
		return c.ID
	}
	return c.Handovers[0].ID
}

// lastHandover returns the hash of the handover that made the owner, or "".
func (c *charter) lastHandover() string {
	if c.hashes == nil {
		return ""
	}
	return c.hashes[len(c.hashes)-1].String()
}

// turn returns that of the admin's handover on which the charter rests, or 0.
func (c *charter) turn() uint64 {
	if c.Handovers == nil {
		return 0
	}
	return c.Handovers[0].Turn
}
