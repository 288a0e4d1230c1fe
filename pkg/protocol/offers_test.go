package protocol

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"pgregory.net/rapid"
)

// anyOffers draws every field by reflection, so that one which is added later is not forgotten.
func anyOffers(t *rapid.T) []Offer {
	ids := []peer.ID{PeerID(bytes.Repeat([]byte{7}, 32)), PeerID(bytes.Repeat([]byte{200}, 32))}
	offers := rapid.SliceOfN(rapid.Make[Offer](), 1, 3).Draw(t, "offers")
	for i := range offers {
		o := &offers[i]
		o.Owner, o.UpdatedAt = ids[o.Version%2], max(o.UpdatedAt, 0)
		o.Value += Data(rapid.StringOf(rapid.SampledFrom([]rune("a\"\\,<\n\u2028\x7f"))).Draw(t, "escapes"))
		for j := 0; o.Stamp != nil && j < len(o.Stamp.Vector); j++ {
			o.Stamp.Vector[j].Writer = ids[j%2]
		}
	}
	return offers
}

func TestOffersAreWrittenAndReadAsEncodingJSONDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		offers, id, hash := anyOffers(t), rapid.Uint64().Draw(t, "id"), rapid.SampledFrom([]Hash{{}, {9}})
		answer := &Answer{ID: id, Root: hash.Draw(t, "root"), Offers: offers, More: id%2 == 0, Last: hash.Draw(t, "last")}
		for _, m := range []Sync{{Push: &Push{ID: id, Offers: offers}}, {Answer: answer}} {
			want, err := json.Marshal(m)
			if got := marshalOffers(m); err != nil || !bytes.Equal(got, want) {
				t.Fatalf("got\n%s\nwant\n%s, %v", got, want, err)
			}
			if !checkScan(t, want) && !bytes.Contains(want, []byte(`"sig":null`)) {
				t.Fatalf("%s is left to encoding/json", want)
			}
		}
	})
}

func TestTheScannerKnowsEveryFieldOfAMessage(t *testing.T) {
	if push, answer := reflect.TypeFor[Push]().NumField(), reflect.TypeFor[Answer]().NumField(); push != 2 || answer != 7 {
		t.Error("a field has come or gone: see to marshalOffers and scanOffers, and then to these numbers")
	}
}

func TestTheScannerKeepsToTheLimitOnItems(t *testing.T) {
	m := sampleSyncs()[2]
	for range 13 {
		m.Push.Offers = append(m.Push.Offers, m.Push.Offers...)
	}
	if _, err := ReadSync(bytes.NewReader(encodeSync(t, m))); err == nil || !strings.Contains(err.Error(), "items") {
		t.Errorf("%d offers yield %v", len(m.Push.Offers), err)
	}
}

// checkScan reports whether the scanner takes a frame, and requires it then to agree with encoding/json.
func checkScan(t interface{ Fatalf(string, ...any) }, body []byte) bool {
	got, ok := scanOffers(body)
	var want Sync
	if err := json.Unmarshal(body, &want); ok && (err != nil || !reflect.DeepEqual(got, want)) {
		t.Fatalf("%q is read as %s, and by encoding/json as %s, %v", body, marshalOffers(got), marshalOffers(want), err)
	}
	return ok
}

func FuzzScanOffers(f *testing.F) {
	push := sampleSyncs()[2]
	f.Add(marshalOffers(push))
	f.Add(marshalOffers(Sync{Answer: &Answer{ID: 1, Root: Hash{1}, Offers: push.Push.Offers, More: true, Last: Hash{2}}}))
	for _, change := range [][2]string{
		{`"id":1`, `"id":01`}, {`"id":1`, `"id":`}, {`"seq":2`, `"seq":18446744073709551616`}, {`"updated_at":0`, `"updated_at":9223372036854775808`},
		{`"k"`, "\"\n\""}, {`"k"`, `"\u0041\/\\"`}, {`"k"`, `"\u005c\"`}, {`"k"`, "\"\xff\""}, {`"k"`, `"\x"`}, {`"AQ=="`, `""`}, {`"AQ=="`, `"AQ"`}, {`]}}`, `]}}}`},
	} {
		f.Add([]byte(strings.Replace(string(marshalOffers(push)), change[0], change[1], 1)))
	}
	f.Fuzz(func(t *testing.T, body []byte) { checkScan(t, body) })
}
