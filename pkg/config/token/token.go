// Package token makes and reads the secret that all members of a network share.
// It is a short YAML document, given to the program as a file or, in base64, as
// a token. The format is that of EdgeVPN 0.35.
package token

import (
	"bytes"
	"cmp"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/utils"
)

const (
	// DefaultInterval is how many seconds a one-time password lasts.
	DefaultInterval = 360

	secretLength   = 43 // 256 bits, from 62 characters
	maxMessageSize = 20 << 20
)

// Network is the content of a token. Fields are in the order they are printed.
// The JSON tags are for programs that marshal one with a YAML library that goes by those.
type Network struct {
	OTP        OTPs   `yaml:"otp" json:"otp"`
	RoomName   string `yaml:"room" json:"room"`
	Rendezvous string `yaml:"rendezvous" json:"rendezvous"` // the fixed rendezvous, if OTP.DHT has no key
	MDNS       string `yaml:"mdns" json:"mdns"`             // the mDNS service name, which the LAN sees

	// Admin is the public half of a managed network's first admin key, written
	// as a peer ID. It is empty in an open network.
	Admin string `yaml:"admin,omitempty" json:"admin,omitempty"`
	// GainedRecovery is the public half of the recovery key that a managed
	// network has gained since it was made. See Recovery for one that it was made with.
	GainedRecovery string  `yaml:"recovery,omitempty" json:"recovery,omitempty"`
	Invite         *Invite `yaml:"invite,omitempty" json:"invite,omitempty"`

	// Login says where people sign in, for a node that has yet to read the policy.
	Login []Login `yaml:"login,omitempty" json:"login,omitempty"`
	// KeptID is the network's ID, if it had that before this token: see Rotate and ManagedBy.
	KeptID string `yaml:"id,omitempty" json:"id,omitempty"`
	// Rotated is when the admins decided on this token, in Unix milliseconds. It is 0 in the first.
	Rotated int64 `yaml:"rotated,omitempty" json:"rotated,omitempty"`

	// Guest marks what ForGuest returns.
	Guest bool `yaml:"guest,omitempty" json:"guest,omitempty"`

	MaxMessageSize int `yaml:"max_message_size" json:"max_message_size"`

	// Buckets are the network's own owned buckets, by name.
	Buckets map[string]Bucket `yaml:"buckets,omitempty" json:"buckets,omitempty"`
}

// OTPs are a network's two one-time passwords.
type OTPs struct {
	DHT    OTP `yaml:"dht" json:"dht"`
	Crypto OTP `yaml:"crypto" json:"crypto"`
}

// OTP describes a password that changes every Interval seconds.
type OTP struct {
	Interval int    `yaml:"interval" json:"interval"`
	Key      string `yaml:"key" json:"key"`
	Length   int    `yaml:"length" json:"length"`
}

// Generate makes a new network whose passwords last for interval seconds.
func Generate(interval int) Network {
	otp := func() OTP {
		return OTP{Interval: interval, Key: utils.RandStringRunes(secretLength), Length: secretLength}
	}
	return Network{
		OTP:            OTPs{DHT: otp(), Crypto: otp()},
		RoomName:       utils.RandStringRunes(secretLength),
		Rendezvous:     utils.RandStringRunes(secretLength),
		MDNS:           utils.RandStringRunes(secretLength),
		MaxMessageSize: maxMessageSize,
	}
}

// YAML returns the network as a config file.
func (n Network) YAML() string {
	var document yaml.Node
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := document.Encode(n)
	quoteLookalikes(&document)
	if err = cmp.Or(err, encoder.Encode(&document)); err != nil {
		panic(err) // every field has a plain type
	}
	return escapeLookalikes(out.String())
}

// Base64 returns the network as a token.
func (n Network) Base64() string { return base64.StdEncoding.EncodeToString([]byte(n.YAML())) }

// Key derives the secret for one purpose, which label names. Only the sealing
// key and the room go into it: they are the two values that never leave a
// member, and members may differ in the rest. The admin key goes into the
// salt, so a token with that line changed or removed is another network's.
func (n Network) Key(label string) [32]byte {
	secret := binary.BigEndian.AppendUint64(nil, uint64(len(n.OTP.Crypto.Key)))
	secret = append(secret, n.OTP.Crypto.Key+n.RoomName...)
	return [32]byte(must(hkdf.Key(sha256.New, secret, []byte("edgevpn token v1"+n.Admin+n.KeptID), label, 32)))
}

// ID returns the network's public name.
func (n Network) ID() protocol.NetworkID {
	if id, err := protocol.ParseNetworkID(n.KeptID); err == nil {
		return id
	}
	key := n.Key("network id")
	return protocol.NetworkID(key[:len(protocol.NetworkID{})])
}

// Format prints only the network's ID, whatever the verb, so that a Network
// that finds its way into a log or an error gives nothing away.
func (n Network) Format(f fmt.State, _ rune) { _, _ = fmt.Fprintf(f, "network %s", n.ID()) }

// must unwraps the result of a call that cannot fail on the arguments given.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
