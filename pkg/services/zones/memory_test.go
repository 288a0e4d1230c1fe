package zones

import (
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
