package blockchain_test

import (
	"fmt"
	"strconv"
	"strings"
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

func TestABacklogHoldsMoreThanASubscriptionAndSaysWhenItIsFull(t *testing.T) {
	inNetwork(t, func(w *network) {
		m := w.start(mode(blockchain.Off))
		backlog, stop := m.Backlog(notes)
		defer stop()
		write := func(count int, value blockchain.Data) {
			changes := []blockchain.Change{{Bucket: "others", Key: "key", Value: value}}
			for i := range count {
				changes = append(changes, blockchain.Change{Bucket: notes, Key: strconv.Itoa(i), Value: value})
			}
			w.must(m.Apply(changes...))
		}
		write(blockchain.SubscriptionBuffer+1, `1`)
		if got, complete := backlog.Take(); len(got) != blockchain.SubscriptionBuffer+1 || got[7].Key != "7" || !complete {
			t.Errorf("it has %d changes; complete: %v", len(got), complete)
		}
		write(600, blockchain.Data(strings.Repeat("1", 60_000)))
		if got, complete := backlog.Take(); len(got) >= 600 || complete {
			t.Errorf("it has %d large changes; complete: %v", len(got), complete)
		}
	})
}
