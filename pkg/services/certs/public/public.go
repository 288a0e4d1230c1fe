// Package public keeps certificates for names in real domains, which it gets by ACME (RFC 8555).
// It answers the DNS-01 challenge in the network's own zones.
package public

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/net/idna"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/zones"
)

const (
	// MaxNames is how many names one node keeps certificates for.
	MaxNames = 100
	// DefaultDirectory is Let's Encrypt's.
	DefaultDirectory = "https://acme-v02.api.letsencrypt.org/directory"

	// The pause after a failed order doubles between these. Authorities limit failures by the hour.
	firstPause, longestPause = 15 * time.Minute, 6 * time.Hour
	// lookEvery bounds each wait, since a timer knows nothing of a sleep or of a clock that is set.
	lookEvery = 5 * time.Minute
)

// ErrNotFound means that the node keeps no certificate for a name.
var ErrNotFound = errors.New("this node keeps no certificate for that name: `edgevpn ca status` lists those that it does")

// Service keeps one node's certificates renewed. It is safe for concurrent use.
type Service struct {
	node  *node.Node
	zones *zones.Service
	log   *zap.Logger
	added chan struct{}
	stop  func()

	mu       sync.Mutex // guards the fields below
	stored   stored
	attempts map[string]attempt
}

// attempt is the last order for a name in this run.
type attempt struct {
	failure error
	pause   time.Duration
	next    time.Time // before which there is no other
}

// Start takes a node that has started, and its zones.
func Start(n *node.Node, hosted *zones.Service) (s *Service, err error) {
	s = &Service{node: n, zones: hosted, log: n.Logger(), added: make(chan struct{}, 1), attempts: map[string]attempt{}}
	if s.stored, err = load(n.State(), s.log); err != nil {
		return nil, err
	}
	s.stop = wake.Go(context.Background(), s.run)
	return s, nil
}

// Close gives up an order that is under way.
func (s *Service) Close() error {
	s.stop()
	return nil
}

func parseName(text string) (string, error) {
	base, wildcard := strings.CutPrefix(strings.TrimSuffix(strings.TrimSpace(text), "."), "*.")
	name, err := idna.Lookup.ToASCII(base)
	if wildcard {
		name = "*." + name
	}
	if err != nil || protocol.CheckDNSKey(name) != nil || strings.HasSuffix(name, ".internal") {
		return "", fmt.Errorf("%.253q is no name in a real domain: give one such as wiki.example.com or *.apps.example.com", text)
	}
	return name, nil
}

// Add has the node keep a certificate for a name, and returns before that is ordered. If the authority has
// terms to which the user has not agreed, Add changes nothing and returns their URL. It has then read only the directory.
func (s *Service) Add(ctx context.Context, wanted types.NewACMEName) (answer types.ACMEAnswer, err error) {
	name, err := parseName(wanted.Name)
	if err != nil {
		return answer, err
	} else if _, err := s.zoneOf(name); err != nil {
		return answer, err
	}
	s.mu.Lock()
	directory := cmp.Or(strings.TrimSpace(wanted.Directory), s.stored.Names[name].Directory, DefaultDirectory)
	s.mu.Unlock()
	if u, err := url.Parse(directory); err != nil || u.Scheme != "https" || u.Host == "" || u.User != nil {
		return answer, fmt.Errorf("the directory must be an https URL with no password, such as %s", DefaultDirectory)
	}
	found, err := newClient(directory).Discover(ctx)
	if err != nil {
		return answer, fmt.Errorf("cannot read the ACME directory at %s: %.500s", directory, err.Error())
	} else if found.ExternalAccountRequired {
		return answer, errors.New("that authority needs an external account binding, which is not supported: choose another with --directory")
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	a, held := s.stored.Accounts[directory], s.stored.Names[name]
	if found.Terms != "" && found.Terms != a.Terms && found.Terms != wanted.AgreedTerms {
		return types.ACMEAnswer{Terms: found.Terms}, nil
	} else if held.Directory == "" && len(s.stored.Names) >= MaxNames {
		return answer, fmt.Errorf("a node keeps certificates for %d names: remove some, or use a wildcard", MaxNames)
	}
	a.Terms, a.Email, held.Directory = found.Terms, cmp.Or(strings.TrimSpace(wanted.Email), a.Email), directory
	if err := s.changeLocked(func(next *stored) { next.Accounts[directory], next.Names[name] = a, held }); err != nil {
		return answer, err
	}
	delete(s.attempts, name)
	wake.Up(s.added)
	return types.ACMEAnswer{Name: name}, nil
}

// Remove destroys a name's key and certificate.
func (s *Service) Remove(name string) error {
	name, _ = parseName(name)
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, held := s.stored.Names[name]; !held {
		return ErrNotFound
	}
	delete(s.attempts, name)
	return s.changeLocked(func(next *stored) { delete(next.Names, name) })
}

// find returns what is kept for a host name, or else for the wildcard above it.
func (s *Service) find(name string) (kept, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	label, parent, _ := strings.Cut(name, ".")
	exact, wildcard := s.stored.Names[name], s.stored.Names["*."+parent]
	if exact.certificate == nil && wildcard.Directory != "" {
		exact = wildcard
	}
	return exact, exact.Directory != "" && protocol.CheckHostLabel(label) == nil
}

// Covers reports whether the node keeps a certificate for a host name, or is to get one.
func (s *Service) Covers(name string) bool {
	_, found := s.find(name)
	return found
}

// Certificate returns the one for a host name. It never waits.
func (s *Service) Certificate(name string) (*tls.Certificate, error) {
	held, found := s.find(name)
	if !found {
		return nil, ErrNotFound
	} else if held.certificate == nil || time.Now().After(held.certificate.Leaf.NotAfter) {
		return nil, fmt.Errorf("this node has no valid certificate for %s: `edgevpn ca status` says why", name)
	}
	return held.certificate, nil
}

// List describes the names, in order.
func (s *Service) List() []types.ACMEName {
	all := []types.ACMEName{}
	s.mu.Lock()
	for _, name := range slices.Sorted(maps.Keys(s.stored.Names)) {
		held := s.stored.Names[name]
		n := types.ACMEName{Name: name, Directory: held.Directory, Ordering: s.isDueLocked(name, time.Now())}
		if held.certificate != nil {
			n.Expires = held.certificate.Leaf.NotAfter
		}
		if failure := s.attempts[name].failure; failure != nil {
			n.Problem = fmt.Sprintf("%.600s", failure.Error())
		}
		all = append(all, n)
	}
	s.mu.Unlock()
	return all
}

// Warnings lists the names whose last order failed.
func (s *Service) Warnings() (warnings []health.Warning) {
	for _, n := range s.List() {
		if n.Problem == "" {
			continue
		}
		state := "has no certificate"
		if !n.Expires.IsZero() {
			state = "has a certificate only until " + n.Expires.UTC().Format(time.DateOnly)
		}
		warnings = append(warnings, health.Warning{Code: "acme-failed", Message: fmt.Sprintf(
			"%s %s: %s; this node will try again, and at once after `edgevpn ca acme add '%[1]s'`", n.Name, state, n.Problem)})
	}
	return warnings
}

func (s *Service) isDueLocked(name string, now time.Time) bool {
	return s.stored.Names[name].isDue(now) && !now.Before(s.attempts[name].next)
}

func (s *Service) run(ctx context.Context) {
	for ctx.Err() == nil {
		s.withdraw() // what a crash or a full disk has left
		all := s.List()
		if i := slices.IndexFunc(all, func(n types.ACMEName) bool { return n.Ordering }); i >= 0 {
			s.renew(ctx, all[i].Name, all[i].Directory)
			continue
		}
		var again <-chan time.Time
		if len(all) > 0 {
			again = time.After(lookEvery)
		}
		select {
		case <-ctx.Done():
		case <-s.added:
		case <-again:
		}
	}
}

func (s *Service) renew(ctx context.Context, name, directory string) {
	fresh, err := s.order(ctx, name, directory)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stored.Names[name].Directory != directory || err != nil && ctx.Err() != nil {
		return // the user has changed their mind, or stopped the node
	}
	if err != nil {
		pause := min(max(2*s.attempts[name].pause, firstPause), longestPause)
		s.log.Warn("cannot get a certificate", zap.String("name", name), zap.Error(err), zap.Duration("again_in", pause))
		s.attempts[name] = attempt{err, pause, time.Now().Add(pause)}
		return
	}
	s.log.Info("got a certificate", zap.String("name", name), zap.Time("expires", fresh.certificate.Leaf.NotAfter))
	// Without a pause, a clock that is ahead would have the node order without end.
	s.stored.Names[name], s.attempts[name] = fresh, attempt{next: time.Now().Add(min(48*time.Hour, fresh.lifetime()/2))}
	if err := s.changeLocked(func(*stored) {}); err != nil {
		s.log.Warn("cannot store a certificate, so it is ordered again after a restart", zap.String("name", name), zap.Error(err))
	}
}
