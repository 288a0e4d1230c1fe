package zones

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
)

func (m member) jump(serial uint32) {
	m.ok(m.Import(corp, fmt.Appendf(nil, "@ 60 SOA ns mail %d 1 1 1 1", serial), false))
}

// vanish stops a writer, and takes its entries out of the ledger as a revocation does.
func (m member) vanish() {
	m.Close()
	for _, r := range m.ledger.Bucket(protocol.ZoneRecordsBucket) {
		if r.Owner == m.self {
			m.ok(nil, m.ledger.Delete(r.Bucket, r.Key))
		}
	}
}

// agree waits for one ledger and one serial that is later than before, and returns that. None may fall meanwhile.
func agree(before uint32, members ...member) (serial uint32) {
	t := members[0].t
	t.Helper()
	nodetest.Wait(t, "one serial", func() bool {
		serial = members[0].serial()
		same := zone.Later(serial, before)
		for _, m := range members {
			if m.update(); zone.Later(before, m.serial()) {
				t.Fatalf("the serial of %s fell from %d to %d", m.node.Name(), before, m.serial())
			}
			same = same && m.serial() == serial && m.ledger.Summary().Root == members[0].ledger.Summary().Root
		}
		return same
	})
	return serial
}

func TestTheSerialOutlastsARevocationAndRestarts(t *testing.T) {
	members := team(t, 3, 1)
	owner, writer, reader := members[0], members[1], members[2]
	writer.jump(2026010100)
	settle(writer, owner, reader)
	owner.Close()
	writer.ok(nil, errors.Join(writer.set("a A 192.0.2.2"), writer.set("b A 192.0.2.2"))) // which the owner never sees
	reader.await("b A", "192.0.2.2")
	settle(writer, reader)
	before := reader.serial()
	writer.vanish()
	nodetest.Wait(t, "the entries to go", func() bool {
		return len(owner.ledger.Bucket(protocol.ZoneRecordsBucket))+len(reader.ledger.Bucket(protocol.ZoneRecordsBucket)) == 6
	})

	reader.Close()
	if reader = start(t, reader.node); reader.serial() != before || !strings.Contains(fmt.Sprint(reader.Warnings()), "zone-serial") {
		t.Errorf("the serial went from %d to %d, with the warnings %v", before, reader.serial(), reader.Warnings())
	}
	owner = start(t, owner.node)
	if before = agree(before, owner, reader); len(reader.Warnings()) > 0 {
		t.Error(reader.Warnings())
	}
	owner.dismiss(writer)
	agree(before, owner, reader)
}

func TestOtherWritersMakeUpTheSerialOnceAndWithoutTheOwner(t *testing.T) {
	members := team(t, 4, 3)
	members[1].jump(2026010100)
	settle(members[1], members[2], members[3])
	members[0].Close()
	members[1].vanish()
	after := agree(2026010100, members[2:]...)
	if after > 2026010100+2*unseenWrites {
		t.Errorf("the serial has leapt to %d", after)
	}

	// A writer that comes back moves the serial again.
	back := start(t, members[1].node)
	back.await("www A", "192.0.2.1")
	settle(members[2], back)
	back.ok(nil, back.set("a A 192.0.2.2"))
	settle(back, members[2], members[3])
	agree(after, back, members[2], members[3])
}

func TestANodeThatMissedHalfTheCircleCatchesUp(t *testing.T) {
	members := network(t, 2)
	owner, reader := members[0], members[1]
	reader.mu.Lock()
	owner.jump(2_000_000_000)
	owner.jump(4_000_000_000)
	nodetest.Wait(t, "one ledger", func() bool { return owner.ledger.Summary().Root == reader.ledger.Summary().Root })
	reader.mu.Unlock()
	if reader.update(); reader.serial() != 4_000_000_000 {
		t.Errorf("the serial is %d", reader.serial())
	}
	for _, serial := range []uint32{1, 2_000_000_000} {
		if owner.jump(serial); owner.serial() != serial {
			t.Errorf("the serial is %d, and not %d", owner.serial(), serial)
		}
	}
}

func TestAWriterThatIsAddedAgainCountsOnce(t *testing.T) {
	members := team(t, 3, 1)
	owner, writer := members[0], members[1]
	writer.jump(2_000_000_000)
	writer.jump(3_000_000_000)
	settle(writer, owner, members[2])
	serial := owner.serial()
	for range 2 {
		owner.dismiss(writer)
		serial = agree(serial, members...)
		for range 2 { // the second time, it is a writer already
			owner.ok(owner.Appoint(corp, Writer, writer.self))
			if serial++; agree(serial-1, members...) != serial {
				t.Fatalf("the serial is %d, and not %d", owner.serial(), serial)
			}
		}
		writer.ok(nil, writer.set(fmt.Sprint("a TXT ", serial)))
		serial = agree(serial, members...)
	}
}
