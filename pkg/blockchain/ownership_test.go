package blockchain_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func TestOnlyTheOwnerChangesAKey(t *testing.T) {
	inNetwork(t, func(w *network) {
		all := w.mesh(3)
		owner, thief, witness := all[0], all[1], all[2]
		w.must(owner.Put(machines, address, owner.machine()))
		w.must(owner.Put(locks, "door", `1`))
		w.pass(settled)

		w.wantError(thief.Put(machines, address, thief.machine()), merge.Taken)
		w.wantError(thief.Put(machines, address, owner.machine()), merge.WrongOwner)
		w.wantError(thief.Delete(machines, address), merge.NotOwner)
		w.wantError(thief.DeleteBucket(locks), merge.NotOwner)
		w.push(thief, witness, thief.sign(machines, address, thief.machine()), thief.sign(locks, "door", ""))
		w.must(owner.Put(locks, "door", `2`))
		w.pass(time.Minute)

		w.wantValue(machines, address, owner.machine(), all...)
		w.wantValue(locks, "door", `2`, all...)
		got := witness.Refusals()
		if len(got) != 2 || got[0].Bucket != machines || got[0].Key != address || got[0].Reason != "taken" ||
			got[0].Author != types.PeerID(thief.id) || got[1].Reason != "not_owner" {
			t.Errorf("the refusals are %+v", got)
		}
		if why := witness.Why(locks, "door"); len(why.Refusals) != 1 || why.Records[0].Owner != types.PeerID(owner.id) || why.Records[0].Life != "live" {
			t.Errorf("the key is explained as %+v", why)
		}
	})
}

func TestReplaysChangeNothing(t *testing.T) {
	for _, bucket := range []string{locks, notes} {
		inNetwork(t, func(w *network) {
			all := w.mesh(2)
			owner, witness, replayer := all[0], all[1], w.start()
			old := owner.sign(bucket, "key", `"old"`)
			w.push(owner, witness, old)
			w.link(owner, witness)
			w.pass(settled)

			w.must(owner.Put(bucket, "key", `"new"`))
			w.pass(time.Second)
			w.push(replayer, witness, old)
			w.wantValue(bucket, "key", `"new"`, all...)

			w.must(owner.Delete(bucket, "key"))
			w.pass(time.Second)
			w.push(replayer, witness, old)
			w.pass(time.Minute)
			w.wantValue(bucket, "key", "", all...)
		})
	}
}

func TestClaimsAtOnceHaveOneWinner(t *testing.T) {
	inNetwork(t, func(w *network) {
		all := w.mesh(4)
		var claims []*blockchain.Claim
		for _, m := range all {
			claim, err := m.Hold(machines, address, m.machine())
			w.must(err)
			claims = append(claims, claim)
		}
		w.pass(settled)

		w.wantOneRoot(all...)
		winner, _ := all[0].Lookup(machines, address)
		for i, claim := range claims {
			state, holder := blockchain.ClaimRefused, winner.Owner
			if all[i].id == winner.Owner {
				state, holder = blockchain.ClaimEstablished, ""
			}
			if claim.State() != state || claim.Holder() != holder || len(claim.Changed()) != 1 {
				t.Errorf("claim %d is %s, held by %q; want %s, and a signal", i, claim.State(), claim.Holder(), state)
			}
		}
		// A loser still has a record of its own, and deleting that would look like success.
		for i, m := range all {
			if m.id != winner.Owner {
				w.wantError(m.Delete(machines, address), merge.NotOwner)
				w.must(claims[i].Release())
			}
		}
		w.pass(time.Minute)
		w.wantValue(machines, address, winner.Value, all...)
	})
}

func TestALosersReleaseAlarmsNobodyAndDeletesNothing(t *testing.T) {
	for _, m := range []blockchain.Mode{blockchain.Enforce, blockchain.Observe} {
		inNetwork(t, func(w *network) {
			first, second, witness := w.start(mode(m)), w.start(mode(m)), w.start(mode(m))
			for _, claimant := range []*member{first, second} {
				w.must(claimant.Put(machines, address, claimant.machine()))
				w.pass(time.Millisecond)
			}
			winner, loser := first, second
			if m == blockchain.Observe { // where the latest write wins
				winner, loser = second, first
			}
			won, _ := winner.Held(machines, address)
			w.push(winner, loser, won.Entry)
			w.link(winner, witness)
			w.pass(time.Second)
			changes, stop := witness.Subscribe(machines)
			defer stop()

			// The witness never had the loser's claim, and learns of its end by repair.
			w.must(loser.Release(machines, address))
			w.must(loser.Put(notes, "next", `1`))
			w.link(loser, witness)
			w.pass(settled)
			w.wantValue(machines, address, winner.machine(), winner, loser, witness)
			if witness.Counters()["ledger_ignored_moot"] == 0 || witness.logs.Len()+len(witness.Refusals()) > 0 {
				t.Errorf("%s counts %v, and logs %v", m, witness.Counters(), witness.logs.All())
			}
			for range len(changes) {
				if change := <-changes; change.Deleted {
					t.Errorf("%s deleted the address for a while", m)
				}
			}
		})
	}
}

func TestAConflictIsNamedEverywhereUntilOneSideReleases(t *testing.T) {
	inNetwork(t, func(w *network) {
		left, right := w.mesh(2), w.mesh(2)
		var claims []*blockchain.Claim
		for _, m := range []*member{left[0], right[0]} {
			claim, err := m.Hold(machines, address, m.machine())
			w.must(err)
			claims = append(claims, claim)
		}
		w.pass(settled + lease)
		w.link(left[1], right[1])
		w.pass(settled)

		all := slices.Concat(left[:2], right)
		w.wantOneRoot(all...)
		w.wantValue(machines, address, left[0].machine(), left...)
		w.wantValue(machines, address, right[0].machine(), right...)
		for i, m := range all {
			if got := m.warning("address-conflict"); !strings.Contains(got, left[0].id.String()) || !strings.Contains(got, right[0].id.String()) {
				t.Errorf("member %d warns %q", i, got)
			}
		}
		if c := claims[0]; c.State() != blockchain.ClaimConflict || c.Holder() != right[0].id || c.Young() {
			t.Errorf("the claim is %s with %s; young: %t", c.State(), c.Holder(), c.Young())
		}

		w.must(left[0].Release(machines, address))
		w.pass(time.Second)
		w.wantValue(machines, address, right[0].machine(), all...)
		if claims[0].State() != blockchain.ClaimReleased || claims[1].State() != blockchain.ClaimEstablished || len(left[1].Warnings()) > 0 {
			t.Errorf("the claims are %s and %s, with the warnings %v", claims[0].State(), claims[1].State(), left[1].Warnings())
		}
	})
}

func TestAClaimMadeAloneYieldsToTheIncumbent(t *testing.T) {
	inNetwork(t, func(w *network) {
		loner := w.start()
		claim, err := loner.Hold(machines, address, loner.machine())
		w.must(err)
		all := w.mesh(2)
		w.must(all[0].Put(machines, address, all[0].machine()))
		w.pass(time.Minute)

		w.link(loner, all[1])
		w.pass(settled)
		w.wantValue(machines, address, all[0].machine(), loner, all[0], all[1])
		if claim.State() != blockchain.ClaimRefused || all[0].warning("address-conflict") != "" || loner.warning("address-conflict") == "" {
			t.Errorf("the claim is %s; it warns %v, and the incumbent %v", claim.State(), loner.Warnings(), all[0].Warnings())
		}
	})
}

func TestModes(t *testing.T) {
	for _, test := range []struct {
		mode     blockchain.Mode
		accepted bool
		counter  string
		log      string
	}{
		{blockchain.Enforce, false, "ledger_refused_taken", "refused a ledger entry"},
		{blockchain.Observe, true, "ledger_observed_taken", "accepted a ledger entry that enforce would refuse"},
		{blockchain.Off, true, "", ""},
	} {
		inNetwork(t, func(w *network) {
			all, thief := w.mesh(2, mode(test.mode)), w.start()
			owner, witness := all[0], all[1]
			w.must(owner.Put(machines, address, owner.machine()))
			w.pass(settled)
			w.push(thief, witness, thief.sign(machines, address, thief.machine()))

			if got, _ := witness.GetKey(machines, address); (got == thief.machine()) != test.accepted {
				t.Errorf("%s leaves %s", test.mode, got)
			}
			if logs := witness.logs.All(); test.log == "" && len(logs) > 0 || test.log != "" && (len(logs) != 1 || logs[0].Message != test.log) {
				t.Errorf("%s logs %v", test.mode, logs)
			}
			if test.counter != "" && witness.Counters()[test.counter] != 1 {
				t.Errorf("%s counts %v", test.mode, witness.Counters())
			}
			if observed := witness.Summary().Observed; (observed[thief.id.String()] == 1) != (test.mode == blockchain.Observe) {
				t.Errorf("%s has observed %v", test.mode, observed)
			}
		})
	}
}

func TestDifferentModesAreNamedAndSoIsTheDivergence(t *testing.T) {
	inNetwork(t, func(w *network) {
		strict, lax := w.start(), w.start(mode(blockchain.Off))
		w.link(strict, lax)
		w.must(lax.Put(notes, "unsigned", `1`))
		w.pass(2 * time.Minute)
		w.wantValue(notes, "unsigned", "", strict)
		if !strings.Contains(strict.warning("ownership-mismatch"), "with off") || !strings.Contains(lax.warning("ownership-mismatch"), "with enforce") ||
			!strings.Contains(strict.warning("ledger-diverged"), "notes/unsigned") {
			t.Errorf("they warn %v and %v", strict.Warnings(), lax.Warnings())
		}

		repairs := total("ledger_sync_repairs", strict, lax)
		w.pass(20 * time.Minute)
		if got := total("ledger_sync_repairs", strict, lax) - repairs; got > 20 {
			t.Errorf("repair has not backed off: %d rounds in 20 minutes", got)
		}
	})
}

func TestAFloodOfRefusalsIsCountedButNotLoggedOrKept(t *testing.T) {
	inNetwork(t, func(w *network) {
		forger, witness := w.start(), w.start()
		for i := range 400 {
			e := forger.sign(notes, fmt.Sprint(i), `1`)
			e.Sig = nil
			w.push(forger, witness, e)
		}
		recent := witness.Refusals()
		if witness.logs.Len() != 5 || witness.Counters()["ledger_refused_unsigned"] != 400 || len(recent) != 256 || recent[255].Key != "399" {
			t.Errorf("%d lines, %d refusals kept, counters %v", witness.logs.Len(), len(recent), witness.Counters())
		}
	})
}

func TestReviewDropsWhatIsForbiddenAndFetchesItWhenAllowed(t *testing.T) {
	inNetwork(t, func(w *network) {
		var forbid atomic.Bool
		writer, picky := w.start(), w.start(func(c *blockchain.Config) {
			c.Permit = func(e blockchain.Entry) error {
				if forbid.Load() && e.Bucket == notes {
					return errors.New("not now")
				}
				return nil
			}
		})
		w.link(writer, picky)
		w.must(writer.Put(notes, "key", `1`))
		for _, want := range []blockchain.Data{`1`, "", `1`} {
			forbid.Store(want == "")
			picky.Review(notes)
			w.pass(settled)
			w.wantValue(notes, "key", want, picky)
		}
	})
}

func TestALostClaimIsNamedUntilItIsReleased(t *testing.T) {
	inNetwork(t, func(w *network) {
		loner, all := w.start(), w.mesh(2)
		w.must(loner.Put(locks, "door", `1`))
		w.must(all[0].Put(locks, "door", `2`))
		w.pass(settled)
		w.link(loner, all[1])
		w.pass(time.Minute)
		records := loner.Why(locks, "door").Records
		if len(records) != 2 || records[0].Deleted == records[1].Deleted || loner.warning("claim-conflict") == "" {
			t.Errorf("once it has yielded it has %+v, and warns %v", records, loner.Warnings())
		}
		if w.must(loner.Release(locks, "door")); len(loner.Warnings()) > 0 {
			t.Errorf("after the release it warns %v", loner.Warnings())
		}
	})
}

func TestTheMemberLimitIsAWarningWhileItIsReached(t *testing.T) {
	inNetwork(t, func(w *network) {
		m, limit := w.start(), replica.DefaultLimits().Members
		for i := range limit {
			if i == limit-1 {
				if w.pass(time.Second); len(m.Warnings()) > 0 {
					t.Errorf("with room for one more it warns %v", m.Warnings())
				}
			}
			key := sha256.Sum256(fmt.Append(nil, i))
			m.NoteAlive(protocol.PeerID(key[:]))
		}
		if w.pass(time.Second); !strings.Contains(m.warning("member-limit"), fmt.Sprint(limit)) {
			t.Errorf("at the limit it warns %v", m.Warnings())
		}
	})
}
