package blockchain_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func TestALargeMessageIsTakenInSteps(t *testing.T) {
	inNetwork(t, func(w *network) {
		const items, id = 600, 7
		a, sender := w.start(), w.start()
		push, gossip := &protocol.Push{ID: id}, &protocol.Gossip{}
		for i := range items {
			e := entry.Entry{Bucket: notes, Key: strconv.Itoa(i), Value: `1`, Version: uint64(time.Now().UnixNano())}
			push.Offers = append(push.Offers, protocol.Offer{Entry: protocol.Entry(e.SignedBy(sender.signer))})
			gossip.Beats = append(gossip.Beats, protocol.Heartbeat{Owner: sender.id, Counter: 1})
		}
		n, err := a.Attach(sender.id, false)
		w.must(err)
		n.Receive(protocol.Sync{Push: push})
		n.Receive(protocol.Sync{Gossip: gossip})

		var acked []uint64
		for len(n.Outbox()) > 0 {
			if m := <-n.Outbox(); m.Ack != nil {
				acked = append(acked, m.Ack.ID)
			}
		}
		if !slices.Equal(acked, []uint64{0, 0, id}) {
			w.Errorf("the acknowledgements are %v; only the last of three steps should have the ID", acked)
		}
		if c := a.Counters(); c["ledger_entries_merged"] != items || c["ledger_refused_bad_signature"] != items {
			w.Errorf("not each of %d entries and heartbeats was judged once: %v", items, c)
		}
	})
}
