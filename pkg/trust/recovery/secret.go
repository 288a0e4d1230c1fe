// Package recovery makes and reads a managed network's recovery secret, which
// people keep on paper or in a password manager, and no node stores.
package recovery

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxText is the most bytes of text in which Parse looks for a secret.
	MaxText = 64 << 10

	secretSize, checkSize = 20, 5
	length                = (secretSize + checkSize) * 8 / 5
	groupLength           = 5
	// alphabet leaves out I, L, O and U, as Crockford's does.
	alphabet = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
)

var (
	encoding   = base32.NewEncoding(alphabet).WithPadding(base32.NoPadding)
	lookAlikes = strings.NewReplacer("O", "0", "I", "1", "L", "1", "U", "V")
)

// Secret stands for the recovery key. Only Text reveals it.
type Secret struct{ random [secretSize]byte }

// New returns a random secret.
func New() (s Secret) {
	rand.Read(s.random[:])
	return s
}

func (s Secret) derive(purpose string) [sha256.Size]byte {
	return sha256.Sum256(slices.Concat([]byte("edgevpn recovery "+purpose+" v1\x00"), s.random[:]))
}

func (s Secret) checked() []byte {
	check := s.derive("check")
	return slices.Concat(s.random[:], check[:checkSize])
}

// Text returns the secret for people: eight groups of five, of which the last detects typing errors.
func (s Secret) Text() string {
	groups := slices.Collect(slices.Chunk(encoding.AppendEncode(nil, s.checked()), groupLength))
	return string(bytes.Join(groups, []byte("-")))
}

// Format gives nothing away, whatever the verb.
func (Secret) Format(f fmt.State, _ rune) { _, _ = fmt.Fprint(f, "recovery secret") }

// Key returns the recovery key.
func (s Secret) Key() crypto.PrivKey {
	seed := s.derive("key")
	key, _ := crypto.UnmarshalEd25519PrivateKey(ed25519.NewKeyFromSeed(seed[:])) // it has the right length
	return key
}

// ID returns the key's public half.
func (s Secret) ID() peer.ID {
	id, _ := peer.IDFromPrivateKey(s.Key()) // every Ed25519 key has one
	return id
}

// Parse finds the secret in text, whatever its case, spaces and dashes, and
// whatever notes stand around it. No error quotes the text.
func Parse(text []byte) (Secret, error) {
	if len(text) > MaxText {
		return Secret{}, fmt.Errorf("that is over %d bytes long: give the recovery secret alone", MaxText)
	}
	// The decoder replaces what is not valid, and so does not fail.
	text, _, _ = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), text)
	symbols := strings.Map(func(r rune) rune {
		if strings.ContainsRune(alphabet, r) {
			return r
		}
		return -1
	}, lookAlikes.Replace(strings.ToUpper(string(text))))
	if len(symbols) < length {
		return Secret{}, fmt.Errorf("the recovery secret has %d letters and digits, and this has %d: give all eight groups", length, len(symbols))
	}
	var found []Secret
	for ; len(symbols) >= length; symbols = symbols[1:] {
		raw, _ := encoding.DecodeString(symbols[:length]) // all are of the alphabet
		if s := (Secret{[secretSize]byte(raw)}); bytes.Equal(raw, s.checked()) && !slices.Contains(found, s) {
			found = append(found, s)
		}
	}
	switch len(found) {
	case 0:
		return Secret{}, errors.New("the recovery secret is mistyped: compare each of its eight groups with your copy")
	case 1:
		return found[0], nil
	}
	return Secret{}, fmt.Errorf("that holds %d recovery secrets: give only this network's", len(found))
}
