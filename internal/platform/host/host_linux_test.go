package host

import (
	"net"
	"net/netip"
	"slices"
	"testing"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/node/state"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAListenerOnLoopbackExemptsNoPort(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	if port := netip.MustParseAddrPort(l.Addr().String()).Port(); slices.Contains(readSockets().listening, port) {
		t.Errorf("connections from port %d pass for a server's", port)
	}
}

func TestFormerInterfacesStayOnRecordThroughStartsThatFail(t *testing.T) {
	dir := &state.Dir{Slot: state.Slot{Folder: t.TempDir()}}
	for _, start := range []struct {
		tunnel string
		former []string
	}{{"a", nil}, {"b", []string{"a"}}, {"b", []string{"a"}}, {"c", []string{"a", "b"}}, {"a", []string{"b", "c"}}} {
		r, err := loadParameters(start.tunnel, dir, zap.NewNop())
		must(t, err)
		if must(t, r.note(start.tunnel, nil)); !slices.Equal(r.Former, start.former) {
			t.Errorf("a start on %s would remove the tables of %v, and not of %v", start.tunnel, r.Former, start.former)
		}
	}
}
