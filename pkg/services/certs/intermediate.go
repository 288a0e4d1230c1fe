package certs

import (
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/services/certs/pki"
)

const (
	stateFile    = "intermediate.json"
	stateVersion = 1
)

// storedIntermediate is the state file. Both fields are in DER.
type storedIntermediate struct {
	Certificate []byte `json:"certificate"`
	Key         []byte `json:"key"`
}

// intermediate is this node's, with the leaves that it has made.
type intermediate struct {
	*x509.Certificate
	key *ecdsa.PrivateKey

	mu     sync.Mutex
	leaves map[string]*tls.Certificate
}

func newIntermediate(der []byte, key *ecdsa.PrivateKey) (*intermediate, error) {
	c, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	} else if !key.PublicKey.Equal(c.PublicKey) {
		return nil, errors.New("the intermediate is for another key")
	}
	return &intermediate{Certificate: c, key: key, leaves: map[string]*tls.Certificate{}}, nil
}

// loadIntermediate returns nil if the node has none.
func loadIntermediate(dir *state.Dir, log *zap.Logger) (i *intermediate, _ error) {
	stored, found, err := state.Load[storedIntermediate](dir, stateFile, stateVersion)
	if err != nil && !errors.Is(err, state.ErrDamaged) || err == nil && !found {
		return nil, err
	}
	key, errKey := x509.ParseECPrivateKey(stored.Key)
	if err == nil && errKey == nil {
		i, err = newIntermediate(stored.Certificate, key)
	}
	if i == nil {
		log.Warn("the stored intermediate certificate is unreadable, so an admin's node must give this one another", zap.Error(errors.Join(err, errKey)))
	}
	return i, nil
}

func (i *intermediate) save(dir *state.Dir) error {
	key, err := x509.MarshalECPrivateKey(i.key)
	if err != nil {
		return err
	}
	return state.Save(dir, stateFile, stateVersion, storedIntermediate{i.Raw, key})
}

func (i *intermediate) covers(name string) bool {
	return i != nil && slices.Contains(i.PermittedDNSDomains, name)
}

func (i *intermediate) isFrom(a *authority) bool {
	return i != nil && a != nil && i.CheckSignatureFrom(a.root.Standard) == nil
}

// isFresh reports whether it is too soon to ask for another. One from the future came from a wrong clock.
func (i *intermediate) isFresh(now time.Time) bool {
	issued := pki.Issued(i.Certificate)
	return now.Sub(issued) < min(day, i.NotAfter.Sub(issued)/2) && issued.Sub(now) <= maxSkew
}

// leaf returns the certificate of a name, which is a new one each day.
func (i *intermediate) leaf(name string, now time.Time) (*tls.Certificate, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if c := i.leaves[name]; c != nil {
		// A clock that is behind the intermediate's start would only get the same dates again.
		if made := pki.Issued(c.Leaf); now.Sub(made).Abs() < day || now.Before(made) && c.Leaf.NotBefore.Equal(i.NotBefore) {
			return c, nil
		}
	}
	c, err := pki.NewLeaf(i.Certificate, i.key, name, now)
	i.leaves[name] = c
	return c, err
}
