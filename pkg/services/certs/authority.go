package certs

import (
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/certs/pki"
	"github.com/mudler/edgevpn/pkg/services/zones/vault"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

const (
	// maxHolders is how many admins are given the authority's key.
	maxHolders = 64
	// firstRootAfter is how long an admin's node runs before it makes a first root that nobody has asked
	// for. By then one that was restored from an old backup has heard of the root that there is.
	firstRootAfter = 5 * time.Minute
	// turn keeps admins' nodes from all replacing a retired root at once.
	turn = 2 * time.Second
)

var (
	errNotAdmin = fmt.Errorf("%w: run this on an admin's node", roster.ErrNotAdmin)
	errNoKey    = errors.New("it does not have the authority's key: start an admin's node that has, or if all are lost, " +
		"run `edgevpn ca rotate` on this one")
)

// tendAuthority is an admin's part: it sees to it that there is a root, and that every admin has its key.
func (s *Service) tendAuthority(ctx context.Context) {
	changed, stop := s.node.Trust().Watch()
	defer stop()
	started := time.Now()
	for needed := started; ; { // since when there has been no root
		var again <-chan time.Time
		switch wait, err := s.tend(started, needed); {
		case err != nil:
			s.log.Warn("cannot keep up the network's certificate authority, and will try again", zap.Error(err))
			again = time.After(time.Minute)
		case wait > 0:
			again = time.After(wait)
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-again:
		}
		if again == nil {
			needed = time.Now()
		}
	}
}

// tend does what is due, or returns how long this node is still to wait before it makes a root.
func (s *Service) tend(started, needed time.Time) (time.Duration, error) {
	v, err := s.view()
	switch {
	case err != nil || !v.isAdmin(s.node.ID()):
		return 0, err
	case v.authority != nil:
		return 0, s.shareKey()
	case len(v.all) == 0:
		needed = started.Add(firstRootAfter)
	}
	if wait := time.Until(needed) + time.Duration(slices.Index(v.rights.Admins(), s.node.ID()))*turn; wait > 0 {
		return wait, nil
	}
	_, err = s.makeRoot(false)
	return 0, err
}

// Rotate retires the root, and makes a new one. It works on an admin's node.
func (s *Service) Rotate() error {
	_, err := s.makeRoot(true)
	return err
}

// makeRoot returns a view that has an authority. It makes one if there is none, or if that is to be replaced.
func (s *Service) makeRoot(replace bool) (*view, error) {
	s.signing.Lock()
	defer s.signing.Unlock()
	v, err := s.view()
	switch {
	case err != nil:
		return nil, err
	case !v.isAdmin(s.node.ID()):
		return nil, errNotAdmin
	case v.authority != nil && !replace:
		return v, nil
	}
	key, err := pki.NewKey()
	if err != nil {
		return nil, err
	}
	root, err := pki.NewRoot(s.domain, key)
	if err != nil {
		return nil, err
	}
	var replaces []roster.ID
	for _, a := range v.all {
		if !a.Retired {
			replaces = append(replaces, a.ID())
		}
	}
	made, holders := roster.Authority{Root: root.Standard.Raw, Strict: root.Strict.Raw}, v.holders()
	if !slices.Contains(holders, s.node.ID()) {
		holders = append(holders, s.node.ID())
	}
	if err := s.entrust(made, key, holders, replaces); err != nil {
		return nil, err
	}
	s.log.Info("made a root for the network's certificates", zap.String("domain", s.domain), zap.String("fingerprint", fingerprint(made)))
	if v, err = s.view(); err == nil && v.authority == nil {
		err = errors.New("the network's admins have changed meanwhile: try again")
	}
	return v, err
}

// holders returns the admins that are to have the key.
func (v *view) holders() []peer.ID {
	admins := v.rights.Admins()
	return admins[:min(len(admins), maxHolders)]
}

// shareKey gives the key to the admins that lack it, if this node has it.
func (s *Service) shareKey() error {
	s.signing.Lock()
	defer s.signing.Unlock()
	v, err := s.view()
	if err != nil || v.authority == nil {
		return err
	}
	lacking := slices.DeleteFunc(v.holders(), v.authority.heldBy)
	if len(lacking) == 0 || !v.authority.heldBy(s.node.ID()) {
		return nil
	}
	key, err := s.openKey(v.authority)
	if err != nil {
		return err
	}
	return s.entrust(v.authority.Authority, key, lacking, nil)
}

func (a *authority) heldBy(admin peer.ID) bool {
	return slices.ContainsFunc(a.Keys, func(sealed *protocol.Sealed) bool { return sealed.Keys[admin.String()] != nil })
}

func fingerprint(a roster.Authority) string {
	id := a.ID()
	return fmt.Sprintf("%x", id[:])
}

func purpose(a roster.Authority) string { return "edgevpn authority key\x00" + fingerprint(a) }

func (s *Service) entrust(a roster.Authority, key *ecdsa.PrivateKey, to []peer.ID, replaces []roster.ID) error {
	secret, err := key.Bytes()
	if err != nil {
		return err
	}
	sealed, err := vault.Seal(secret, purpose(a), to)
	if err != nil {
		return err
	}
	return s.node.Trust().Entrust(a, sealed, to, replaces)
}

// openKey decrypts the authority's key, which is never stored in the clear.
func (s *Service) openKey(a *authority) (*ecdsa.PrivateKey, error) {
	host, err := s.node.Host().Peerstore().PrivKey(s.node.ID()).Raw()
	if err != nil {
		return nil, err
	}
	for _, sealed := range a.Keys {
		secret, err := vault.Open(sealed, purpose(a.Authority), ed25519.PrivateKey(host))
		if err != nil {
			continue // it is for other admins
		}
		if key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), secret); err == nil && key.PublicKey.Equal(a.root.Standard.PublicKey) {
			return key, nil
		}
	}
	return nil, errNoKey
}
