package zones

import (
	"cmp"
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/miekg/dns"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
)

func leaveBehind(l *types.LeftBehind, reason error, sets ...setName) {
	for _, set := range sets {
		if l.Count++; len(l.Sets) < maxListed {
			l.Sets = append(l.Sets, types.LeftSet{Name: set.name, Type: dns.Type(set.kind).String(), Reason: reason.Error()})
		}
	}
}

// Dismiss takes a role from a member. What a writer wrote stays, as far as this node
// has seen it and can store it. Nothing that it wrote can keep it from being removed.
func (s *Service) Dismiss(name string, role types.ZoneRole, member peer.ID) (types.Zone, error) {
	var left types.LeftBehind
	info, err := s.amend(name, func(a *amendment) error {
		if member == s.self {
			return fail(ErrInvalid, "the owner is always a %s", role)
		} else if !slices.Contains(*holdersOf(role, &a.Zone), member) {
			return fail(ErrNotFound, "%s is no %s of %s", s.describeMember(member), role, a.zoneState.name)
		}
		left = s.dismiss(a, role, member)
		return nil
	})
	if err == nil && left.Count > 0 {
		info.LeftBehind = &left
		s.reportLeft(info.Name, member, left)
	}
	return info, err
}

func (s *Service) dismiss(a *amendment, role types.ZoneRole, member peer.ID) (left types.LeftBehind) {
	holders := holdersOf(role, &a.Zone)
	if *holders = slices.DeleteFunc(*holders, func(p peer.ID) bool { return p == member }); role == Writer {
		left = s.adopt(a.zoneState, member)
		a.Serial += max(a.zoneState.part(member), s.memory.Known[a.zoneState.name].Parts[member.String()]) + unseenWrites
	}
	return left
}

func (s *Service) reportLeft(name string, writer peer.ID, left types.LeftBehind) {
	if left.Count > 0 {
		s.log.Warn("some writes of a removed writer could not be kept", zap.String("zone", name),
			zap.Stringer("writer", writer), zap.Int("sets", left.Count), zap.String("reason", left.Sets[0].Reason))
	}
}

// restsOn reports whether a set would change, or be in conflict, without one of its drafts.
func (b *zoneState) restsOn(name string, d draft) bool {
	all := b.versions(name, d.kind)
	if len(all) == 1 {
		return d.Data != nil || d.Seen != nil // a deletion matters if what it deleted is still to arrive
	}
	rest := slices.DeleteFunc(slices.Clone(all), func(other draft) bool { return other.writer == d.writer })
	return !slices.EqualFunc(headsOf(all), headsOf(rest), func(a, b draft) bool { return a.writer == b.writer })
}

// adopt writes under our own key the sets that rest on another writer's entries.
func (s *Service) adopt(b *zoneState, writer peer.ID) (left types.LeftBehind) {
	e, written := newEdit(b), map[setName]uint64{}
	e.always = true
	for name, drafts := range b.drafts {
		for _, d := range drafts {
			if d.writer != writer || !b.restsOn(name, d) {
				continue
			}
			if set, records := (setName{name, d.kind}), e.get(name, d.kind); records == nil && e.isVital(name, d.kind) {
				leaveBehind(&left, errors.New("a zone cannot do without it"), set)
			} else {
				written[set] = d.version
				e.stage(name, d.kind, records)
			}
		}
	}

	// The oldest go first, so that a flood costs the zone nothing that it had before.
	writes := e.plan()
	slices.SortStableFunc(writes, func(a, b write) int { return cmp.Compare(written[a.setName], written[b.setName]) })
	var changes []blockchain.Change
	var sets []setName
	for i, change := range s.changesFor(b, writes) {
		if len(change.Value) > entry.MaxValueSize {
			leaveBehind(&left, errors.New("it is too large"), writes[i].setName)
		} else {
			changes, sets = append(changes, change), append(sets, writes[i].setName)
		}
	}
	fitting := s.ledger.Fitting(s.spare, changes)
	stored, err := s.store(changes[:fitting])
	leaveBehind(&left, err, sets[stored:fitting]...)
	leaveBehind(&left, errNoRoom, sets[fitting:]...)
	return left
}
