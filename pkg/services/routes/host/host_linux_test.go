package host

import (
	"fmt"
	"net"
	"net/netip"
	"os"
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

func TestARecordWithoutPresentInterfacesOpensWhole(t *testing.T) {
	dir := &state.Dir{Slot: state.Slot{Folder: t.TempDir()}}
	must(t, os.WriteFile(dir.Path(stateFile), fmt.Appendf(nil, `{"version":1,"data":{"kernel":%q,"interface":"edgevpn0","changes":[
		{"name":"net/ipv4/conf/all/accept_redirects","value":"1","with":"net/ipv4/ip_forward"},{"name":"net/ipv4/ip_forward","value":"0"}],
		"apart":{"net/ipv4/ip_forward":["eth0","br0"]}}}`, thisKernel()), 0o600))
	r, err := loadParameters("edgevpn0", dir, zap.NewNop())
	must(t, err)
	changes, links := []change{{parameter{redirects4, "1"}, forwarding4}, {parameter: parameter{forwarding4, "0"}}}, []string{"eth0", "br0"}
	if r.Interface != "edgevpn0" || !slices.Equal(r.Changes, changes) || !slices.Equal(r.Apart[forwarding4], links) || !slices.Equal(r.Present[forwarding4], links) {
		t.Errorf("it reads as %+v", r)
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
