package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"testing"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func recode[T any](t *testing.T, from any) (to T) {
	t.Helper()
	text, err := json.Marshal(from)
	if err = errors.Join(err, json.Unmarshal(text, &to)); err != nil {
		t.Fatal(err)
	}
	return to
}

func TestAStoredKeyStateHasTheJSONOfItsType(t *testing.T) {
	var want merge.KeyState
	for i := range byte(2) {
		e := entry.Entry{Bucket: "b", Key: "k", Value: `1`, Owner: protocol.PeerID(bytes.Repeat([]byte{i}, 32)), Version: 2, Sig: []byte{3}}
		want = append(want, merge.Record{Event: entry.Event{Entry: e, Stamp: &protocol.Stamp{Seq: 4}}, Standing: merge.Rival, Since: 5})
	}
	var c converter
	if got := recode[merge.KeyState](t, c.format(want)); !reflect.DeepEqual(got, want) {
		t.Errorf("it is read plainly as %+v", got)
	}
	if got, err := c.parse(recode[[]recordText](t, want)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("written plainly, it is read as %+v, %v", got, err)
	}
	if _, err := c.parse([]recordText{{}}); !errors.Is(err, errDamaged) {
		t.Errorf("a record with no owner gives %v", err)
	}
}
