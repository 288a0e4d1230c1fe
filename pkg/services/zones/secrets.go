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

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/api/types"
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

// secrets is what a definition holds for its servers alone.
type secrets struct {
	TSIG   map[string][]byte `json:"tsig,omitempty"` // by key name
	DNSSEC []byte            `json:"dnssec,omitempty"`
	Next   [][]byte          `json:"next,omitempty"` // the private halves of a rollover's keys
}

// purpose binds secrets to one zone. A member that copied them into a zone of
// its own could otherwise have the servers sign for it.
func (s *Service) purpose(d *definition) string {
	return strings.Join([]string{"edgevpn zone secrets", s.node.Network().ID().String(), d.name, d.owner.String(), d.ID}, "\x00")
}

// servers lists those who are to read all of a zone's secrets.
func (s *Service) servers(z protocol.Zone) []peer.ID {
	return append([]peer.ID{s.self}, slices.DeleteFunc(slices.Clone(z.Servers), func(p peer.ID) bool { return !s.rights.IsMember(p) })...)
}

// admins lists those who are to read the signing keys, so that these outlast the owner and its servers.
func (s *Service) admins() []peer.ID {
	admins := s.rights.Admins()
	return append(s.rights.OfflineKeys(), admins[:min(len(admins), protocol.MaxZoneMembers)]...)
}

// seal encrypts an amendment's secrets, for a definition of this node's.
func (s *Service) seal(a *amendment) (err error) {
	purpose := s.purpose(&definition{Zone: a.Zone, name: a.zoneState.name, owner: s.self})
	if a.Secrets, err = a.seal(purpose, s.servers(a.Zone)...); err == nil {
		a.Reserve, err = a.signingOnly().seal(purpose, s.admins()...)
	}
	return err
}

func (k secrets) signingOnly() secrets { return secrets{DNSSEC: k.DNSSEC, Next: k.Next} }

// seal returns nil if there is no secret, or no reader.
func (k secrets) seal(purpose string, readers ...peer.ID) (*protocol.Sealed, error) {
	if len(k.TSIG) == 0 && k.DNSSEC == nil || len(readers) == 0 {
		return nil, nil
	}
	plain, err := json.Marshal(k)
	if err != nil {
		return nil, err
	}
	return vault.Seal(plain, purpose, readers)
}

func (s *Service) unseal(d *definition) (secrets, error) { return s.unsealOf(d, d.Secrets) }

// unsealOf opens any secrets that are bound to a definition.
func (s *Service) unsealOf(d *definition, sealed *protocol.Sealed) (opened secrets, err error) {
	if sealed != nil {
		var host, plain []byte
		if host, err = s.hostKey().Raw(); err == nil {
			plain, err = vault.Open(sealed, s.purpose(d), ed25519.PrivateKey(host))
		}
		if err == nil && json.Unmarshal(plain, &opened) != nil {
			err = errors.New("they are damaged") // the decoder's error could quote one
		}
	}
	if err != nil {
		return secrets{}, fmt.Errorf("cannot read the keys of %s: %w", d.name, err)
	}
	if opened.TSIG == nil {
		opened.TSIG = map[string][]byte{}
	}
	return opened, nil
}

func (s *Service) hostKey() crypto.PrivKey { return s.node.Host().Peerstore().PrivKey(s.self) }

func isReader(sealed *protocol.Sealed, p peer.ID) bool {
	return sealed != nil && sealed.Keys[p.String()] != nil
}

// unlock reads a definition's secrets before it is first published, if they are meant for this node.
func (s *Service) unlock(d *definition) {
	if d.unlocked {
		return
	}
	d.unlocked = true
	sealed := d.Secrets
	if !isReader(sealed, s.self) {
		sealed = d.Reserve
	}
	if !isReader(sealed, s.self) {
		return
	}
	if opened, err := s.unsealOf(d, sealed); err == nil {
		d.secrets = &opened
	} else {
		s.log.Warn("cannot read a zone's keys", zap.Error(err))
	}
}

// signer returns nil unless the zone is signed, and this node has the keys.
func (s *Service) signer(d *definition, period uint32) *zone.Signer {
	if d.DNSKEY == nil || d.secrets == nil {
		return nil
	}
	keys := d.privateKeys(*d.secrets)
	signer, err := zone.NewSigner(d.Origin(), period, keys...)
	if err != nil || keys == nil {
		s.log.Warn("a zone's signing key is not valid", zap.String("zone", d.name))
		return nil
	}
	return signer
}

// Sign gives a zone of this node's a signing key, unless it has one.
func (s *Service) Sign(name string) (types.Zone, error) {
	return s.amend(name, func(a *amendment) (err error) {
		if a.DNSKEY != nil {
			return errUnchanged
		}
		a.DNSSEC, a.DNSKEY, err = zone.GenerateKey()
		return err
	})
}

// Unsign destroys a zone's signing key.
func (s *Service) Unsign(name string) (types.Zone, error) {
	return s.amend(name, func(a *amendment) error {
		if a.DNSKEY == nil {
			return errUnchanged
		}
		a.setSigningKeys(nil)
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
func (s *Service) AddKey(name string, key protocol.ZoneKey, secret []byte) (_ types.Zone, err error) {
	if key.Name, err = parseKeyName(key.Name); err != nil {
		return types.Zone{}, err
	}
	key.Algorithm = cmp.Or(strings.ToLower(strings.Trim(key.Algorithm, " .")), DefaultAlgorithm)
	switch algorithms := []string{"hmac-sha1", "hmac-sha224", "hmac-sha256", "hmac-sha384", "hmac-sha512"}; {
	case !slices.Contains(algorithms, key.Algorithm):
		return types.Zone{}, fail(ErrInvalid, "the algorithm %.20q is not supported: use one of %s", key.Algorithm, strings.Join(algorithms, ", "))
	case len(secret) < MinSecret || len(secret) > MaxSecret:
		return types.Zone{}, fail(ErrInvalid, "the secret has %d bytes, and needs %d to %d", len(secret), MinSecret, MaxSecret)
	case !key.Update && !key.Transfer:
		return types.Zone{}, fail(ErrInvalid, "the key must allow updates, transfers or both")
	}
	return s.amend(name, func(a *amendment) error {
		if slices.Contains(a.Replace, key.Name) {
			a.dropKey(key.Name)
		}
		if a.TSIG[key.Name] != nil {
			return fail(ErrTaken, "%s has a key named %s already: remove that first, or choose another name", a.zoneState.name, key.Name)
		} else if len(a.Keys) == protocol.MaxZoneKeys {
			return fail(ErrInvalid, "a zone can have %d keys: remove one first", protocol.MaxZoneKeys)
		}
		a.Keys, a.TSIG[key.Name] = append(a.Keys, key), secret
		return nil
	})
}

// RemoveKey destroys a TSIG key.
func (s *Service) RemoveKey(name, keyName string) (types.Zone, error) {
	keyName, err := parseKeyName(keyName)
	if err != nil {
		return types.Zone{}, err
	}
	return s.amend(name, func(a *amendment) error {
		if a.TSIG[keyName] == nil && !slices.Contains(a.Replace, keyName) {
			return fail(ErrNotFound, "%s has no key named %s: `edgevpn zone show` lists its keys", a.zoneState.name, keyName)
		}
		a.dropKey(keyName)
		return nil
	})
}

func (a *amendment) dropKey(name string) {
	delete(a.TSIG, name)
	a.Keys = slices.DeleteFunc(a.Keys, func(k protocol.ZoneKey) bool { return k.Name == name })
	a.Replace = slices.DeleteFunc(a.Replace, func(other string) bool { return other == name })
}
