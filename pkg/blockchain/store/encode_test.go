package store

import (
	"bytes"
	"encoding/json"
	"testing"

	"pgregory.net/rapid"

	"github.com/mudler/edgevpn/pkg/blockchain/merge"
)

func TestAKeyStateIsWrittenAsEncodingJSONDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		keyState := rapid.SliceOfN(rapid.Make[merge.Record](), 1, 3).Draw(t, "records")
		want, err := json.Marshal(keyState)
		if got := appendKeyState(nil, keyState); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("got\n%s\nwant\n%s, %v", got, want, err)
		}
	})
}
