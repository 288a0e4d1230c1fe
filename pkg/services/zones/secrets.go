package zones

import (
	"cmp"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/zones/vault"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
)

// Bounds on a TSIG secret, in bytes.
const (
	MinSecret = 16
	MaxSecret = 128
)

// DefaultAlgorithm is that of a TSIG key that names none.
const DefaultAlgorithm = "hmac-sha256"

// secrets is what a charter holds for its servers alone.
type secrets struct {
	TSIG   map[string][]byte `json:"tsig,omitempty"` // by key name
	DNSSEC []byte            `json:"dnssec,omitempty"`
}

// purpose binds secrets to one zone. A member that copied them into a zone of
// its own could otherwise have the servers sign for it.
func (s *Service) purpose(c *charter) string {
	return strings.Join([]string{"edgevpn zone secrets", s.node.Network().ID().String(), c.name, c.owner.String(), c.ID}, "\x00")
}

func (s *Service) seal(a *amendment) (*protocol.Sealed, error) {
	if len(a.TSIG) == 0 && a.DNSSEC == nil {
		return nil, nil
	}
	plain, err := json.Marshal(a.secrets)
	if err != nil {
		return nil, err
	}
	return vault.Seal(plain, s.purpose(a.book.charter), append([]peer.ID{s.self}, a.Servers...))
}

func (s *Service) unseal(c *charter) (opened secrets, err error) {
	opened.TSIG = map[string][]byte{}
	if c.Secrets == nil {
		return opened, nil
	}
	host, err := s.node.Host().Peerstore().PrivKey(s.self).Raw()
	if err != nil {
		return opened, err
	}
	plain, err := vault.Open(c.Secrets, s.purpose(c), ed25519.PrivateKey(host))
	if err == nil && json.Unmarshal(plain, &opened) != nil {
		err = errors.New("they are damaged") // the decoder's error could quote one
	}
	if err != nil {
		return opened, fmt.Errorf("cannot read the keys of %s: %w", c.name, err)
	}
	return opened, nil
}

// unlock reads a new charter's secrets, if they are meant for this node.
func (s *Service) unlock(c *charter) {
	if c.owner != s.self && !slices.Contains(c.Servers, s.self) {
		return
	}
	if opened, err := s.unseal(c); err == nil {
		c.secrets = &opened
	} else {
		s.log.Warn("cannot read a zone's keys", zap.Error(err))
	}
}

// signer returns nil unless the zone is signed, and this node has the key.
func (s *Service) signer(c *charter, period uint32) *zone.Signer {
	if c.DNSKEY == nil || c.secrets == nil {
		return nil
	}
	signer, err := zone.NewSigner(c.Origin(), c.secrets.DNSSEC, c.DNSKEY, period)
	if err != nil {
		s.log.Warn("a zone's signing key is not valid", zap.String("zone", c.name))
	}
	return signer
}

// Sign gives a zone of this node's a signing key, unless it has one.
func (s *Service) Sign(name string) (Info, error) {
	return s.amend(name, func(a *amendment) (err error) {
		if a.DNSKEY != nil {
			return errUnchanged
		}
		a.DNSSEC, a.DNSKEY, err = zone.GenerateKey()
		return err
	})
}

// Unsign destroys a zone's signing key.
func (s *Service) Unsign(name string) (Info, error) {
	return s.amend(name, func(a *amendment) error {
		if a.DNSKEY == nil {
			return errUnchanged
		}
		a.DNSSEC, a.DNSKEY = nil, nil
		a.Serial += uint64(zone.PeriodAt(time.Now())) + 1 // the period no longer counts towards the serial
		return nil
	})
}

func parseKeyName(text string) (string, error) {
	name := strings.ToLower(strings.TrimSuffix(strings.TrimSpace(text), "."))
	if _, fits := zone.KeyOf(name + "."); !fits || name == "" || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789._-") != "" {
		return "", fail(ErrInvalid, "%.80q cannot name a key: use letters, digits, dots and hyphens, as in acme", text)
	}
	return name, nil
}

// AddKey gives a zone of this node's a TSIG key.
func (s *Service) AddKey(name string, key protocol.ZoneKey, secret []byte) (_ Info, err error) {
	if key.Name, err = parseKeyName(key.Name); err != nil {
		return Info{}, err
	}
	key.Algorithm = cmp.Or(strings.ToLower(strings.Trim(key.Algorithm, " .")), DefaultAlgorithm)
	switch algorithms := []string{"hmac-sha1", "hmac-sha224", "hmac-sha256", "hmac-sha384", "hmac-sha512"}; {
	case !slices.Contains(algorithms, key.Algorithm):
		return Info{}, fail(ErrInvalid, "the algorithm %.20q is not supported: use one of %s", key.Algorithm, strings.Join(algorithms, ", "))
	case len(secret) < MinSecret || len(secret) > MaxSecret:
		return Info{}, fail(ErrInvalid, "the secret has %d bytes, and needs %d to %d", len(secret), MinSecret, MaxSecret)
	case !key.Update && !key.Transfer:
		return Info{}, fail(ErrInvalid, "the key must allow updates, transfers or both")
	}
	return s.amend(name, func(a *amendment) error {
		if a.TSIG[key.Name] != nil {
			return fail(ErrTaken, "%s has a key named %s already: remove that first, or choose another name", a.book.name, key.Name)
		} else if len(a.Keys) == protocol.MaxZoneKeys {
			return fail(ErrInvalid, "a zone can have %d keys: remove one first", protocol.MaxZoneKeys)
		}
		a.Keys, a.TSIG[key.Name] = append(a.Keys, key), secret
		return nil
	})
}

// RemoveKey destroys a TSIG key.
func (s *Service) RemoveKey(name, keyName string) (Info, error) {
	keyName, err := parseKeyName(keyName)
	if err != nil {
		return Info{}, err
	}
	return s.amend(name, func(a *amendment) error {
		if a.TSIG[keyName] == nil {
			return fail(ErrNotFound, "%s has no key named %s: `edgevpn zone show` lists its keys", a.book.name, keyName)
		}
		delete(a.TSIG, keyName)
		a.Keys = slices.DeleteFunc(a.Keys, func(k protocol.ZoneKey) bool { return k.Name == keyName })
		return nil
	})
}
