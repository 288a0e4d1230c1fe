package blockchain_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain"
)

func TestManyWritesAtOnceAreSignedWellEvenIfAKeyComesTwice(t *testing.T) {
	inNetwork(t, func(w *network) {
		members := w.mesh(2)
		var changes []blockchain.Change
		for i := range 100 {
			changes = append(changes, blockchain.Change{Bucket: notes, Key: strconv.Itoa(i % 70), Value: blockchain.Data(strconv.Itoa(i / 80))})
		}
		w.must(members[0].Apply(changes...))
		w.pass(time.Second)
		w.wantValue(notes, "15", `1`, members...)
		if w.wantOneRoot(members...); len(members[1].Refusals()) > 0 {
			t.Errorf("the neighbour refuses %+v", members[1].Refusals())
		}
	})
}
