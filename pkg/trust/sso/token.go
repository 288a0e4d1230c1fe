package sso

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// MaxTokenSize has room for the 200 groups that Entra lists at most.
const MaxTokenSize = 16 << 10

const bindingPrefix = "edgevpn:"

// Binding returns the nonce, or for a workload the audience, that ties a token to one key in one network.
func Binding(network protocol.NetworkID, node peer.ID) string {
	return bindingPrefix + network.String() + ":" + node.String()
}

// Token is an ID token whose signature has yet to be checked. It is safe for concurrent use.
type Token struct {
	Issuer, Subject string
	Issued          time.Time

	claims   map[string]json.RawMessage
	signed   *jose.JSONWebSignature
	verified atomic.Pointer[Key]
}

// ParseToken reads a token that is signed with a public key.
func ParseToken(text string) (*Token, error) {
	if len(text) > MaxTokenSize {
		return nil, fmt.Errorf("the ID token is over %d bytes long: have the issuer list fewer groups", MaxTokenSize)
	}
	signed, err := jose.ParseSignedCompact(text, []jose.SignatureAlgorithm{
		jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
	})
	if err != nil {
		return nil, errors.New("that is no ID token that is signed with a public key: have the issuer sign with RS256 or ES256")
	}
	t := &Token{signed: signed}
	var issued float64
	if json.Unmarshal(signed.UnsafePayloadWithoutVerification(), &t.claims) != nil || json.Unmarshal(t.claims["iat"], &issued) != nil ||
		issued <= 0 || issued > 1<<40 || t.string("sub") == "" {
		return nil, errors.New("the ID token does not say whose it is and when it was issued")
	}
	if t.Issuer, t.Subject, t.Issued = t.string("iss"), t.string("sub"), time.Unix(int64(issued), 0); t.Issuer == strings.TrimPrefix(Google, "https://") {
		t.Issuer = Google // which spells itself both ways
	}
	return t, nil
}

// strings returns a claim's values. A number or a boolean is returned as it is written.
func (t *Token) strings(claim string) (values []string) {
	raw, found := t.claims[claim]
	if !found || string(raw) == "null" || json.Unmarshal(raw, &values) == nil {
		return values
	}
	var one string
	if json.Unmarshal(raw, &one) != nil {
		one = string(raw)
	}
	return []string{one}
}

func (t *Token) string(claim string) string {
	if values := t.strings(claim); len(values) == 1 {
		return values[0]
	}
	return ""
}

// IsWorkloads reports whether the token is bound by its audience, as a workload's is.
func (t *Token) IsWorkloads() bool { return strings.HasPrefix(t.string("aud"), bindingPrefix) }

// SignedBy reports whether one of keys has signed the token.
func (t *Token) SignedBy(keys []Key) bool {
	if known := t.verified.Load(); known != nil {
		return slices.ContainsFunc(keys, known.Equal)
	}
	id := t.signed.Signatures[0].Header.KeyID
	for _, k := range keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(k) != nil || id != "" && key.KeyID != "" && id != key.KeyID {
			continue
		} else if _, err := t.signed.Verify(key.Key); err == nil {
			t.verified.Store(&k)
			return true
		}
	}
	return false
}

// Key is an issuer's public key, as a JSON Web Key in the one spelling that ParseKeys gives it.
type Key []byte

// Equal reports whether two keys are the same.
func (k Key) Equal(other Key) bool { return bytes.Equal(k, other) }

// MaxKeys bounds the keys of one issuer.
const MaxKeys = 64

// ParseKeys returns the public signing keys of a JSON Web Key Set, sorted.
func ParseKeys(set []byte) (keys []Key, err error) {
	var listed struct{ Keys []json.RawMessage }
	if json.Unmarshal(set, &listed) != nil {
		return nil, errors.New("that is no JSON Web Key Set, which is an object with a list of keys")
	}
	for _, text := range listed.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(text) != nil || key.Use == "enc" {
			continue // RFC 7517, section 5
		} else if !key.IsPublic() {
			return nil, errors.New("the key set holds a secret key: give only the public ones")
		}
		bare, err := jose.JSONWebKey{Key: key.Key, KeyID: key.KeyID}.MarshalJSON()
		if err == nil && len(bare) <= maxKeySize {
			keys = append(keys, bare)
		}
	}
	if len(keys) == 0 || len(keys) > MaxKeys {
		return nil, fmt.Errorf("the key set has %d signing keys, and must have from 1 to %d", len(keys), MaxKeys)
	}
	slices.SortFunc(keys, func(a, b Key) int { return bytes.Compare(a, b) })
	return keys, nil
}

const maxKeySize = 2 << 10 // RSA with 8,192 bits
