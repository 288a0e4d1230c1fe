package zones

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// alias is a CNAME for b.
func alias() protocol.RecordSet {
	return protocol.RecordSet{TTL: 60, Data: [][]byte{{1, 'b', 0}}, Count: 1}
}

func (m member) conflictsAt(name string) (count int) {
	info, _ := m.Info(corp)
	for _, c := range info.Conflicts {
		if c.Name == name+"."+corp+"." {
			count++
		}
	}
	return count
}

func TestEditsSeeWhatIsServedAfterACNAMEConflict(t *testing.T) {
	m := network(t, 1)[0]
	for i, c := range []struct {
		aliasWins           bool
		script, rcode, want string // want is the answer for type A
		conflicts           int
	}{
		{true, "equals x A 192.0.2.66", "NXRRSET", "b.", 1},
		{true, "unset x A 0.0.0.0; equals x CNAME b.", "NOERROR", "b.", 1},
		{true, "add x A 192.0.2.2", "NOERROR", "b.", 1},
		{true, "add x CNAME b.", "NOERROR", "b.", 0},
		{true, "add x CNAME c.", "NOERROR", "c.", 0},
		{true, "remove x CNAME b.", "NOERROR", "NXDOMAIN", 0},
		{true, "remove x CNAME b.; add x A 192.0.2.2", "NOERROR", "192.0.2.2", 0},
		{true, "remove x A 192.0.2.66", "NOERROR", "b.", 1},
		{false, "equals x CNAME b.", "NXRRSET", "192.0.2.66", 1},
		{false, "add x A 192.0.2.2", "NOERROR", "192.0.2.2 192.0.2.66", 0},
		{false, "remove x A 192.0.2.66", "NOERROR", "NXDOMAIN", 0},
		{false, "clear x A 0.0.0.0", "NOERROR", "NXDOMAIN", 0},
	} {
		name := fmt.Sprint("x", i)
		if c.aliasWins {
			m.ok(nil, errors.Join(m.forge(m.self, name, address(66)), m.forgeType(m.self, name, dns.TypeCNAME, alias())))
		} else {
			m.ok(nil, errors.Join(m.forgeType(m.self, name, dns.TypeCNAME, alias()), m.forge(m.self, name, address(66))))
		}
		rcode := m.send(strings.ReplaceAll(c.script, " x ", " "+name+" "))
		if got := lookup(m.View(Everything), name+" A"); rcode != c.rcode || got != c.want || m.conflictsAt(name) != c.conflicts {
			t.Errorf("%+v: %s, %s, %d conflicts", c, rcode, got, m.conflictsAt(name))
		}
	}
	m.ok(nil, m.set("x0 CNAME c."))
	m.ok(nil, m.Remove(corp, types.Selection{Name: "x1", Type: "A"}))
	if m.expect("x1 A", "b."); m.conflictsAt("x0")+m.conflictsAt("x1") > 0 {
		t.Error("the commands have not ended the conflicts")
	}
}

func TestRemovingAWriterDoesNotTurnACNAMEConflict(t *testing.T) {
	members := team(t, 2, 1)
	owner, writer := members[0], members[1]
	writer.ok(nil, writer.set("x A 192.0.2.66"))
	settle(writer, owner)
	owner.ok(nil, owner.forgeType(owner.self, "x", dns.TypeCNAME, alias()))
	owner.dismiss(writer)
	owner.expect("x A", "b.")
}

func TestAnImportThatFailsHalfWayIsUndone(t *testing.T) {
	m := network(t, 1)[0]
	m.ok(nil, errors.Join(m.set("changed A 192.0.2.2"), m.set("deleted A 192.0.2.3"), m.set("alias A 192.0.2.66")))
	m.ok(nil, m.forgeType(m.self, "alias", dns.TypeCNAME, alias()))
	m.update()
	records := func() string {
		all, err := m.Records(corp, types.Selection{})
		m.ok(nil, err)
		return fmt.Sprint(all[0].Data[:20], all[1:]) // not the serial
	}
	before, serial, batches := records(), m.serial(), 0
	m.refuse(func([]blockchain.Change) error {
		if batches++; batches == 2 {
			return merge.OverLimit
		}
		return nil
	})
	file := fmt.Sprintf("@ SOA other mail 9000000 1 1 1 1\n@ NS other\nalias CNAME b.\nchanged 5 A 192.0.2.9\n$GENERATE 1-%d h$ A 192.0.2.9", MaxAtomic)
	m.leaveRoom(MaxAtomic - 1)
	if _, err := m.Import(corp, []byte(file), true); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), "has room for") || batches != 0 {
		t.Errorf("what cannot fit took %d transactions: %v", batches, err)
	}
	m.leaveRoom(MaxAtomic)
	if _, err := m.Import(corp, []byte(file), true); !errors.Is(err, merge.OverLimit) || batches != 3 {
		t.Errorf("%d transactions: %v", batches, err)
	}
	if after := records(); after != before || m.serial() != serial+2*MaxAtomic {
		t.Errorf("the serial went from %d to %d, and the records from\n%s\nto\n%.2000s", serial, m.serial(), before, after)
	}
}
