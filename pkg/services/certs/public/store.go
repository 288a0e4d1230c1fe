package public

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node/state"
)

const (
	stateFile    = "acme.json"
	stateVersion = 1
)

// stored is the state file.
type stored struct {
	Accounts map[string]account `json:"accounts"` // by directory
	Names    map[string]kept    `json:"names"`
	// Proof is stored before it is published, so that a crash does not leave it in its zone. Orders come one at a time.
	Proof proof `json:"proof,omitzero"`
}

// proof is the answer to a challenge.
type proof struct {
	Zone string `json:"zone"`
	Name string `json:"name"`
	Text string `json:"text"`
}

type account struct {
	Terms string `json:"terms,omitempty"` // the URL of those to which the user has agreed
	Email string `json:"email,omitempty"`
	Key   []byte `json:"key,omitempty"` // in DER
}

// kept is one name's certificate.
type kept struct {
	Directory string `json:"directory"`        // that is to give the next one
	Issuer    string `json:"issuer,omitempty"` // the directory that gave this one
	PEM       string `json:"pem,omitempty"`    // the key and the chain

	certificate *tls.Certificate // nil without one
}

func (k *kept) parse() error {
	c, err := tls.X509KeyPair([]byte(k.PEM), []byte(k.PEM))
	if err == nil {
		k.certificate = &c
	}
	return err
}

func (k kept) lifetime() time.Duration {
	return k.certificate.Leaf.NotAfter.Sub(k.certificate.Leaf.NotBefore)
}

// isDue reports whether a new certificate is wanted, as it is when a third of its time is left.
func (k kept) isDue(now time.Time) bool {
	return k.certificate == nil || k.Issuer != k.Directory || k.certificate.Leaf.NotAfter.Sub(now) < k.lifetime()/3
}

func (s stored) clone() stored {
	next := stored{map[string]account{}, map[string]kept{}, s.Proof}
	maps.Copy(next.Accounts, s.Accounts)
	maps.Copy(next.Names, s.Names)
	return next
}

func load(dir *state.Dir, log *zap.Logger) (stored, error) {
	s, _, err := state.Load[stored](dir, stateFile, stateVersion)
	if errors.Is(err, state.ErrDamaged) {
		log.Warn("the stored certificates are unreadable: get them again with `edgevpn ca acme add`", zap.Error(err))
		s, err = stored{}, nil
	}
	for name, held := range s.Names {
		if held.parse() == nil { // otherwise it is ordered again
			s.Names[name] = held
		}
	}
	return s.clone(), err
}

// changeLocked edits what is stored. If the disk refuses, it stays as it was.
func (s *Service) changeLocked(edit func(next *stored)) error {
	next := s.stored.clone()
	edit(&next)
	if err := state.Save(s.node.State(), stateFile, stateVersion, next); err != nil {
		return fmt.Errorf("%w: %w", blockchain.ErrStorage, err)
	}
	s.stored = next
	return nil
}
