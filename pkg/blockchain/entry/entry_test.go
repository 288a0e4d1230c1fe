package entry

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"pgregory.net/rapid"

	"github.com/mudler/edgevpn/pkg/protocol"
)

func newSigner(t testing.TB) Signer {
	t.Helper()
	key, _, err := crypto.GenerateEd25519Key(rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	signer, err := NewSigner(key)
	if err != nil {
		t.Fatal(err)
	}
	return signer
}

func sample(s Signer) Entry {
	return Entry{Bucket: "notes", Key: "kept", Value: `"hello"`, Version: 7, UpdatedAt: 1700000000}.SignedBy(s)
}

func TestSignAndVerify(t *testing.T) {
	e := sample(newSigner(t))
	if err := e.Check(0); err != nil || !e.Verifies(Verify) {
		t.Fatalf("a signed entry does not verify: %v", err)
	}
}

func TestKeyComesFromThePeerID(t *testing.T) {
	private, public, _ := crypto.GenerateEd25519Key(rand.Reader)
	id, _ := peer.IDFromPublicKey(public)
	raw, _ := public.Raw()
	if signer, _ := NewSigner(private); signer.ID() != id || !bytes.Equal(protocol.PublicKey(id), raw) {
		t.Errorf("the signer is %s with key %x, want %s with %x", signer.ID(), protocol.PublicKey(id), id, raw)
	}

	other, _, _ := crypto.GenerateECDSAKeyPair(rand.Reader)
	otherID, _ := peer.IDFromPrivateKey(other)
	if _, err := NewSigner(other); err == nil || Verify(otherID, nil, make([]byte, 64)) {
		t.Error("a key that is not Ed25519 was taken")
	}
}

func TestIDTextIsLibp2ps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		raw := rapid.SliceOfN(rapid.Byte(), 32, 80).Draw(t, "bytes")
		for _, id := range []peer.ID{"", "\x00\x00", protocol.PeerID(raw[:32]), peer.ID(raw)} {
			if IDText(id) != id.String() {
				t.Fatalf("%s is written as %s", id, IDText(id))
			}
		}
	})
}

func TestAnyTamperingIsNoticed(t *testing.T) {
	signer, thief := newSigner(t), newSigner(t)
	for name, tamper := range map[string]func(*Entry){
		"bucket":       func(e *Entry) { e.Bucket = "other" },
		"key":          func(e *Entry) { e.Key = "other" },
		"their border": func(e *Entry) { e.Bucket, e.Key = "notesk", "ept" },
		"value":        func(e *Entry) { e.Value = `"other"` },
		"owner":        func(e *Entry) { e.Owner = thief.ID() },
		"version":      func(e *Entry) { e.Version++ },
		"time":         func(e *Entry) { e.UpdatedAt++ },
		"deleted":      func(e *Entry) { e.Deleted = true },
		"signature":    func(e *Entry) { e.Sig[0]++ },
		"no signature": func(e *Entry) { e.Sig = nil },
	} {
		e := sample(signer)
		digest := e.Digest()
		if tamper(&e); e.Verifies(Verify) || e.Digest() == digest {
			t.Errorf("a change of %s goes unnoticed", name)
		}
	}
}

func TestStampBindsAllOfAnEvent(t *testing.T) {
	signer, other := newSigner(t), newSigner(t)
	network := protocol.NetworkID{1}
	stamped := func() Event {
		e := Event{sample(signer), &protocol.Stamp{Epoch: 3, Seq: 4, Vector: []protocol.Seen{{Writer: other.ID(), Version: 5}}}}
		e.Stamp.Sig = signer.Sign(e.StampBytes(network))
		return e
	}
	if !stamped().StampVerifies(network, Verify) || stamped().StampVerifies(protocol.NetworkID{2}, Verify) {
		t.Error("a stamp must verify in its own network and in no other")
	}
	for name, tamper := range map[string]func(*Event){
		"entry":  func(e *Event) { e.Version++ },
		"epoch":  func(e *Event) { e.Stamp.Epoch++ },
		"number": func(e *Event) { e.Stamp.Seq++ },
		"vector": func(e *Event) { e.Stamp.Vector[0].Version++ },
	} {
		e := stamped()
		if tamper(&e); e.StampVerifies(network, Verify) {
			t.Errorf("a change of %s goes unnoticed", name)
		}
	}
}

func TestConcurrent(t *testing.T) {
	a, b, c := newSigner(t), newSigner(t), newSigner(t)
	write := func(s Signer, version uint64, over *Event) Event {
		e := Event{Entry{Owner: s.ID(), Version: version}, &protocol.Stamp{}}
		if over != nil {
			e.Stamp.Vector = over.VectorAfter(s.ID())
		}
		return e
	}
	first := write(a, 1, nil)
	second, rival := write(b, 2, &first), write(c, 3, &first)
	third := write(c, 4, &second)
	if Concurrent(first, second) || Concurrent(third, first) || Concurrent(second, third) {
		t.Error("a write counts as concurrent with one that it had seen")
	}
	if !Concurrent(second, rival) || !Concurrent(rival, second) {
		t.Error("two writes on top of the same one do not count as concurrent")
	}
}

func TestCheck(t *testing.T) {
	signer := newSigner(t)
	for want, spoil := range map[string]func(*Entry){
		"bucket's name": func(e *Entry) { e.Bucket = "" },
		"a key needs":   func(e *Entry) { e.Key = strings.Repeat("k", MaxKeySize+1) },
		"the limit is":  func(e *Entry) { e.Value = Data(strings.Repeat("1", MaxValueSize+1)) },
		"UTF-8":         func(e *Entry) { e.Key = "\xff" },
		"no value":      func(e *Entry) { e.Deleted = true },
		"not JSON":      func(e *Entry) { e.Value = "hello" },
		"peer ID":       func(e *Entry) { e.Owner = "" },
		"wrong length":  func(e *Entry) { e.Sig = e.Sig[1:] },
	} {
		e := sample(signer)
		spoil(&e)
		if err := e.Check(0); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %q", err, want)
		}
	}
}

func TestTheOrderIsTotal(t *testing.T) {
	small := rapid.Custom(func(t *rapid.T) Entry {
		return Entry{
			Version: rapid.Uint64Range(0, 2).Draw(t, "version"), Owner: rapid.SampledFrom([]peer.ID{"a", "b"}).Draw(t, "owner"),
			Sig: rapid.SliceOfN(rapid.ByteRange(0, 1), 0, 1).Draw(t, "sig"), Value: rapid.SampledFrom([]Data{"1", "2"}).Draw(t, "value"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		entries := rapid.SliceOfN(small, 2, 8).Draw(t, "entries")
		shuffled := rapid.Permutation(entries).Draw(t, "shuffled")
		if slices.MaxFunc(entries, Compare).Digest() != slices.MaxFunc(shuffled, Compare).Digest() {
			t.Fatal("the winner depends on the order of arrival")
		}
	})
}

// No text that a peer sends may crash the checks, pass for signed, or change on its way to the next peer.
func FuzzEntry(f *testing.F) {
	key, _, _ := crypto.GenerateEd25519Key(bytes.NewReader(make([]byte, 32)))
	signer, _ := NewSigner(key)
	genuine := sample(signer)
	seed, _ := json.Marshal(Event{genuine, &protocol.Stamp{Seq: 1, Vector: []protocol.Seen{{Writer: signer.ID()}}}})
	f.Add(seed)
	f.Add([]byte(`{"bucket":"b","key":"\ud800","value":"<>","owner":"` + signer.ID().String() + `","deleted":true}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		var e, forwarded Event
		if json.Unmarshal(text, &e) != nil || e.Check(0) != nil {
			return
		}
		if e.Owner == signer.ID() && e.Verifies(Verify) && e.Digest() != genuine.Digest() {
			t.Fatal("a forgery verifies")
		}
		if e.Stamp != nil && !e.StampVerifies(protocol.NetworkID{}, Verify) {
			e.Stamp = nil
		}
		again, _ := json.Marshal(e)
		if err := json.Unmarshal(again, &forwarded); err != nil || forwarded.Digest() != e.Digest() {
			t.Fatalf("%s changes on its way: %v", again, err)
		}
	})
}
