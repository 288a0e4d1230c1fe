package blockchain_test

import (
	"cmp"
	"hash/fnv"
	"slices"
	"testing"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// byElection sorts members as EdgeVPN 0.35 elects them, the leader first.
func byElection(members []*member) {
	score := func(m *member) uint32 {
		h := fnv.New32a()
		_, _ = h.Write([]byte(m.id.String()))
		return h.Sum32()
	}
	slices.SortFunc(members, func(a, b *member) int { return cmp.Compare(score(b), score(a)) })
}

func TestOnlyTheLeaderReaps(t *testing.T) {
	inNetwork(t, func(w *network) {
		all := w.mesh(4)
		owner, rest := all[0], all[1:]
		byElection(rest)
		w.must(owner.Put(machines, address, owner.machine()))
		w.must(owner.Put(notes, "open", `1`))
		w.pass(time.Second)
		owner.stop()

		w.pass(lease - 2*time.Second)
		if _, found := rest[0].Lookup(machines, address); !found || !rest[0].IsOwnerLive(owner.id) {
			t.Fatal("the owner is gone within its lease")
		}
		w.wantError(rest[1].Put(machines, address, rest[1].machine()), merge.Taken)

		// Readers do not wait for the reaper.
		w.pass(2 * time.Second)
		w.wantValue(machines, address, owner.machine(), rest...)
		_, beating := rest[0].GetKey(protocol.HealthcheckBucket, owner.id.String())
		if _, found := rest[0].Lookup(machines, address); found || beating || len(rest[0].Live(machines)) > 0 {
			t.Fatal("the owner still counts after its lease")
		}

		w.pass(2 * lease)
		w.wantValue(machines, address, "", rest...)
		w.wantValue(notes, "open", `1`, rest...)
		if leader, others := total("ledger_reaped", rest[0]), total("ledger_reaped", rest[1:]...); leader != 1 || others != 0 {
			t.Errorf("the leader signed %d tombstones, and the others %d", leader, others)
		}

		w.must(rest[1].Put(machines, address, rest[1].machine()))
		w.pass(time.Second)
		w.wantValue(machines, address, rest[1].machine(), rest...)
	})
}

func TestReapingOutlivesAnIdleLeader(t *testing.T) {
	inNetwork(t, func(w *network) {
		all := []*member{w.start(), w.start(), w.start()}
		byElection(all)
		leader, follower, owner := all[0], all[1], all[2]
		w.link(follower, owner)
		w.must(owner.Put(locks, "door", `1`))
		w.pass(settled)
		owner.stop()
		for range 3 * lease / time.Second {
			follower.NoteAlive(leader.id) // it runs, but it is nobody's neighbour
			w.pass(time.Second)
		}
		w.wantValue(locks, "door", "", follower)
	})
}

func TestAnOwnerThatSendsTrafficOrAnswersADialStaysLive(t *testing.T) {
	for _, evidence := range []string{"traffic", "dial"} {
		inNetwork(t, func(w *network) {
			owner, witness := w.start(), w.start()
			cut := w.link(owner, witness)
			w.must(owner.Put(locks, "door", `1`))
			w.pass(settled)
			if cut(); evidence == "traffic" {
				owner.stop()
			}
			for range 5 * lease / time.Second {
				if evidence == "traffic" {
					witness.NoteAlive(owner.id)
				}
				w.pass(time.Second)
				if _, found := witness.Lookup(locks, "door"); !found {
					t.Fatalf("with no heartbeats, %s does not keep the owner live", evidence)
				}
			}
		})
	}
}

func TestAReapedOwnerAnnouncesAgain(t *testing.T) {
	inNetwork(t, func(w *network) {
		owner, witness := w.start(), w.start()
		cut := w.link(owner, witness)
		_, err := owner.Hold(machines, address, owner.machine())
		w.must(err)
		w.pass(settled)
		cut()
		w.setRunning(owner.id, nil)
		w.pass(2 * lease)
		w.wantValue(machines, address, "", witness)

		w.link(owner, witness)
		w.pass(2 * time.Second)
		w.wantValue(machines, address, owner.machine(), owner, witness)
	})
}

func TestExpiryAndReclaimingFollowTheRow(t *testing.T) {
	const ttl = time.Minute
	for name, test := range map[string]struct {
		row           blockchain.BucketPolicy
		counts, freed bool // once the owner is dead and the TTL has passed
	}{
		"no expiry":                 {blockchain.BucketPolicy{Owned: true}, true, false},
		"liveness":                  {blockchain.BucketPolicy{Owned: true, Expiry: blockchain.Liveness, Reclaimable: true}, false, true},
		"liveness, not reclaimable": {blockchain.BucketPolicy{Owned: true, Expiry: blockchain.Liveness}, false, false},
		"absolute":                  {blockchain.BucketPolicy{Owned: true, Expiry: blockchain.Absolute, TTL: ttl, Reclaimable: true}, false, true},
		"absolute, not reclaimable": {blockchain.BucketPolicy{Owned: true, Expiry: blockchain.Absolute, TTL: ttl}, false, false},
		"open":                      {blockchain.BucketPolicy{}, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			inNetwork(t, func(w *network) {
				all := w.mesh(2, func(c *blockchain.Config) { c.Policies = blockchain.Registry{"own": test.row} })
				owner, heir := all[0], all[1]
				w.must(owner.Put("own", "key", `1`))
				w.pass(settled)
				owner.stop()
				w.pass(ttl / 2)
				if _, counts := heir.Lookup("own", "key"); counts == (test.row.Expiry == blockchain.Liveness) {
					w.Errorf("with the owner dead, it counts: %t", counts)
				}
				w.pass(ttl)
				_, counts := heir.Lookup("own", "key")
				if err := heir.Put("own", "key", `2`); counts != test.counts || (err == nil) != test.freed {
					w.Errorf("it counts: %t; another's write: %v", counts, err)
				}
			})
		})
	}
}
