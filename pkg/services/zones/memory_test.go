package zones

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/mudler/edgevpn/pkg/node/nodetest"
)

func (m member) stored() sighting {
	m.t.Helper()
	stored, err := loadMemory(m.node.State(), m.log)
	m.ok(nil, err)
	return stored.Known[corp]
}

func TestASightingWithoutAnIDKeepsItsSeniority(t *testing.T) {
	m := network(t, 1)[0]
	m.Close()
	m.ok(nil, os.WriteFile(m.node.State().Path(memoryFile), fmt.Appendf(nil,
		`{"version":1,"data":{"known":{"corp.example":{"owner":%q,"since":1700000000000}},"own":{}}}`, m.self), 0o600))
	m = start(t, m.node)
	if e, _ := m.edition(corp); e.known != 1700000000000 || m.stored().Since != e.known || m.stored().ID != e.ID {
		t.Errorf("the zone is known since %d, and stored as %+v", e.known, m.stored())
	}
	m.expect("www A", "192.0.2.1")
}

func TestProgressIsStoredAfterAWhileAndAtClose(t *testing.T) {
	m := network(t, 1)[0]
	saveIn := func(d time.Duration) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.memory.due = time.Now().Add(d)
	}
	isStored := func() bool { return uint32(m.stored().Sum) == m.serial() }

	saveIn(100 * time.Millisecond)
	m.ok(nil, m.set("a A 192.0.2.2"))
	nodetest.Wait(t, "the serial to be stored", isStored)

	saveIn(time.Hour)
	if m.ok(nil, m.set("b A 192.0.2.2")); isStored() {
		t.Error("a write has rewritten the file")
	}
	if m.ok(m.Create(Plan{Name: "other.example"})); !isStored() {
		t.Error("a new zone was not stored at once")
	}
	m.ok(nil, m.set("c A 192.0.2.2"))
	if m.ok(nil, m.Close()); !isStored() {
		t.Error("the serial was not stored at the end")
	}
}
