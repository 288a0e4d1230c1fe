// Package vectors reads, for tests, what was recorded from EdgeVPN 0.35.4.
//
// One node ran with network.yaml and the key of KeyFile. Through its API it was
// given notes/kept, notes/gone, which was then deleted, and one DNS record.
// A recording's rendezvous was computed from the token; all else was observed.
package vectors

import (
	"embed"
	"encoding/json"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/mudler/edgevpn/pkg/config/token"
)

// Recording is what a peer heard from one node.
type Recording struct {
	UnixTime       int64             `json:"unix_time"`
	LedgerTopic    string            `json:"ledger_topic"`
	PublicTopic    string            `json:"public_topic"`
	SealingKey     string            `json:"sealing_key"`
	Rendezvous     string            `json:"rendezvous"`
	RendezvousCID  string            `json:"rendezvous_cid"`
	LedgerEnvelope string            `json:"ledger_envelope"`
	Block          string            `json:"block"`
	SignedBytes    map[string]string `json:"signed_bytes"` // by bucket/key, in hex

	ChallengeEnvelope  string `json:"challenge_envelope"`
	ChallengeText      string `json:"challenge_text"`
	ChallengePublicKey string `json:"challenge_public_key"`
}

// Time returns when the recording was made.
func (r Recording) Time() time.Time { return time.Unix(r.UnixTime, 0) }

// Signed returns the recording of a node under enforce.
func Signed(t testing.TB) Recording { t.Helper(); return decode[Recording](t, "signed.json") }

// Bare returns the recording of a node with ownership off.
func Bare(t testing.TB) Recording { t.Helper(); return decode[Recording](t, "bare.json") }

// API returns the node's HTTP answers, by method and path.
func API(t testing.TB) map[string]string { t.Helper(); return decode[map[string]string](t, "api.json") }

// Network returns the token of the recorded node.
func Network(t testing.TB) token.Network {
	t.Helper()
	network, err := token.Parse(Read(t, "network.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	return network
}

// KeyFile returns the recorded node's identity as 0.35 caches it.
func KeyFile(t testing.TB) []byte {
	t.Helper()
	key, _, err := crypto.GenerateEd25519Key(new(counting))
	if err != nil {
		t.Fatal(err)
	}
	raw, err := key.Raw()
	if err != nil {
		t.Fatal(err)
	}
	return append([]byte{0x08, 0x01, 0x12, 0x40}, raw...)
}

// counting yields the bytes 0, 1, 2 and so on.
type counting byte

func (c *counting) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = byte(*c)
		*c++
	}
	return len(p), nil
}

func decode[T any](t testing.TB, name string) (v T) {
	t.Helper()
	if err := json.Unmarshal(Read(t, name), &v); err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return v
}

//go:embed testdata
var files embed.FS

// Read returns one of the recorded files.
func Read(t testing.TB, name string) []byte {
	t.Helper()
	text, err := files.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return text
}
