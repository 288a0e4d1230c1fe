package zones

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// refuse has a member's writes fail with what verdict returns.
func (m member) refuse(verdict func([]blockchain.Change) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.apply = func(changes ...blockchain.Change) error {
		if err := verdict(changes); err != nil {
			return err
		}
		return m.ledger.Apply(changes...)
	}
}

// dismiss removes a writer, and returns the sets that this left behind.
func (m member) dismiss(writer member) string {
	m.t.Helper()
	info, err := m.Dismiss(corp, Writer, writer.self)
	if err != nil || slices.Contains(info.Writers, types.PeerID(writer.self)) {
		m.t.Fatalf("the writers are %v: %v", info.Writers, err)
	}
	if info.LeftBehind == nil {
		return ""
	}
	var sets []string
	for _, set := range info.LeftBehind.Sets {
		sets = append(sets, strings.TrimSuffix(set.Name, corp+".")+set.Type)
	}
	slices.Sort(sets)
	return fmt.Sprint(info.LeftBehind.Count, sets)
}

// slack returns how many bytes a set's entry can still grow by.
func (m member) slack(set protocol.RecordSet) int {
	e, _ := m.snapshot(corp)
	set.Zone = e.ID
	value, _ := blockchain.Marshal(set)
	return entry.MaxValueSize - len(value)
}

func TestWhatAWriterClaimsToHaveSeenBindsNoOther(t *testing.T) {
	members := team(t, 3, 2)
	owner, liar, honest := members[0], members[1], members[2]
	padded := address(66)
	padded.Seen = map[string]uint64{"": 1, honest.self.String(): math.MaxUint64}
	padded.Seen[strings.Repeat("x", liar.slack(padded))] = 1
	delete(padded.Seen, "")
	liar.ok(nil, errors.Join(liar.forge(liar.self, "a", padded), liar.forge(liar.self, "b", padded)))
	settle(liar, owner, honest)

	if err := owner.set("a A 192.0.2.2"); err != nil {
		t.Error(err)
	}
	if left := owner.dismiss(liar); left != "" {
		t.Error(left)
	}
	settle(members...)
	honest.expect("b A", "192.0.2.66")
	honest.ok(nil, honest.set("b A 192.0.2.3"))
	if honest.expect("b A", "192.0.2.3"); len(honest.Warnings()) > 0 {
		t.Error(honest.Warnings())
	}
}

func TestRemovalLeavesBehindOnlyWhatItMust(t *testing.T) {
	members := team(t, 2, 1)
	owner, writer := members[0], members[1]
	full := protocol.RecordSet{Count: 1, Data: [][]byte{{}}}
	full.Data[0] = make([]byte, writer.slack(full)/4*3)
	owner.ok(owner.Set(corp, types.Selection{Name: "full", Type: "NULL", Data: []string{`\# 1 00`}}))
	writer.ok(nil, errors.Join(
		writer.set("own A 192.0.2.3"), writer.Remove(corp, types.Selection{Name: "www"}),
		writer.forgeType(writer.self, "full", dns.TypeNULL, full),
		writer.forgeType(writer.self, "@", dns.TypeNS, protocol.RecordSet{Count: 1}),
	))
	settle(writer, owner)
	if left := owner.dismiss(writer); left != "2 [NS full.NULL]" {
		t.Error(left)
	}
	owner.expect("own A", "192.0.2.3")
	owner.expect("www A", "NXDOMAIN")
	owner.expect("@ NS", "ns.corp.example.")
	owner.expect("full NULL", "\x00")
}

func TestRemovalGoesAheadWhenTheLedgerRefuses(t *testing.T) {
	members := team(t, 2, 1)
	owner, writer := members[0], members[1]
	writer.ok(nil, errors.Join(writer.set("own A 192.0.2.3"), writer.set("www A 192.0.2.3")))
	settle(writer, owner)
	hasty := true
	owner.refuse(func(changes []blockchain.Change) error {
		if changes[0].Bucket == protocol.ZoneRecordsBucket {
			return merge.OverLimit
		} else if hasty {
			hasty = false
			return merge.TooFast
		}
		return nil
	})
	if left := owner.dismiss(writer); left != "2 [own.A www.A]" {
		t.Error(left)
	}
	owner.expect("own A", "NXDOMAIN")
	owner.expect("www A", "192.0.2.1")

	owner.ok(owner.Appoint(corp, Writer, writer.self))
	owner.expect("own A", "192.0.2.3")
}

// leaveRoom lets a member's large changes have only so many more entries.
func (m member) leaveRoom(entries int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	probes := make([]blockchain.Change, replica.DefaultLimits().Owner.Entries)
	m.spare.Entries = m.ledger.Fitting(replica.Size{}, probes) - entries
}

func TestAFloodCostsTheOwnerNeitherItsRoomNorTheOlderSets(t *testing.T) {
	members := team(t, 2, 1)
	owner, writer := members[0], members[1]
	writer.ok(nil, errors.Join(writer.set("old A 192.0.2.3"), writer.set("www A 192.0.2.3")))
	writer.ok(writer.Import(corp, []byte("$GENERATE 1-200 flood$ A 192.0.2.66"), false))
	settle(writer, owner)
	owner.leaveRoom(1)
	if info, err := owner.Dismiss(corp, Writer, writer.self); err != nil || info.LeftBehind == nil || info.LeftBehind.Count != 200 || len(info.LeftBehind.Sets) != maxListed {
		t.Errorf("%+v, %v", info, err)
	}
	owner.expect("old A", "192.0.2.3")
	owner.expect("www A", "192.0.2.3")
}

func TestRemovingAWriterKeepsTheOrderThatItGave(t *testing.T) {
	members := team(t, 3, 2)
	owner, middle, last := members[0], members[1], members[2]
	middle.ok(nil, middle.set("www A 192.0.2.2"))
	settle(middle, owner, last)
	set := address(3) // written in sight of the second write alone
	set.Seen = map[string]uint64{middle.self.String(): math.MaxUint64}
	last.ok(nil, last.forge(last.self, "www", set))
	settle(last, owner)
	owner.dismiss(middle)
	if owner.expect("www A", "192.0.2.3"); owner.conflictsAt("www") > 0 {
		t.Error("the first and the third write are in conflict")
	}
}
