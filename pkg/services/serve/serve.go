// Package serve offers local web services to members over HTTPS, and tells each who is calling.
//
// A site is a name, a port of the node's overlay addresses, and a target. The sites on one port
// share a listener, which takes only what comes through the tunnel, and so through its packet filter.
// An open network has no authority, so there a site without a public name is plain HTTP.
package serve

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/limit"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/services/certs"
	"github.com/mudler/edgevpn/pkg/services/overlay"
)

const (
	// MaxSites is how many sites one node serves.
	MaxSites = 64

	stateFile    = "sites.json"
	stateVersion = 1

	// certificatePatience is how long a certificate may take, which a public authority may have to issue.
	certificatePatience = 2 * time.Minute
)

// Certificates says under which names the node can serve, and proves them. *certs.Service is one.
type Certificates interface {
	// HostName returns the whole name for a label, or for "" the node's own.
	HostName(label string) (string, error)
	Certificate(ctx context.Context, hostName string) (*tls.Certificate, error)
}

// Service serves a node's sites. What the user got wrong is a *services.Refusal: RefusedInvalid, or RefusedMissing.
type Service struct {
	node    *node.Node
	network *overlay.Network
	certs   Certificates
	log     *zap.Logger

	connections, requests limit.Counter[peer.ID]
	changed               chan struct{} // wakes follow
	stop                  func()

	mu        sync.Mutex // guards the fields below, and those of each site that say so
	sites     []*site    // by name; replaced, never changed
	listeners map[uint16]*listener
	damaged   error // of the state file, until that is written anew
	closed    bool
}

// Start serves the sites that the node remembers. One that cannot be served is tried again until it can.
func Start(n *node.Node, network *overlay.Network, certificates Certificates) (*Service, error) {
	s := &Service{node: n, network: network, certs: certificates, log: n.Logger(), changed: make(chan struct{}, 1), listeners: map[uint16]*listener{}}
	stored, _, err := state.Load[[]record](n.State(), stateFile, stateVersion)
	if errors.Is(err, state.ErrDamaged) {
		s.damaged = err
		s.log.Warn("the remembered sites are unreadable", zap.Error(err))
	} else if err != nil {
		return nil, err
	}
	for _, r := range stored {
		s.sites = append(s.sites, newSite(r, s.log))
	}
	s.reconcile()
	stopFollowing, stopRenewing := wake.Go(context.Background(), s.follow), wake.Go(context.Background(), s.renew)
	s.stop = func() { stopFollowing(); stopRenewing() }
	return s, nil
}

// Add serves a site in place of any of that name, and remembers it. It returns once the
// site has its certificate and its port. After an error, what was served still is.
func (s *Service) Add(ctx context.Context, wanted types.Site) (status types.SiteStatus, err error) {
	if wanted, err = normalize(wanted); err != nil {
		return status, services.Refuse(protocol.RefusedInvalid, "%v", err)
	}
	r := record{Site: wanted}
	_, noAuthority := s.certs.HostName(r.Name)
	r.Plain = errors.Is(noAuthority, certs.ErrNoAuthority) && !strings.Contains(r.Name, ".")
	host, err := s.hostName(r)
	if err != nil {
		return status, err
	}
	label, _, _ := strings.Cut(r.Name, ".")
	for _, shorter := range []string{label, ""} { // one site has one name, however that was typed
		if same, _ := s.hostName(record{Site: types.Site{Name: shorter}, Plain: r.Plain}); same == host {
			r.Name = shorter
		}
	}
	if !r.Plain {
		issuing, cancel := context.WithTimeout(ctx, certificatePatience)
		defer cancel()
		if _, err := s.certs.Certificate(issuing, host); err != nil {
			return status, err
		}
	}
	added, notes, err := s.add(r, host)
	if err != nil {
		return status, err
	}
	if r.Plain {
		notes = append(notes, fmt.Sprintf("This is plain HTTP, inside the encrypted tunnel, because %v.", noAuthority))
	}
	status = s.describe(ctx, added)
	status.Notes = slices.Concat(notes, s.advise(ctx, added))
	return status, nil
}

func (s *Service) add(r record, host string) (added *site, notes []string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.closeUnusedLocked()
	next := slices.Clone(s.sites)
	i, replaces := slices.BinarySearchFunc(next, r.Name, func(other *site, name string) int { return cmp.Compare(other.Name, name) })
	var former record
	switch {
	case s.closed:
		return nil, nil, net.ErrClosed
	case replaces:
		if former = next[i].record; former.Plain == r.Plain {
			r.Port, r.Published = cmp.Or(r.Port, former.Port), former.Published
		}
		if r == former && next[i].host == host && next[i].failure == nil {
			return next[i], nil, nil
		}
		if next = slices.Delete(next, i, i+1); r.Target != former.Target {
			notes = append(notes, fmt.Sprintf("It led to %s until now. To serve both, give one a --name.", former.Target))
		}
	case len(next) >= MaxSites:
		return nil, nil, fmt.Errorf("a node serves at most %d sites: end some with `edgevpn serve remove`", MaxSites)
	}
	if r.Port != 0 {
		err = s.listenLocked(r)
	} else if r.Port, err = s.choosePortLocked(r); r.Port != r.scheme().usualPort {
		notes = append(notes, fmt.Sprintf("Port %d is another program's, or needs privileges, so this site has port %d.", r.scheme().usualPort, r.Port))
	}
	if err == nil {
		r.Published, err = s.publish(r)
	}
	if err != nil {
		return nil, nil, err
	}
	added = newSite(r, s.log)
	added.host = host
	err = s.replaceLocked(slices.Insert(next, i, added))
	switch {
	case err != nil && !former.Published:
		s.withdraw(r)
	case err == nil && !r.Published:
		s.withdraw(former)
	}
	return added, notes, err
}

// Remove ends the site with that label, whole name or URL, and its requests. "" is the one under the node's own name.
func (s *Service) Remove(word string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	name := nameIn(word)
	i := slices.IndexFunc(s.sites, func(other *site) bool { return other.goesByLocked(name) })
	switch {
	case s.closed:
		return net.ErrClosed
	case i < 0 && word == "":
		return services.Refuse(protocol.RefusedMissing, "nothing is served under this node's own name: give a name that `edgevpn serve list` shows")
	case i < 0 || name == "" && word != "":
		return services.Refuse(protocol.RefusedMissing, "this node does not serve %+.80q: give a name or URL that `edgevpn serve list` shows", word)
	}
	gone := s.sites[i]
	if err := s.replaceLocked(slices.Delete(slices.Clone(s.sites), i, i+1)); err != nil {
		return err
	}
	s.withdraw(gone.record)
	s.closeUnusedLocked()
	return nil
}

// replaceLocked stores the sites, and ends those that are no longer among them.
func (s *Service) replaceLocked(next []*site) error {
	stored := []record{}
	for _, one := range next {
		stored = append(stored, one.record)
	}
	if err := state.Save(s.node.State(), stateFile, stateVersion, stored); err != nil {
		return fmt.Errorf("%w: %w", blockchain.ErrStorage, err)
	}
	for _, one := range s.sites {
		if !slices.Contains(next, one) {
			one.end()
		}
	}
	s.sites, s.damaged = next, nil
	wake.Up(s.changed)
	return nil
}

func (s *Service) all() []*site {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sites
}

// find returns the site with that whole name on that port, or nil. Access rules go by port, so no other port's will do.
func (s *Service) find(host string, port uint16) *site {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, one := range s.sites {
		if one.host == host && one.Port == port && host != "" {
			return one
		}
	}
	return nil
}

// Close stops serving and ends every connection. The sites stay in the state file.
func (s *Service) Close() error {
	s.stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, one := range s.sites {
		one.end()
	}
	s.sites, s.closed = nil, true
	s.closeUnusedLocked()
	return nil
}
