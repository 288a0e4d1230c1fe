package zones

import (
	"fmt"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
)

func (s *Service) snapshots() (snapshots []*snapshot) {
	for _, latest := range *s.catalog.Load() {
		snapshots = append(snapshots, latest.Load())
	}
	slices.SortFunc(snapshots, func(a, b *snapshot) int { return strings.Compare(a.name, b.name) })
	return snapshots
}

func (s *Service) snapshot(text string) (*snapshot, error) {
	name, err := ParseName(text)
	if err != nil {
		return nil, err
	}
	key, _ := zone.KeyOf(name + ".")
	if latest := (*s.catalog.Load())[key]; latest != nil {
		return latest.Load(), nil
	}
	return nil, noZone(name)
}

// whole is snapshot for a zone whose SOA has arrived.
func (s *Service) whole(name string) (*snapshot, error) {
	e, err := s.snapshot(name)
	if err == nil && e.zone == nil {
		return nil, fail(ErrNotFound, "the records of %s have yet to arrive: try again in a moment", e.name)
	}
	return e, err
}

// List describes the network's zones, by name.
func (s *Service) List() []types.Zone {
	list := []types.Zone{}
	for _, e := range s.snapshots() {
		list = append(list, e.info())
	}
	return list
}

// Info describes one zone.
func (s *Service) Info(name string) (types.Zone, error) {
	e, err := s.snapshot(name)
	if err != nil {
		return types.Zone{}, err
	}
	return e.info(), nil
}

func (e *snapshot) info() types.Zone {
	info := types.Zone{
		Name: e.name, Owner: types.PeerID(e.owner), Serial: e.serial, Inside: e.inside(),
		Frozen: e.frozen, OfferedTo: types.PeerID(e.offeredTo), Replace: e.Replace, Rollover: e.rollover(),
		Writers: types.PeerIDs(e.Writers), Servers: types.PeerIDs(e.Servers),
		Keys: append([]protocol.ZoneKey{}, e.Keys...), Conflicts: append([]types.Conflict{}, e.conflicts...),
	}
	if e.zone != nil {
		info.Records = e.zone.Len()
	}
	if e.DNSKEY != nil {
		info.DS, info.DNSKEY = e.describeKey(e.DNSKEY)
	}
	return info
}

// describeKey returns the DS and DNSKEY records of a signing key.
func (d *definition) describeKey(public []byte) (ds, dnskey string) {
	key := zone.DNSKEY(d.Origin(), public)
	if digest := key.ToDS(dns.SHA256); digest != nil {
		return strings.ReplaceAll(digest.String(), "\t", " "), strings.ReplaceAll(key.String(), "\t", " ")
	}
	return "", ""
}

func (e *snapshot) inside() string {
	if found := e.service.View(Everything).find(e.key); found != nil && found.key != e.key {
		return found.name
	}
	return ""
}

// Warnings lists what is amiss in the zones that this node has.
func (s *Service) Warnings() []health.Warning {
	snapshots, rights := s.snapshots(), s.node.Trust().ZoneRights()
	those := func(match func(*snapshot) bool) (names []string) {
		for _, e := range snapshots {
			if match(e) {
				names = append(names, e.name)
			}
		}
		return names
	}
	own := func(match func(*snapshot) bool) []string {
		return those(func(e *snapshot) bool { return e.owner == s.self && !e.frozen && match(e) })
	}
	var invalid []string
	for _, e := range snapshots {
		if e.mayWrite(s.self) {
			invalid = append(invalid, e.invalid...)
		}
	}
	return slices.Concat(
		warn("zone-invalid", invalid,
			"records of %s are stored in a form that other servers refuse, so they are left out or, if clients can use them, may stop a transfer: "+
				"write them again with `edgevpn zone record set`, or delete them"),
		warn("zone-conflict", those(func(e *snapshot) bool { return e.mayWrite(s.self) && len(e.conflicts) > 0 }),
			"writers changed the same records of %s without sight of each other: `edgevpn zone show` has what was set aside, and writing those records again ends this"),
		warn("zone-hidden", own(func(e *snapshot) bool { return e.inside() != "" }),
			"%s lies in an earlier zone of another member, which answers instead: have that zone's owner make this node a writer"),
		warn("zone-serial", those(func(e *snapshot) bool { return e.ahead }),
			"this node holds the serial of %s above that of other members, because writes that it had counted are gone: start one of its writers, or on one set the SOA with a later serial than this node's"),
		warn("zone-frozen", those(func(e *snapshot) bool {
			return e.frozen && (e.mayWrite(s.self) || slices.Contains(rights.Admins(), s.self))
		}),
			"the owner of %s is no member, or has no grant for it: it is still served, and an admin can run `edgevpn zone handover`"),
		warn("zone-rollover", own(func(e *snapshot) bool { return e.Rollover != nil }),
			"the signing key of %s is being replaced: `edgevpn zone show` has the DS record for the parent, and the next step"),
		warn("zone-keys", own(func(e *snapshot) bool { return len(e.Replace) > 0 }),
			"a former holder knows TSIG keys of %s: `edgevpn zone show` lists them; add each again with `edgevpn zone key add`, or remove it"),
	)
}

// warn returns a warning about some zones, if there are any.
func warn(code string, names []string, format string) []health.Warning {
	const most = 5
	if len(names) == 0 {
		return nil
	} else if len(names) > most {
		names = append(names[:most], fmt.Sprintf("%d more", len(names)-most))
	}
	return []health.Warning{{Code: code, Message: fmt.Sprintf(format, strings.Join(names, ", "))}}
}

func (s *Service) describeMember(id peer.ID) string {
	if id == s.self {
		return "this node"
	}
	for _, m := range s.node.Members() {
		if m.ID == id && m.Name != "" {
			return fmt.Sprintf("%q (%s)", m.Name, id)
		}
	}
	return id.String()
}
