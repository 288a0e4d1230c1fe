package protocol

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
)

func sampleSyncs() []Sync {
	owner := PeerID(bytes.Repeat([]byte{7}, 32))
	offer := Offer{
		Entry: Entry{Bucket: "b", Key: "k", Value: `"a,\"b\\"`, Owner: owner, Version: 1<<63 + 1, Sig: []byte{1}},
		Stamp: &Stamp{Epoch: 1, Seq: 2, Vector: []Seen{{owner, 3}}, Sig: []byte{2}}, Hint: HintSettled,
	}
	return []Sync{
		{Gossip: &Gossip{
			Beats:  []Heartbeat{{Owner: owner, Counter: 1 << 40, Lease: 240, Mode: 2, Sig: bytes.Repeat([]byte{9}, 64)}},
			Prunes: []peer.ID{owner}, Pulls: []Pull{{owner, 5}},
		}},
		{Root: &Root{Hash: Hash{1}, Time: 1700000000, Probe: true}},
		{Push: &Push{ID: 1, Offers: []Offer{offer}}},
		{Ack: &Ack{ID: 1, Held: []Held{{"b", "k", true, true}}}},
		{Ask: &Ask{ID: 2, Entries: []string{"0a"}, After: Hash{2}, Events: []Span{{Origin{owner, 1}, 2, 3}}}},
		{Answer: &Answer{ID: 2, Branches: []Branch{{Children: []Hash{{}, {3}}}, {Leaves: []Leaf{{Hash{4}, Hash{5}}}}}}},
	}
}

func encodeSync(t testing.TB, m Sync) []byte {
	t.Helper()
	var frame bytes.Buffer
	if err := WriteSync(&frame, m); err != nil {
		t.Fatal(err)
	}
	return frame.Bytes()
}

func TestSyncFramesRoundTrip(t *testing.T) {
	for _, want := range sampleSyncs() {
		if got, err := ReadSync(bytes.NewReader(encodeSync(t, want))); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q reads back as %+v, %v", encodeSync(t, want), got, err)
		}
	}
}

func TestAHeartbeatTakes110Bytes(t *testing.T) {
	frame := encodeSync(t, Sync{Gossip: &Gossip{Beats: sampleSyncs()[0].Gossip.Beats}})
	if got := len(frame) - frameHeaderSize - 1; got != 110 {
		t.Errorf("it takes %d", got)
	}
}

func TestBadSyncFrames(t *testing.T) {
	for name, body := range map[string]string{
		"empty":              "",
		"not JSON":           "hello",
		"short hash":         `{"root":{"hash":"AAAA"}}`,
		"long hash":          `{"root":{"hash":"` + strings.Repeat("A", 60) + `"}}`,
		"not a peer":         `{"push":{"offers":[{"owner":"nobody"}]}}`,
		"too many items":     `{"push":{"offers":[` + strings.Repeat("{},", maxSyncItems+1) + `{}]}}`,
		"unknown record":     "\x01\x09",
		"record cut short":   "\x01\x01" + strings.Repeat("k", 100),
		"too many of gossip": "\x01" + strings.Repeat("\x02"+strings.Repeat("k", 32), MaxGossipRecords+1),
	} {
		var frame bytes.Buffer
		_ = writeFrameBody(&frame, []byte(body))
		if _, err := ReadSync(&frame); !errors.Is(err, ErrBadFrame) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestCommasInValuesAreNotItems(t *testing.T) {
	m := sampleSyncs()[2]
	m.Push.Offers[0].Value = Data(`["\"",` + strings.Repeat("1,", maxSyncItems) + "1]")
	if _, err := ReadSync(bytes.NewReader(encodeSync(t, m))); err != nil {
		t.Error(err)
	}
}

func FuzzSync(f *testing.F) {
	for _, m := range sampleSyncs() {
		f.Add(encodeSync(f, m))
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		m, err := ReadSync(bytes.NewReader(frame))
		if err != nil {
			if !reflect.DeepEqual(m, Sync{}) {
				t.Fatalf("a bad frame yields %+v", m)
			}
			return
		}
		passedOn := encodeSync(t, m)
		if again, err := ReadSync(bytes.NewReader(passedOn)); err != nil || !bytes.Equal(encodeSync(t, again), passedOn) {
			t.Fatalf("%+v is passed on as %+v, %v", m, again, err)
		}
	})
}

func FuzzGossip(f *testing.F) {
	f.Add(encodeSync(f, sampleSyncs()[0])[frameHeaderSize+1:])
	f.Fuzz(func(t *testing.T, records []byte) {
		g, err := parseGossip(append([]byte{gossipFrame}, records...))
		if err != nil {
			return
		}
		frame := g.appendBinary(nil)
		if again, err := parseGossip(frame); err != nil || len(frame) != 1+len(records) || !reflect.DeepEqual(again, g) {
			t.Fatalf("%+v is forwarded as %+v, %v", g, again, err)
		}
	})
}

func TestFramesHaveTheJSONOfTheirTypes(t *testing.T) {
	offers := slices.Repeat(sampleSyncs()[2].Push.Offers, 4)
	offers[2].Owner, offers[2].Bucket = PeerID(bytes.Repeat([]byte{8}, 32)), "other"
	for _, want := range []Sync{{Push: &Push{ID: 1, Offers: offers}}, {Answer: &Answer{ID: 2, Offers: offers, More: true}}} {
		if got, err := ReadFrame[Sync](bytes.NewReader(encodeSync(t, want)), MaxSyncFrame); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q is read plainly as %+v, %v", encodeSync(t, want), got, err)
		}
		var plain bytes.Buffer
		_ = WriteFrame(&plain, want)
		if got, err := ReadSync(&plain); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("written plainly, %+v is read as %+v, %v", want, got, err)
		}
	}
}

func FuzzParseID(f *testing.F) {
	id := PeerID(bytes.Repeat([]byte{7}, 32))
	for _, text := range []string{id.String(), peer.ToCid(id).String(), "", strings.Repeat("1", 52), id.String()[:51] + "0", "2" + id.String()[1:]} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want, wantErr := peer.Decode(text)
		var cache IDCache
		for range 2 {
			if got, err := cache.Parse(text); got != want || (err == nil) != (wantErr == nil) {
				t.Fatalf("%q is %q, %v; want %q, %v", text, got, err, want, wantErr)
			}
		}
		if got := cache.Text(want); got != want.String() {
			t.Fatalf("%s is written as %s", want, got)
		}
	})
}
