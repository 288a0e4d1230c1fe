// Package seal makes and opens the messages of EdgeVPN 0.35. A message is an
// envelope in JSON, whose text is encrypted with a key that changes, like the
// topic it is sent on, in each window of the token's one-time password.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/md5"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/mudler/edgevpn/pkg/config/token"
)

// ErrUnsealed means that a message was not sealed with the window's key.
var ErrUnsealed = errors.New("the message is not sealed with this network's key")

// Window holds the names and the key that members use for one interval.
type Window struct {
	LedgerTopic string
	PublicTopic string // PeerGuard's
	key         string
}

// At returns the window that holds a time.
func At(network token.Network, at time.Time) Window {
	room := network.OTP.Crypto
	room.Key = network.RoomName
	topic := room.Password(at)
	return Window{LedgerTopic: digest(topic), PublicTopic: digest(topic + "public"), key: digest(network.OTP.Crypto.Password(at))}
}

// Around returns the window of a time and its two neighbours. A peer is in one
// of those unless its clock is wrong by more than an interval.
func Around(network token.Network, at time.Time) []Window {
	interval := time.Duration(network.OTP.Crypto.Interval) * time.Second
	return []Window{At(network, at), At(network, at.Add(-interval)), At(network, at.Add(interval))}
}

// digest only shapes a password, which is where the secrecy is.
func digest(password string) string {
	sum := md5.Sum([]byte(password))
	return hex.EncodeToString(sum[:])
}

// Annotations travel beside the sealed text, in the clear.
type Annotations struct {
	Signature string `json:"sigs"` // of a PeerGuard challenge
}

// Nonce is random for each message, so a second sight of one is a copy.
type Nonce [12]byte

// Message is an envelope that has been opened.
type Message struct {
	Text        []byte
	Annotations *Annotations // or nil
	Nonce       Nonce
}

type envelope struct {
	Message     string // in hex: nonce, ciphertext, tag
	SenderID    string // always empty: 0.35 fills it in on receipt
	Annotations *Annotations
}

// Seal returns the envelope for text. annotations may be nil.
func (w Window) Seal(text []byte, annotations *Annotations) []byte {
	sealed := w.cipher().Seal(nil, nil, text, nil)
	data, _ := json.Marshal(envelope{Message: hex.EncodeToString(sealed), Annotations: annotations}) // strings always encode
	return data
}

// Open returns what an envelope holds.
func (w Window) Open(data []byte) (Message, error) {
	var e envelope
	if err := json.Unmarshal(data, &e); err != nil {
		return Message{}, fmt.Errorf("the message is no envelope: %w", err)
	}
	sealed, err := hex.DecodeString(e.Message)
	if err != nil {
		return Message{}, ErrUnsealed
	}
	text, err := w.cipher().Open(nil, nil, sealed, nil)
	if err != nil {
		return Message{}, ErrUnsealed
	}
	return Message{Text: text, Annotations: e.Annotations, Nonce: Nonce(sealed)}, nil
}

// cipher is keyed with the digest's 32 characters, not the 16 bytes that they spell.
func (w Window) cipher() cipher.AEAD {
	block, err := aes.NewCipher([]byte(w.key))
	if err != nil {
		panic(err) // only for a Window that At did not make
	}
	aead, _ := cipher.NewGCMWithRandomNonce(block) // fails only for a cipher other than AES
	return aead
}
