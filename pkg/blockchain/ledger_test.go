package blockchain_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func TestWritesTravelAlongAChainAndToJoiners(t *testing.T) {
	inNetwork(t, func(w *network) {
		a, b, c, joiner := w.start(), w.start(), w.start(), w.start()
		w.link(a, b)
		w.link(b, c)
		w.pass(time.Second)
		for i := range 100 {
			w.must(a.Put(notes, fmt.Sprint(i), `1`))
		}
		w.must(a.Delete(notes, "7"))
		w.pass(time.Second)
		w.wantOneRoot(a, b, c)
		if got := total("ledger_sync_repairs", a, b, c); got != 0 {
			t.Errorf("pushing needed %d repairs", got)
		}

		w.link(joiner, c)
		<-joiner.Synced()
		w.wantOneRoot(a, joiner)
		counters := joiner.Counters()
		if s := joiner.Summary(); s.Entries != 99 || s.Neighbours != 1 || counters["ledger_entries_merged"] < 99 || counters["ledger_sync_repairs"] != 1 {
			t.Errorf("the joiner has %+v and counts %v", s, counters)
		}
	})
}

func TestConcurrentWritesToAnOpenKeyAreSettledAndCounted(t *testing.T) {
	inNetwork(t, func(w *network) {
		all := w.mesh(2)
		w.must(all[0].Put(notes, "key", `1`))
		w.pass(time.Second)
		w.must(all[1].Put(notes, "key", `2`))
		w.pass(time.Second)
		if got := total("ledger_concurrent_writes", all...); got != 0 {
			t.Fatalf("%d writes in turn count as concurrent", got)
		}
		w.must(all[0].Put(notes, "key", `3`))
		w.pass(latency / 2)
		w.must(all[1].Put(notes, "key", `4`))
		w.pass(time.Second)
		w.wantValue(notes, "key", `4`, all...)
		if total("ledger_concurrent_writes", all...) == 0 {
			t.Error("nobody has counted them")
		}
	})
}

func TestAnIdleLedgerSendsOnlyHeartbeatsAndRootsAndStoresOnlyTheTime(t *testing.T) {
	inNetwork(t, func(w *network) {
		path := filepath.Join(w.TempDir(), blockchain.StoreFile)
		a, b := w.start(stored(path)), w.start()
		w.link(a, b)
		_, err := a.Hold(machines, address, a.machine())
		w.must(err)
		a.Announce(w.Context(), time.Second, func() { a.Add(notes, map[string]any{"key": "unchanged"}) })
		w.pass(time.Minute)
		signals, stop := a.Watch()
		defer stop()
		frames, index := w.frames.Load(), a.Index()

		const idle = 2 * time.Minute
		versions := map[[sha256.Size]byte]bool{}
		for range idle / time.Second {
			w.pass(time.Second)
			file, err := os.ReadFile(path)
			w.must(err)
			versions[sha256.Sum256(file[:2*os.Getpagesize()])] = true // every transaction changes one of these pages
		}
		most := 2 * int64(idle/(lease/3-replica.TickInterval)+idle/replica.RootInterval+2)
		if got := w.frames.Load() - frames; got > most {
			t.Errorf("%d frames were sent, where heartbeats and roots need %d", got, most)
		}
		if saves := len(versions) - 1; a.Index() != index || saves > int(idle/(lease/2)) || len(signals) > 0 {
			t.Errorf("%d changes, %d saves and %d signals", a.Index()-index, saves, len(signals))
		}
	})
}

func TestFlushWaitsForANeighbour(t *testing.T) {
	inNetwork(t, func(w *network) {
		a, b, deaf := w.start(), w.start(), w.start()
		w.must(a.Put(notes, "early", `1`))
		w.must(a.Flush(w.Context())) // there is nobody to wait for

		_, err := a.Attach(deaf.id, false)
		w.must(err)
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		w.wantError(a.Flush(ctx), context.DeadlineExceeded)

		w.link(a, b)
		w.must(a.Flush(w.Context()))
		w.wantValue(notes, "early", `1`, b)

		w.must(a.Put(notes, "last", `2`))
		w.must(a.Flush(w.Context()))
		w.wantValue(notes, "last", `2`, b)
	})
}

func TestANeighbourThatAsksAndDoesNotReadIsDropped(t *testing.T) {
	for entries, most := range map[int]int{0: 256, 512: 66} {
		inNetwork(t, func(w *network) {
			a := w.start(mode(blockchain.Off))
			for i := range entries {
				w.must(a.Put(notes, fmt.Sprint(i), `1`))
			}
			n, err := a.Attach(w.start().id, false)
			w.must(err)
			for range most {
				n.Receive(protocol.Sync{Ask: &protocol.Ask{Entries: []string{""}}})
			}
			if a.Summary().Neighbours != 0 || a.Counters()["ledger_neighbours_too_slow"] != 1 {
				t.Errorf("%d answers of %d entries are waiting", len(n.Outbox()), entries)
			}
		})
	}
}

func TestARestartKeepsEntriesAndStanding(t *testing.T) {
	inNetwork(t, func(w *network) {
		a, b := w.start(stored(filepath.Join(w.TempDir(), blockchain.StoreFile))), w.start()
		w.link(a, b)
		w.must(a.Put(machines, address, a.machine()))
		w.must(b.Put(locks, "door", `1`))
		w.must(b.Put(notes, "gone", `1`))
		w.pass(settled)
		old := b.sign(notes, "gone", `1`)
		w.pass(time.Second)
		w.must(b.Delete(notes, "gone"))
		w.pass(time.Second)
		a.stop()
		w.wantError(a.Put(notes, "late", `1`), blockchain.ErrClosed)

		a = w.open(a.config)
		w.push(b, a, old)
		w.wantOneRoot(a, b)
		claim, err := a.Hold(machines, address, a.machine())
		w.must(err)
		if _, found := a.Lookup(locks, "door"); !found || claim.State() != blockchain.ClaimEstablished || claim.Young() {
			t.Errorf("another's entry counts: %t; our claim is %s; young: %t", found, claim.State(), claim.Young())
		}
		if v, err := a.Verify(); err != nil || v.Checked != 3 || len(v.Bad) > 0 {
			t.Errorf("verify says %+v, %v", v, err)
		}
	})
}

func TestADamagedStoreIsReportedAndRefilled(t *testing.T) {
	inNetwork(t, func(w *network) {
		a, b := w.start(stored(filepath.Join(w.TempDir(), blockchain.StoreFile))), w.start()
		w.link(a, b)
		w.must(a.Put(locks, "door", `1`))
		w.pass(settled)
		a.stop()
		w.must(os.WriteFile(a.config.Path, []byte(strings.Repeat("junk", 8192)), 0o600))

		a = w.open(a.config)
		w.must(a.Put(notes, "after", `2`)) // under a reused number, b would take it for seen
		w.link(a, b)
		w.pass(settled)
		w.wantValue(locks, "door", `1`, a, b)
		w.wantValue(notes, "after", `2`, a, b)
		if got := a.warning("store-damaged"); !strings.Contains(got, "ledger.db.damaged") {
			t.Errorf("it warns %q", got)
		}
	})
}

func TestVerifyFindsWhatObserveLetIn(t *testing.T) {
	inNetwork(t, func(w *network) {
		a, forger := w.start(mode(blockchain.Observe), stored(filepath.Join(w.TempDir(), blockchain.StoreFile))), w.start()
		forged, unsigned := forger.sign(notes, "forged", `1`), forger.sign(notes, "unsigned", `1`)
		forged.Value, unsigned.Sig = `2`, nil
		w.push(forger, a, forged, unsigned, forger.sign(notes, "good", `1`))
		if v, err := a.Verify(); err != nil || v.Checked != 3 || v.Unsigned != 1 || len(v.Bad) != 1 || v.Bad[0].Key != "forged" {
			t.Errorf("verify says %+v, %v", v, err)
		}

		a.stop()
		a.config.Mode = blockchain.Enforce
		if kept := w.open(a.config).Bucket(notes); len(kept) != 1 || kept[0].Key != "good" {
			t.Errorf("a restart with enforce keeps %v", kept)
		}
	})
}

func TestBadWritesAreRefusedWhole(t *testing.T) {
	inNetwork(t, func(w *network) {
		a := w.start()
		for want, bad := range map[string]blockchain.Change{
			"a key needs":         {Bucket: notes, Key: strings.Repeat("k", entry.MaxKeySize+1), Value: `1`},
			"a bucket's name":     {Key: "key", Value: `1`},
			"not JSON":            {Bucket: notes, Key: "key", Value: `{`},
			"the limit is 65536":  {Bucket: notes, Key: "key", Value: blockchain.Data(strings.Repeat("1", entry.MaxValueSize+1))},
			"in its usual form":   {Bucket: machines, Key: "::ffff:" + address, Value: a.machine()},
			"Address repeats the": {Bucket: machines, Key: "10.1.0.2", Value: a.machine()},
		} {
			err := a.Apply(blockchain.Change{Bucket: notes, Key: "good", Value: `1`}, bad)
			if err == nil || !strings.Contains(err.Error(), want) || a.Summary().Entries != 0 {
				t.Errorf("want %q and no entry, got %v and %v", want, err, a.CurrentData())
			}
		}
	})
}

func TestABucketsOwnLimitHoldsHereAndForPeers(t *testing.T) {
	inNetwork(t, func(w *network) {
		capped := func(c *blockchain.Config) { c.Policies = blockchain.Registry{"few": {Owned: true, MaxEntries: 1}} }
		a, b := w.start(capped), w.start(capped)
		w.must(a.Put("few", "first", `1`))
		w.wantError(a.Put("few", "second", `1`), merge.OverLimit)
		w.must(a.Delete("few", "first"))
		w.must(a.Put("few", "second", `1`))
		w.push(a, b, a.sign("few", "x", `1`), a.sign("few", "y", `1`))
		if got := b.Bucket("few"); len(got) != 1 {
			t.Errorf("a peer keeps %v", got)
		}
	})
}

func TestSubscribersGetChangesInOrderOrAreCutOff(t *testing.T) {
	inNetwork(t, func(w *network) {
		all := w.mesh(2, mode(blockchain.Off))
		changes, stop := all[1].Subscribe(notes)
		defer stop()
		w.must(all[0].Put("other", "key", `0`))
		w.must(all[0].Put(notes, "key", `1`))
		if r := <-changes; r.Bucket != notes || r.Value != `1` || r.Owner != all[0].id {
			t.Errorf("first comes %+v", r)
		}
		w.must(all[0].Delete(notes, "key"))
		if r := <-changes; !r.Deleted {
			t.Errorf("then comes %+v", r)
		}

		all[0].stop()
		for i := range blockchain.SubscriptionBuffer + 1 {
			w.must(all[1].Put(notes, "key", blockchain.Data(fmt.Sprint(i))))
		}
		received := 0
		for range changes {
			received++
		}
		if received != blockchain.SubscriptionBuffer {
			t.Errorf("a reader that fell behind got %d changes", received)
		}
	})
}

func TestAValueThatAnEarlierReleaseEscapedIsNotWrittenAgain(t *testing.T) {
	inNetwork(t, func(w *network) {
		const earlier = `"a\u0026b"`
		a := w.start()
		w.must(a.Put(notes, "key", earlier))
		a.AnnounceUpdate(w.Context(), time.Second, notes, "key", "a&b")
		w.pass(3 * time.Second)
		w.wantValue(notes, "key", earlier, a)
	})
}

func TestPersistRestoresAValueUntilItsTimeout(t *testing.T) {
	inNetwork(t, func(w *network) {
		a := w.start()
		a.Persist(w.Context(), time.Second, 10*time.Second, notes, "key", "kept")
		for _, want := range []blockchain.Data{`"kept"`, `"changed"`} {
			w.pass(time.Second / 2)
			w.must(a.Put(notes, "key", `"changed"`))
			w.pass(10 * time.Second)
			w.wantValue(notes, "key", want, a)
		}
	})
}
