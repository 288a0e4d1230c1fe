package platform

import (
	"encoding/json"
	"net"
	"net/netip"
	"slices"
	"testing"

	"go.uber.org/zap"
)

func TestAListenerOnLoopbackExemptsNoPort(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	if port := netip.MustParseAddrPort(l.Addr().String()).Port(); slices.Contains(readConnections().listening, port) {
		t.Errorf("connections from port %d pass for a server's", port)
	}
}

type memoryStore struct{ text []byte }

func (m *memoryStore) Save(r RoutingRecord) (err error) {
	m.text, err = json.Marshal(r)
	return err
}

func (m *memoryStore) Remove() error {
	m.text = nil
	return nil
}

func (m *memoryStore) load(t *testing.T) (r RoutingRecord) {
	if m.text != nil {
		must(t, json.Unmarshal(m.text, &r))
	}
	return r
}

func TestFormerInterfacesStayOnRecordThroughStartsThatFail(t *testing.T) {
	var stored memoryStore
	for _, start := range []struct {
		tunnel string
		former []string
	}{{"a", nil}, {"b", []string{"a"}}, {"b", []string{"a"}}, {"c", []string{"a", "b"}}, {"a", []string{"b", "c"}}} {
		r := newParameters(start.tunnel, stored.load(t), &stored, zap.NewNop())
		if must(t, r.note(start.tunnel, nil)); !slices.Equal(r.Former, start.former) {
			t.Errorf("a start on %s would remove the tables of %v, and not of %v", start.tunnel, r.Former, start.former)
		}
	}
}
