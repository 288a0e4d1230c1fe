package zones

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
)

func (m member) export() string {
	m.t.Helper()
	write, err := m.Export(corp)
	m.ok(nil, err)
	var file bytes.Buffer
	m.ok(nil, write(&file))
	return file.String()
}

// The owner is revoked on one side of a partition. What it writes on the other is dated before the revocation.
func TestARevokedOwnerChangesNothingUnderEarlierDates(t *testing.T) {
	w := newManaged(t, 3)
	owner, admin, unaware := w.all[0], w.all[1], w.all[2]
	w.appoint(unaware)
	w.stop(admin)
	owner.ok(nil, errors.Join(owner.set("www A 192.0.2.66"), owner.set("evil A 192.0.2.66")))
	owner.ok(owner.Appoint(corp, Writer, unaware.self))
	w.settle()
	unaware.expect("www A", "192.0.2.66")
	w.stop(unaware)
	w.stop(owner)

	admin = w.resume(admin)
	w.revoke(admin, owner)
	unaware = w.resume(unaware)
	w.preserve(unaware) // a second admin's word comes too late
	w.join()
	w.settle()
	w.expect("www A", "192.0.2.1")
	w.expect("evil A", "NXDOMAIN")
	for _, m := range w.all {
		if info := m.info(); !info.Frozen || len(info.Writers) > 0 || info.Serial != admin.serial() {
			t.Errorf("%s has %+v", m.node.Name(), info)
		}
	}
}

func TestARevokedOwnerCannotDeleteOrGiveAwayItsZone(t *testing.T) {
	for name, act := range map[string]func(owner, other member){
		"delete": func(owner, _ member) { owner.ok(nil, owner.Delete(corp)) },
		"give away": func(owner, other member) {
			owner.ok(owner.HandOver(corp, Handover{To: other.self}))
			settle(owner, other)
			<-other.ledger.Synced()
			other.ok(other.Accept(corp))
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newManaged(t, 3)
			owner, admin, other := w.all[0], w.all[1], w.all[2]
			owner.ok(owner.Appoint(corp, Writer, other.self))
			w.settle()
			other.ok(nil, other.set("own A 192.0.2.2")) // which it clears if it believes the deletion
			w.settle()
			w.stop(admin)
			act(owner, other)
			w.settle()
			w.stop(other)
			w.stop(owner)
			w.revoke(w.resume(admin), owner)
			w.resume(other)
			w.awaitOwner(owner.self)
			w.expect("www A", "192.0.2.1")
			w.expect("own A", "192.0.2.2")
		})
	}
}

func TestALargeZoneIsArchivedWholeAndOutlastsItsCarrier(t *testing.T) {
	w := newManaged(t, 3)
	owner, carrier, other := w.all[0], w.all[1], w.all[2]
	const sets, size = 8, partSize / 3 // which fill several parts
	var file []byte
	for i := range sets {
		data := make([]byte, size)
		_, _ = rand.Read(data)
		file = fmt.Appendf(file, "host%d 60 TYPE65280 \\# %d %x\n", i, size, data)
	}
	owner.ok(owner.Import(corp, file, false))
	w.settle()
	before := owner.serial()
	carrier.mu.Lock()
	carrier.unsubscribe() // as the ledger does when it drops more than a subscriber can follow
	w.revokeOnly(carrier, owner)
	nodetest.Wait(t, "the entries to go", func() bool { return len(carrier.ledger.Bucket(protocol.ZoneRecordsBucket)) == 0 })
	carrier.mu.Unlock()
	w.preserve(carrier)
	want := carrier.export()
	if info := carrier.info(); info.Records != 3+sets || !zone.Later(info.Serial, before) {
		t.Fatalf("after the serial %d the zone is %+v", before, info)
	}
	w.revoke(other, carrier)
	late := w.join()
	w.settle()
	if late.export() != want {
		t.Error("a newcomer has another zone")
	}
}

func TestAnAdminsNodeMakesUpForARevocationWithoutAnArchive(t *testing.T) {
	w := newManaged(t, 3)
	owner, admin, other := w.all[0], w.all[1], w.all[2]
	w.appoint(admin)
	w.revokeOnly(other, owner)
	w.settle()
	w.stop(admin)
	w.stop(other)
	w.resume(other).expect("www A", "192.0.2.1") // from its own disk
	w.resume(admin).impatient()
	w.join().await("www A", "192.0.2.1")
}

func TestAFrozenZoneKeepsItsName(t *testing.T) {
	w := newManaged(t, 3)
	owner, admin, rival := w.all[0], w.all[1], w.all[2]
	e, _ := rival.snapshot(corp)
	w.revokeOnly(admin, owner)
	w.settle()
	due, err := admin.Preserve()
	admin.ok(nil, err)
	// It is there before the endorsement, as it can be on a newcomer.
	rival.ok(nil, rival.putDefinition(corp, protocol.Zone{Format: protocol.ZoneFormat, ID: e.ID}))
	rival.seize(rival.signed(protocol.ZoneHandover{Zone: corp, ID: e.ID, From: rival.self, To: rival.self}))
	w.settle()
	w.endorse(admin, w.root, due.Hashes...)
	w.awaitOwner(owner.self)
	w.expect("www A", "192.0.2.1")
}

func TestOnlyAnEndorsedArchiveCounts(t *testing.T) {
	w := newManaged(t, 3)
	owner, admin, forger := w.all[0], w.all[1], w.all[2]
	w.revoke(admin, owner)
	forger.mu.Lock()
	b := forger.sketch(forger.zoneStates[corp].definition)
	b.drafts["www."+corp+"."][0].Data = address(66).Data
	forged, err := forger.readArchive(b.pack(owner.self, 99))
	forger.ok(nil, errors.Join(err, forger.publishArchive(forged)))
	forged.hash, forged.Member = forger.archives.best[b.archiveKey(owner.self)].hash, forger.self // under the endorsed hash too
	forger.ok(nil, forger.publishArchive(forged))
	forger.mu.Unlock()
	w.join()
	w.settle()
	w.expect("www A", "192.0.2.1")
}

func TestARevokedWritersRecordsStay(t *testing.T) {
	w := newManaged(t, 2)
	owner, writer := w.all[0], w.all[1]
	owner.ok(owner.Appoint(corp, Writer, writer.self))
	w.settle()
	writer.ok(nil, errors.Join(writer.set("a A 192.0.2.2"), writer.set("b A 192.0.2.2"), writer.Remove(corp, types.Selection{Name: "www"})))
	w.settle()
	w.revoke(owner, writer)
	w.join()
	owner.ok(nil, owner.set("b A 192.0.2.3"))
	for range 2 {
		w.settle()
		w.expect("a A", "192.0.2.2")
		w.expect("b A", "192.0.2.3")
		w.expect("www A", "NXDOMAIN")
		if slices.Contains(owner.info().Writers, types.PeerID(writer.self)) {
			owner.dismiss(writer)
		}
	}
}

func TestAZoneIsFrozenWhileItsGrantIsGone(t *testing.T) {
	w := newManaged(t, 2)
	owner, admin := w.all[0], w.all[1]
	for _, last := range []byte{2, 3} {
		want := fmt.Sprint("192.0.2.", last)
		owner.ok(nil, owner.set("www A "+want))
		w.settle()
		away := last == 3 // the second time, the owner never sees its zone frozen
		if away {
			w.stop(owner)
		}
		if w.grant(admin, admin.self.String()); !away {
			if err := owner.set("www A 192.0.2.66"); !errors.Is(err, ErrDenied) {
				t.Error(err)
			}
			owner.ok(nil, owner.forge(owner.self, "evil", address(66)))
		}
		w.join()
		w.settle()
		w.expect("www A", want)
		w.expect("evil A", "NXDOMAIN")

		// It is not lost when the grant returns while its owner is away.
		before := admin.serial()
		if !away {
			w.stop(owner)
		}
		w.grant(admin, "any")
		w.expect("www A", want)
		owner = w.resume(owner)
		nodetest.Wait(t, "the owner's entry", func() bool { return len(admin.ledger.Bucket(protocol.ZonesBucket)) == 1 })
		if !away {
			owner.ok(nil, owner.Remove(corp, types.Selection{Name: "evil"}))
		}
		w.settle() // the owner has yet to fetch the archive, and with it the serial
		agree(before, w.all...)
	}
	owner.ok(nil, owner.Delete(corp))
	w.settle()
	w.grant(admin, admin.self.String())
	w.expect("www A", "no zone")
}

func TestAnAdminDeletesAFrozenZone(t *testing.T) {
	w := newManaged(t, 3)
	owner, admin, other := w.all[0], w.all[1], w.all[2]
	w.revoke(admin, owner)
	hash, err := admin.DeleteAsAdmin(corp)
	admin.ok(nil, err)
	w.settle()
	w.expect("www A", "192.0.2.1")
	w.endorse(admin, w.root, hash)
	w.settle()
	w.expect("www A", "no zone")

	w.revoke(other, admin)
	w.join()
	w.settle()
	w.expect("www A", "no zone")
	other.ok(other.Create(Plan{Name: corp}))
	w.settle()
	w.expect("www A", "NXDOMAIN")
}

func TestARevokedServersKeysAreReplaced(t *testing.T) {
	w := newManaged(t, 3)
	owner, revoked, server := w.all[0], w.all[1], w.all[2]
	addKey := func() {
		owner.ok(owner.AddKey(corp, protocol.ZoneKey{Name: "acme", Update: true}, []byte(rand.Text())))
	}
	mayUpdate := func() bool {
		key, _, found := server.View(Everything).Enclosing(corp + ".").Key("acme.")
		return found && key.Update
	}
	addKey()
	owner.ok(owner.Sign(corp))
	owner.ok(owner.Appoint(corp, Server, revoked.self))
	owner.ok(owner.Appoint(corp, Server, server.self))
	if w.settle(); !mayUpdate() {
		t.Fatal("the key is of no use to begin with")
	}
	w.stop(owner)
	if w.revoke(server, revoked); mayUpdate() {
		t.Error("the revoked server's key works while the owner is away")
	}
	owner = w.resume(owner)
	owner.impatient()
	nodetest.Wait(t, "a rollover", func() bool { return owner.update() != nil && server.info().Rollover != nil })
	if e, _ := server.snapshot(corp); mayUpdate() || isReader(e.Secrets, revoked.self) || !slices.Equal(e.Replace, []string{"acme"}) {
		t.Errorf("the zone is %+v", server.info())
	}
	addKey()
	if w.settle(); !mayUpdate() || len(server.info().Replace) > 0 {
		t.Errorf("the zone is %+v", server.info())
	}
}

func FuzzReadArchive(f *testing.F) {
	z := newZoneState(&definition{name: corp, owner: nodetest.NewNetwork(f).New("a").ID(), text: `{"format":1,"id":""}`})
	z.clear()
	z.take(protocol.RecordSetKey{Name: "www", Type: dns.TypeA}, blockchain.Record{Owner: z.owner, Value: `{"data":["wAACAQ=="]}`})
	f.Add(z.pack(z.owner, 1))
	f.Fuzz(func(t *testing.T, packed []byte) {
		a, err := new(Service).readArchive(packed)
		if err != nil {
			return
		}
		filled := newZoneState(&definition{name: corp, owner: a.Member})
		filled.clear()
		a.fill(filled)
		for name := range filled.drafts {
			if !dns.IsSubDomain(corp+".", name) {
				t.Errorf("%q is outside the zone", name)
			}
		}
	})
}
