package compat035

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/compat035/seal"
	"github.com/mudler/edgevpn/internal/vectors"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/discovery"
)

func recordedBlock(t *testing.T, r vectors.Recording) blockchain.Block {
	t.Helper()
	message, err := seal.At(vectors.Network(t), r.Time()).Open([]byte(r.LedgerEnvelope))
	if err != nil {
		t.Fatal(err)
	}
	b, native, err := unpack(message.Text)
	if err != nil || native {
		t.Fatalf("native %v, %v", native, err)
	}
	return b
}

func TestRecordedBlocksAreWrittenAgainToTheByte(t *testing.T) {
	for _, r := range []vectors.Recording{vectors.Signed(t), vectors.Bare(t)} {
		b := recordedBlock(t, r)
		if text, _ := json.Marshal(b); string(text) != r.Block || b.Checksum() != b.Hash {
			t.Errorf("got, with the hash %s,\n%s\nwant\n%s", b.Checksum(), text, r.Block)
		}
		if again, native, err := unpack(pack(b)); err != nil || !native || !reflect.DeepEqual(again, b) {
			t.Errorf("our own message reads as %+v, %v, %v", again, native, err)
		}
	}
}

// Ed25519 is deterministic, so the recorded identity must make the recorded signatures.
func TestRecordedEntriesAreSignedAgainToTheByte(t *testing.T) {
	r := vectors.Signed(t)
	key, err := crypto.UnmarshalPrivateKey(vectors.KeyFile(t))
	if err != nil {
		t.Fatal(err)
	}
	signer, err := entry.NewSigner(key)
	if err != nil {
		t.Fatal(err)
	}
	for k := range entries(recordedBlock(t, r)) {
		owner, _ := peer.Decode(k.Owner)
		e := entry.Entry{Bucket: k.Bucket, Key: k.Key, Value: k.Value, Owner: owner, Version: k.Version, UpdatedAt: k.UpdatedAt, Deleted: k.Deleted}
		name := k.Bucket + "/" + k.Key
		if got := hex.EncodeToString(e.SignedBytes()); got != r.SignedBytes[name] {
			t.Errorf("%s: got\n%s\nwant\n%s", name, got, r.SignedBytes[name])
		}
		if got := keyed(e.SignedBy(signer)); !reflect.DeepEqual(got, k) {
			t.Errorf("got %+v, want %+v", got, k)
		}
		delete(r.SignedBytes, name)
	}
	if len(r.SignedBytes) > 0 {
		t.Errorf("the block lacks %v", r.SignedBytes)
	}
}

func TestBlocksAreBounded(t *testing.T) {
	var many strings.Builder
	for i := range maxBlockEntries {
		fmt.Fprintf(&many, `"%d":null,`, i)
	}
	for name, text := range map[string]string{
		"bytes":   `{"Hash":"` + strings.Repeat("0", maxBlockSize) + `"}`,
		"buckets": `{"Storage":{` + many.String() + `"last":{}}}`,
		"entries": `{"Storage":{"b":{` + many.String() + `"last":""}}}`,
	} {
		if _, err := readBlock(strings.NewReader(text)); !errors.Is(err, errBlockTooLarge) {
			t.Errorf("too many %s: %v", name, err)
		}
	}
}

func FuzzReadBlock(f *testing.F) {
	for _, seed := range []string{
		`{"Index":1,"Storage":{"a":{"k":"1","s":{"Value":"1","Owner":"o","Sig":"AA=="}},"b":{},"c":null}}`,
		`{"Storage":null}`, `{"Storage":[]}`, `{"Storage":{"a":1}}`, `{"Index":-1}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		b, err := readBlock(strings.NewReader(text))
		if err != nil {
			return
		}
		var c chain
		c.hear(b)
		c.extend([]blockchain.Keyed{{Bucket: "a", Key: "ours", SignedData: blockchain.SignedData{Value: "1"}}})
		if again, _, err := unpack(pack(c.top)); b.Index < maxIndex && (err != nil || again.Storage["a"]["ours"].Value != "1") {
			t.Errorf("%q, once extended, reads as %+v, %v", text, again, err)
		}
	})
}

func TestRecordedRendezvous(t *testing.T) {
	for _, r := range []vectors.Recording{vectors.Signed(t), vectors.Bare(t)} {
		network := vectors.Network(t)
		rotating := discovery.Rendezvous(network, r.Time())
		network.OTP.DHT.Key, network.Rendezvous = "", r.Rendezvous
		if fixed := discovery.Rendezvous(network, r.Time()); rotating.String() != r.RendezvousCID || fixed != rotating {
			t.Errorf("got %s and %s, want %s", rotating, fixed, r.RendezvousCID)
		}
	}
}
