package blockchain_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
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

func TestRecordSetsThatAreWrittenInBulkSpreadAndStayTheirWriters(t *testing.T) {
	inNetwork(t, func(w *network) {
		members := w.mesh(2)
		writer, other := members[0], members[1]
		key := func(i int) string {
			return protocol.RecordSetKey{Zone: "example", Writer: writer.id.String(), Type: 1, Name: strconv.Itoa(i)}.String()
		}
		var changes []blockchain.Change
		for i := range 300 {
			changes = append(changes, blockchain.Change{Bucket: protocol.ZoneRecordsBucket, Key: key(i), Value: `1`})
		}
		w.must(writer.Apply(changes...))
		w.pass(time.Second)
		w.wantValue(protocol.ZoneRecordsBucket, key(299), `1`, members...)

		forged := writer.sign(protocol.ZoneRecordsBucket, key(0), `2`)
		forged.Value = `3`
		w.push(other, writer, forged, other.sign(protocol.ZoneRecordsBucket, key(0), `4`), other.sign(protocol.ZoneRecordsBucket, key(300), `4`))
		late := w.start()
		w.link(late, writer)
		w.pass(5 * time.Second)
		w.wantValue(protocol.ZoneRecordsBucket, key(0), `1`, writer, other, late)
		if w.wantOneRoot(writer, other, late); len(writer.Refusals()) != 3 {
			t.Errorf("the writer refuses %+v", writer.Refusals())
		}
	})
}
