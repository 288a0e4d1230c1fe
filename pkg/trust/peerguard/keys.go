package peerguard

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha512"
	"crypto/x509"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"encoding/pem"
	"errors"
	"strings"
)

// GenerateKey returns a new ECDSA P-521 pair in the form of EdgeVPN 0.35: PEM, in URL-safe base64.
func GenerateKey() (private, public string, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P521(), rand.Reader)
	if err != nil {
		return "", "", err
	}
	der, err := x509.MarshalECPrivateKey(key)
	return armour("EC PRIVATE KEY", der), armour("EC PUBLIC KEY", []byte(publicKeyOf(key))), err
}

func armour(kind string, der []byte) string {
	return base64.URLEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// unarmour returns an empty block for text that is no key.
func unarmour(text string) pem.Block {
	document, _ := base64.RawURLEncoding.DecodeString(strings.TrimRight(strings.Join(strings.Fields(text), ""), "="))
	if block, _ := pem.Decode(document); block != nil {
		return *block
	}
	// The API client of EdgeVPN 0.35 stores a value as the base64 of its JSON.
	var inner string
	if json.Unmarshal(document, &inner) == nil && inner != "" {
		return unarmour(inner)
	}
	return pem.Block{}
}

// isKeyLabel reports whether an entry in the bucket of keys is read at all.
func isKeyLabel(label string) bool { return strings.Contains(label, "ecdsa") }

// CheckKey refuses an entry for the bucket of keys that would authorise nobody.
// Its errors do not quote the text, which may be the private key.
func CheckKey(label, text string) error {
	if !isKeyLabel(label) {
		return errors.New(`PeerGuard reads only the labels that contain "ecdsa": give one such as ecdsa_laptop`)
	}
	const fix = ": give the whole public key that `edgevpn peergater ecdsa-genkey` printed"
	block := unarmour(text)
	if strings.Contains(block.Type, "PRIVATE") {
		return errors.New("that is a private key, which every member could then read" + fix)
	}
	key, _ := x509.ParsePKIXPublicKey(block.Bytes)
	if _, ok := key.(*ecdsa.PublicKey); !ok {
		return errors.New("the key is cut off or garbled" + fix)
	}
	return nil
}

// ParseAuth reads {"ecdsa":{"private_key":"KEY"}}, also with single quotes.
// Its errors do not quote the text.
func ParseAuth(text string) (*ecdsa.PrivateKey, error) {
	var providers map[string]struct {
		PrivateKey string `json:"private_key"`
	}
	if json.Unmarshal([]byte(strings.ReplaceAll(text, "'", `"`)), &providers) != nil || len(providers) != 1 {
		return nil, errors.New("it is not JSON that names one provider")
	}
	for name, provider := range providers {
		if strings.EqualFold(name, "ecdsa") {
			if key, err := x509.ParseECPrivateKey(unarmour(provider.PrivateKey).Bytes); err == nil {
				return key, nil
			}
			return nil, errors.New("its private_key is missing, cut off or garbled")
		}
	}
	return nil, errors.New("the only provider is ecdsa")
}

// publicKey is a key in PKIX form.
type publicKey string

func publicKeyOf(key *ecdsa.PrivateKey) publicKey {
	if key == nil {
		return ""
	}
	der, _ := x509.MarshalPKIXPublicKey(&key.PublicKey) // fails only on a curve that could not have been parsed
	return publicKey(der)
}

func (k publicKey) verifies(digest, signature []byte) bool {
	parsed, _ := x509.ParsePKIXPublicKey([]byte(k))
	key, ok := parsed.(*ecdsa.PublicKey)
	return ok && ecdsa.VerifyASN1(key, digest, signature)
}

// digest hashes fields so that no two lists of them give the same bytes.
func digest(fields ...string) []byte {
	sum := sha512.New()
	for _, field := range fields {
		sum.Write(append(binary.BigEndian.AppendUint64(nil, uint64(len(field))), field...))
	}
	return sum.Sum(nil)
}
