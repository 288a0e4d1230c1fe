package certs

import (
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/services/certs/pki"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// MaxNames is how many names one member gets certificates for.
const MaxNames = 128

// view is what the admins have decided, and what members are called, at one moment. It never changes.
type view struct {
	rights    trust.ZoneRights
	directory *trust.Directory
	hosts     *dns.Directory
	domain    string

	all       []roster.Authority
	authority *authority      // the one in force, or nil
	own       func() []string // this node's names
}

// authority is one whose root has been checked.
type authority struct {
	roster.Authority
	root pki.Root
}

// view returns that of this moment.
func (s *Service) view() (*view, error) {
	if s.domain == "" {
		return nil, ErrNoAuthority
	} else if s.node.IsGuest() {
		return nil, errGuest
	}
	s.viewing.Lock()
	defer s.viewing.Unlock()
	before, v := s.latest, &view{rights: s.node.Trust().ZoneRights(), hosts: s.names.Directory(), domain: s.domain}
	if before != nil && before.rights == v.rights && before.hosts == v.hosts {
		return before, nil
	}
	var err error
	if v.directory, err = s.node.Trust().Directory(); err != nil {
		return nil, err
	}
	v.own = sync.OnceValue(func() []string { return v.namesOf(s.node.ID()) })
	v.all = v.directory.Roster().Authorities()
	v.authority, s.latest = inForce(s.domain, v.all), v
	return v, nil
}

// inForce returns the earliest authority that is not retired. One that holds for more than domain does not count.
func inForce(domain string, all []roster.Authority) *authority {
	for _, a := range all {
		if a.Retired {
			continue
		} else if root, err := pki.ParseRoot(domain, a.Root, a.Strict); err == nil {
			return &authority{a, root}
		}
	}
	return nil
}

// namesOf returns the full names that lead to a member and that an admin has confirmed: its host name, and then those that it is granted.
// An admin's own word does for its host name, or any member could end that certificate by calling itself the same.
func (v *view) namesOf(id peer.ID) (names []string) {
	own := v.hosts.HostName(id)
	if own == "" {
		return nil
	}
	var granted []string
	p, _ := v.directory.Policy() // one that cannot be read grants nothing
	for label, owner := range p.Grants.Labels() {
		if owner == id && label != own {
			granted = append(granted, label)
		}
	}
	slices.Sort(granted)
	for _, label := range append([]string{own}, granted...) {
		if len(names) < MaxNames && (v.directory.StandsFor(label, id) || label == own && v.isAdmin(id) && !v.isConfirmed(label)) {
			names = append(names, label+"."+v.domain)
		}
	}
	return names
}

// isConfirmed reports whether a label stands for any member.
func (v *view) isConfirmed(label string) bool {
	return slices.ContainsFunc(v.directory.Roster().Members(), func(m roster.Member) bool { return v.directory.StandsFor(label, m.ID) })
}

func (v *view) isAdmin(id peer.ID) bool {
	return v.directory.Roster().Appointment(id) != nil && v.rights.IsMember(id)
}
