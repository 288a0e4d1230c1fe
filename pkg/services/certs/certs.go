// Package certs gets a node the certificates with which it serves HTTPS.
//
// In a managed network they come from the network's own authority. Its root is in the roster, with
// its key encrypted to the admins. An admin's node gives each member an intermediate for its confirmed
// names, and the member makes its own leaves. Package public gets those of a real domain, by ACME.
// docs/reference/certificates.md has the rules.
package certs

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/certs/public"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/services/zones"
)

// ErrNoAuthority is the answer of an open network, in which any member could claim any name.
var ErrNoAuthority = errors.New("this network is open to whoever holds its token, so it has no admins and no certificate authority: " +
	"make it a managed one with `edgevpn network convert`, or use a real domain with `edgevpn ca acme add`")

var errGuest = errors.New("a guest gets no certificates, and cannot check the root: have a member send you what `edgevpn ca` prints")

// Service is one node's part in the network's certificates. It is safe for concurrent use.
type Service struct {
	// Public has the certificates of real domains.
	Public *public.Service

	node   *node.Node
	names  *dns.Registry
	log    *zap.Logger
	domain string // "" in an open network
	now    func() time.Time
	used   atomic.Bool // something serves under the node's names

	viewing sync.Mutex
	latest  *view

	signing sync.Mutex // held while this node makes a root, or passes its key on
	callers *lru.Cache[peer.ID, *rate.Limiter]

	renewing chan struct{} // holds a value while the node asks for an intermediate
	mu       sync.Mutex    // guards the fields below
	held     *intermediate
	failure  error // of the last request for one

	stop func()
}

// Start takes a node that has started, and its names and zones.
func Start(n *node.Node, names *dns.Registry, hosted *zones.Service) (*Service, error) {
	return start(n, names, hosted, n.Trust().Now)
}

func start(n *node.Node, names *dns.Registry, hosted *zones.Service, now func() time.Time) (s *Service, err error) {
	s = &Service{node: n, names: names, log: n.Logger(), domain: n.Trust().Domain(), now: now, renewing: make(chan struct{}, 1), stop: func() {}}
	if s.held, err = loadIntermediate(n.State(), s.log); err != nil {
		return nil, err
	}
	if s.callers, err = lru.New[peer.ID, *rate.Limiter](maxCallers); err != nil {
		return nil, err
	}
	if s.Public, err = public.Start(n, hosted); err != nil {
		return nil, err
	}
	if s.domain != "" && !n.IsGuest() {
		n.Handle(protocol.CertificatesID, s.answer)
		tending, renewing := wake.Go(context.Background(), s.tendAuthority), wake.Go(context.Background(), s.keepIntermediate)
		s.stop = func() {
			n.Unhandle(protocol.CertificatesID)
			tending()
			renewing()
		}
	}
	return s, nil
}

// Close stops renewing, and answering members.
func (s *Service) Close() error {
	s.stop()
	return s.Public.Close()
}

func canonical(name string) string {
	return strings.ToLower(strings.TrimSuffix(strings.TrimSpace(name), "."))
}

// HostName returns the full name under which this node serves a label. "" stands for its own name,
// and a name in a real domain for itself. The error says why there can be no certificate, and the fix.
func (s *Service) HostName(label string) (string, error) {
	label = strings.TrimSuffix(strings.TrimSuffix(canonical(label), "."+protocol.Domain), "."+s.domain)
	if strings.Contains(label, ".") {
		if !s.Public.Covers(label) {
			return "", fmt.Errorf("this node has no certificate for %.253q: give a name of one word, "+
				"or get a certificate for a real domain with `edgevpn ca acme add`", label)
		}
		return label, nil
	}
	v, err := s.view()
	if err != nil {
		return "", err
	}
	own := v.hosts.HostName(s.node.ID())
	if own == "" {
		return "", errors.New("this node has no name in the network, since it does not run the VPN")
	} else if label == "" {
		label = own
	}
	name := label + "." + s.domain
	switch err := protocol.CheckHostLabel(label); {
	case err != nil:
		return "", fmt.Errorf("%.64q cannot be a name: %w", label, err)
	case slices.Contains(v.own(), name):
		return name, nil
	case v.directory.StandsFor(label, s.node.ID()) && len(v.own()) == MaxNames:
		return "", fmt.Errorf("a member gets certificates for %d names: have an admin take some of this node's out of grants.names", MaxNames)
	case label == own:
		return "", fmt.Errorf("no admin has confirmed that this node is %s, so it gets no certificate: "+
			"have one run `edgevpn members add %s --name %[1]s`", label, s.node.ID())
	}
	return "", fmt.Errorf("no admin has given this node the name %s, so it gets no certificate for it: "+
		"have one run `edgevpn ca grant %[1]s %s`", label, s.node.ID())
}

// Certificate returns the one for a name that HostName has returned. It asks an admin's node only if
// this one has no valid intermediate for the name, and is otherwise quick enough for every handshake.
func (s *Service) Certificate(ctx context.Context, hostName string) (*tls.Certificate, error) {
	name, err := s.HostName(hostName)
	switch {
	case err != nil:
		return nil, err
	case name != canonical(hostName):
		return nil, fmt.Errorf("this node has no certificate for %.253q: its name is %s", hostName, name)
	case !strings.HasSuffix(name, "."+s.domain):
		return s.Public.Certificate(name)
	}
	s.used.Store(true)
	serves := func(i *intermediate) bool { return i.covers(name) && s.now().Before(i.NotAfter) }
	if !serves(s.intermediate()) {
		if err := s.renew(ctx, serves); err != nil {
			return nil, fmt.Errorf("there is no valid certificate for %s: %w", name, err)
		}
	}
	held := s.intermediate()
	if !serves(held) {
		return nil, fmt.Errorf("the admin's node has yet to hear that %s is this node's: try again", name)
	}
	return held.leaf(name, s.now())
}
