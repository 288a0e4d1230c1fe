package zones

import (
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// give has an owner offer corp, and the other member accept it.
func (m member) give(heir member, others ...member) {
	m.t.Helper()
	m.ok(m.HandOver(corp, Handover{To: heir.self}))
	settle(m, heir)
	<-heir.ledger.Synced()
	m.ok(heir.Accept(corp))
	settle(heir, m)
	settle(append([]member{m, heir}, others...)...)
}

// signers returns the DS records of the published keys that sign www.
func (m member) signers() (records []string) {
	var keys, answer dns.Msg
	m.View(Everything).Respond(&keys, dns.Question{Name: corp + ".", Qtype: dns.TypeDNSKEY}, false)
	m.View(Everything).Respond(&answer, dns.Question{Name: "www." + corp + ".", Qtype: dns.TypeA}, true)
	e, _ := m.snapshot(corp)
	for _, public := range e.publicKeys() {
		key := zone.DNSKEY(corp+".", public)
		if contains(keys.Answer, key) && slices.ContainsFunc(answer.Answer, func(rr dns.RR) bool {
			sig, ok := rr.(*dns.RRSIG)
			return ok && sig.Verify(key, answer.Answer[:1]) == nil
		}) {
			ds, _ := e.describeKey(public)
			records = append(records, ds)
		}
	}
	return records
}

// seize writes the definition that a member could write around the service, and makes www its own.
func (m member) seize(handovers ...protocol.ZoneHandover) {
	m.ok(nil, m.putDefinition(corp, protocol.Zone{Format: protocol.ZoneFormat, ID: handovers[0].ID, Handovers: handovers}))
}

func (m member) signed(h protocol.ZoneHandover) protocol.ZoneHandover {
	h.Sig, _ = m.hostKey().Sign(m.signedBytes(h))
	return h
}

func TestAZoneGoesOnAndBackWithItsRecords(t *testing.T) {
	members := team(t, 3, 2)
	first, second, writer := members[0], members[1], members[2]
	first.ok(nil, errors.Join(first.set("a A 192.0.2.2"), first.set("b A 192.0.2.2")))
	serial := agree(100, members...)
	first.give(second, writer)
	serial = agree(serial, members...)
	second.ok(nil, second.Remove(corp, types.Selection{Name: "a"}))
	writer.ok(nil, writer.set("b A 192.0.2.3"))
	serial = agree(serial, members...)
	second.give(first, writer)
	agree(serial, members...)
	for _, m := range members {
		m.expect("www A", "192.0.2.1")
		m.expect("a A", "NXDOMAIN")
		m.expect("b A", "192.0.2.3")
		if info := m.info(); info.Owner != types.PeerID(first.self) || len(info.Writers) != 1 || info.OfferedTo != "" || len(m.Warnings()) > 0 {
			t.Errorf("%s has %+v, and warns %v", m.node.Name(), info, m.Warnings())
		}
	}
}

func TestNobodyTakesAZoneOrIsGivenOneUnasked(t *testing.T) {
	members := network(t, 3)
	owner, heir, other := members[0], members[1], members[2]
	e, _ := other.snapshot(corp)
	claim := protocol.ZoneHandover{Zone: corp, ID: e.ID, From: owner.self, To: other.self}
	own, admins := claim, claim
	own.From, admins.Turn = other.self, 1
	for _, forged := range []protocol.ZoneHandover{other.signed(claim), other.signed(own), admins} {
		other.seize(forged)
		if settle(other, owner, heir); heir.info().Owner != types.PeerID(owner.self) {
			t.Fatalf("%+v has worked", forged)
		}
	}

	owner.ok(owner.HandOver(corp, Handover{To: heir.self}))
	settle(members...)
	if _, err := other.Accept(corp); !errors.Is(err, ErrNotFound) || heir.info().Owner != types.PeerID(owner.self) || heir.info().OfferedTo != types.PeerID(heir.self) {
		t.Errorf("%v, %+v", err, heir.info())
	}
	owner.ok(owner.HandOver(corp, Handover{To: owner.self}))
	settle(members...)
	if _, err := heir.Accept(corp); !errors.Is(err, ErrNotFound) {
		t.Error("a withdrawn offer was accepted:", err)
	}
}

func TestAFormerOwnerCannotTakeItsZoneBack(t *testing.T) {
	members := network(t, 3)
	former, heir, other := members[0], members[1], members[2]
	former.give(heir, other)
	former.Close()
	e, _ := other.snapshot(corp)
	first := former.signed(protocol.ZoneHandover{Zone: corp, ID: e.ID, From: former.self, To: former.self})
	second := first
	second.After = former.hashHandover(first).String()
	former.seize(first, former.signed(second))
	former.ok(nil, former.forge(former.self, "www", address(66)))
	for _, next := range []blockchain.Change{{Value: `{"format":1,"id":"another"}`}, {Delete: true}} {
		nodetest.Wait(t, "one ledger", func() bool { return other.ledger.Summary().Root == former.ledger.Summary().Root })
		next.Bucket, next.Key = protocol.ZonesBucket, corp
		former.ok(nil, former.ledger.Apply(next))
		nodetest.Wait(t, "one ledger", func() bool { return other.ledger.Summary().Root == former.ledger.Summary().Root })
		other.Close()
		other = start(t, other.node)
		if other.expect("www A", "192.0.2.1"); other.info().Owner != types.PeerID(heir.self) {
			t.Errorf("after %+v the zone is %+v", next, other.info())
		}
	}
}

func TestANewcomerFindsAZoneWhoseFirstOwnerHasLetGo(t *testing.T) {
	nodes := nodetest.NewNetwork(t)
	former, heir := start(t, nodes.Start("former")), start(t, nodes.Start("heir"))
	former.ok(former.Import(corp, []byte(head+"www A 192.0.2.1"), false))
	former.give(heir)
	former.Close()
	former.ok(nil, former.ledger.Release(protocol.ZonesBucket, corp))
	nodetest.Wait(t, "the heir's claim", func() bool {
		claim, _ := heir.ledger.Lookup(protocol.ZonesBucket, corp)
		return claim.Owner == heir.self
	})
	newcomer := start(t, nodes.Start("newcomer"))
	settle(heir, newcomer)
	if newcomer.expect("www A", "192.0.2.1"); len(newcomer.Warnings()) > 0 || newcomer.serial() != heir.serial() {
		t.Errorf("%+v", newcomer.info())
	}
}

func TestDeletingAZoneThatWasHandedOver(t *testing.T) {
	members := team(t, 3, 2)
	former, heir, writer := members[0], members[1], members[2]
	writer.ok(nil, writer.set("a A 192.0.2.2"))
	former.give(heir, writer)

	// While the first owner is away, its entry holds the name for the last.
	former.Close()
	heir.ok(nil, heir.Delete(corp))
	writer.await("www A", "no zone")
	heir.ok(heir.Create(Plan{Name: corp}))
	writer.await("www A", "NXDOMAIN")
	heir.ok(nil, heir.Delete(corp))

	start(t, former.node)
	nodetest.Wait(t, "all but the word of the deletion to go", func() bool {
		return len(writer.ledger.Bucket(protocol.ZonesBucket)) == 0 && len(writer.ledger.Bucket(protocol.ZoneRecordsBucket)) == 1
	})
	writer.ok(writer.Create(Plan{Name: corp}))
	heir.await("a A", "NXDOMAIN")
}

func TestTheSigningKeyOutlastsItsOnlyServer(t *testing.T) {
	for _, hasAdmin := range []bool{true, false} {
		t.Run(map[bool]string{true: "on an admin's node", false: "with the first admin key"}[hasAdmin], func(t *testing.T) {
			w := newManaged(t, 3)
			owner, deputy, heir := w.all[0], w.all[1], w.all[2]
			owner.ok(owner.Sign(corp))
			old := owner.info().DS
			wanted := Handover{To: heir.self, ByAdmin: true}
			if hasAdmin {
				w.appoint(deputy) // after the zone was signed
			}
			w.settle()
			w.revoke(deputy, owner)
			if got := deputy.signers(); slices.Equal(got, []string{old}) != hasAdmin || heir.signers() != nil {
				t.Fatalf("the frozen zone is signed by %v", got)
			}
			if !hasAdmin {
				if _, err := deputy.HandOver(corp, wanted); !errors.Is(err, ErrDenied) {
					t.Fatal("the key was given up unasked:", err)
				}
				reserve, err := deputy.Reserve(corp)
				deputy.ok(nil, err)
				wanted.Reserve, err = OpenReserve(reserve, deputy.self, w.root)
				deputy.ok(nil, err)
			}
			w.handOver(deputy, w.root, wanted)
			if got, info := heir.signers(), heir.info(); info.Rollover == nil || !slices.Equal(got, []string{old, info.Rollover.DS}) {
				t.Errorf("%+v is signed by %v", info, got)
			}
		})
	}
}

func TestAZoneWhoseKeyIsLostGetsAnother(t *testing.T) {
	w := newManaged(t, 2)
	owner, heir := w.all[0], w.all[1]
	owner.ok(owner.Sign(corp))
	old := owner.info().DS
	w.settle()
	w.stop(owner) // and never revoked
	w.handOver(heir, w.root, Handover{To: heir.self, NewKey: true})
	if info := heir.info(); info.DS == old || info.Rollover != nil || !slices.Equal(heir.signers(), []string{info.DS}) {
		t.Errorf("%+v", info)
	}
	owner = w.resume(owner)
	w.awaitOwner(heir.self)
	if err := owner.set("www A 192.0.2.66"); !errors.Is(err, ErrDenied) {
		t.Error(err)
	}
}

func TestARestoredHeirDoesNotTakeItsZoneOverAgain(t *testing.T) {
	w := newManaged(t, 2)
	former, heir := w.all[0], w.all[1]
	former.ok(former.Sign(corp))
	w.settle()
	heir.Close()
	hash, err := former.HandOver(corp, Handover{To: heir.self, ByAdmin: true})
	former.ok(nil, err)
	w.endorse(former, w.root, hash)
	nodetest.Wait(t, "the offer to arrive", func() bool {
		return heir.ledger.Summary().Root == former.ledger.Summary().Root && heir.roster().Digest() == former.roster().Digest()
	})
	w.stop(heir)
	backup := t.TempDir()
	heir.ok(nil, os.CopyFS(backup, os.DirFS(w.dirs[heir.self])))

	heir = w.resume(heir)
	w.awaitOwner(heir.self)
	heir.ok(heir.FinishRollover(corp, true))
	heir.ok(nil, heir.set("www A 192.0.2.2"))
	w.settle()
	key := heir.info().DS
	w.stop(heir)
	w.stop(former)

	w.dirs[heir.self] = backup
	alone := w.launch(backup)
	if _, err := alone.Accept(corp); err == nil {
		t.Error("alone, the restored node has accepted the zone again")
	}
	w.stop(alone)
	w.resume(former)
	heir = w.resume(heir)
	w.awaitOwner(heir.self)
	w.expect("www A", "192.0.2.2")
	if got := heir.signers(); !slices.Equal(got, []string{key}) {
		t.Errorf("the parent has %s, and the signers are %v", key, got)
	}
}

func TestTheLastNodeCanHandAZoneToItself(t *testing.T) {
	w := newManaged(t, 2)
	owner, last := w.all[0], w.all[1]
	w.stop(owner)
	w.stop(last)
	last = w.resume(last)
	w.handOver(last, w.root, Handover{To: last.self})
	w.expect("www A", "192.0.2.1")
}

func TestAnOwnersHandoverOutlastsThatOwner(t *testing.T) {
	w := newManaged(t, 3)
	former, heir, admin := w.all[0], w.all[1], w.all[2]
	former.give(heir, admin)
	w.revoke(admin, former)
	w.join()
	w.awaitOwner(heir.self)
	heir.ok(nil, heir.set("www A 192.0.2.2"))
	w.settle()
	w.revoke(admin, heir)
	w.join()
	w.awaitOwner(heir.self)
	w.expect("www A", "192.0.2.2")
}

func TestAnAdminOverrulesOwnersHandovers(t *testing.T) {
	w := newManaged(t, 4)
	owner, accomplice, heir, admin := w.all[0], w.all[1], w.all[2], w.all[3]
	w.stop(heir)
	hash, err := admin.HandOver(corp, Handover{To: heir.self, ByAdmin: true})
	admin.ok(nil, err)
	owner.give(accomplice, admin)
	accomplice.give(owner, admin)
	w.endorse(admin, w.root, hash)
	w.preserve(admin)
	w.resume(heir)
	w.awaitOwner(heir.self)
	w.expect("www A", "192.0.2.1")
}

func TestTheHandoverOfAnAdminThatIsUndoneIsVoid(t *testing.T) {
	w := newManaged(t, 4)
	owner, thief, accomplice, deputy := w.all[0], w.all[1], w.all[2], w.all[3]
	w.appoint(thief)
	w.handOver(thief, thief.hostKey(), Handover{To: accomplice.self})
	accomplice.ok(nil, accomplice.set("www A 192.0.2.66"))
	before := agree(100, w.all...)
	w.expect("www A", "192.0.2.66")

	w.stop(thief)
	undo, err := deputy.roster().Network().Sign(w.root, nil, time.Now(),
		roster.Body{Revoke: &roster.Revoke{Peer: thief.self, Admins: []roster.ID{deputy.roster().Appointment(thief.self).ID()}}})
	deputy.ok(nil, err)
	deputy.ok(nil, deputy.node.Trust().Submit(undo.Text()))
	w.preserve(deputy)
	w.awaitOwner(owner.self)
	w.expect("www A", "192.0.2.1")
	agree(before, w.all...)

	// If the handover was meant after all, repeating it brings back what was written since.
	w.handOver(deputy, w.root, Handover{To: accomplice.self})
	w.expect("www A", "192.0.2.66")
}

func TestARolloverWaitsForCaches(t *testing.T) {
	members := network(t, 2)
	owner, heir := members[0], members[1]
	owner.ok(owner.Import(corp, []byte("@ 60 SOA ns mail 1 600 1 1 1\nslow 2d A 192.0.2.2"), false))
	owner.ok(owner.Sign(corp))
	began := time.Now().Truncate(time.Second)
	owner.ok(owner.StartRollover(corp))
	info := owner.info()
	for at, want := range map[time.Time]time.Duration{info.Rollover.ReplaceAfter: 70 * time.Minute, info.Rollover.FinishAfter: 48*time.Hour + 10*time.Minute} {
		if start := at.Add(-want); start.Before(began) || start.After(time.Now()) {
			t.Errorf("%v is not %v from now", at, want)
		}
	}
	if _, err := owner.FinishRollover(corp, false); !errors.Is(err, ErrInvalid) {
		t.Error(err)
	}

	// The parent may have either key when a handover adds a third.
	owner.give(heir)
	last := heir.info().Rollover.DS
	if got := heir.signers(); !slices.Equal(got, []string{info.DS, info.Rollover.DS, last}) {
		t.Errorf("the signers are %v", got)
	}
	heir.ok(heir.amend(corp, func(a *amendment) error { a.Rollover.Signed = time.Now().Unix(); return nil }))
	heir.ok(heir.FinishRollover(corp, false))
	if got := heir.signers(); !slices.Equal(got, []string{last}) || heir.info().DS != last {
		t.Errorf("the signers are %v", got)
	}
}
