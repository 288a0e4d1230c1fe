package blockchain_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain"
)

func TestInALargeNetworkABurstOfChangesSharesSignalsAndTheLastIsNotLost(t *testing.T) {
	inNetwork(t, func(w *network) {
		m := w.start()
		for range 58 {
			other := w.start()
			other.stop()
			m.NoteAlive(other.id)
		}
		w.pass(time.Second)
		changed, stop := m.Watch(notes)
		defer stop()
		signals := 0
		for i := range 5 {
			w.must(m.Put(notes, "key", blockchain.Data(fmt.Sprint(i))))
			if w.pass(latency); len(changed) > 0 {
				<-changed
				signals++
			}
		}
		if w.pass(2 * time.Second); signals != 1 || len(changed) != 1 {
			t.Errorf("%d signals came at once, and %d later", signals, len(changed))
		}
	})
}
