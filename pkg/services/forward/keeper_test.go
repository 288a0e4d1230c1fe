package forward

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/services/internal/meshtest"
)

func newDir(t *testing.T) *state.Dir {
	dir, err := state.Open(t.TempDir(), protocol.NetworkID{1}, state.RoleVPN)
	meshtest.Must(t, err)
	t.Cleanup(func() { _ = dir.Close() })
	return dir
}

func keep(t *testing.T, mesh services.Mesh, dir *state.Dir) *Keeper {
	k, err := Keep(mesh, dir, zap.NewNop())
	meshtest.Must(t, err)
	t.Cleanup(func() { _ = k.Close() })
	return k
}

func TestAKeptOfferComesBackUntilItIsRemoved(t *testing.T) {
	t.Parallel()
	m, dir := meshtest.Start(t, "owner"), newDir(t)
	offer := types.Forward{Kind: types.ForwardOffer, Name: "s", Address: meshtest.ServeTCP(t, func(c *net.TCPConn) { _, _ = io.WriteString(c, "hello"); _ = c.Close() })}
	k := keep(t, m[0], dir)
	for range 2 {
		_, err := k.Add(t.Context(), offer)
		meshtest.Must(t, err)
	}
	if _, err := k.Add(t.Context(), types.Forward{Kind: types.ForwardOffer, Name: "s", Address: "1"}); err == nil || !strings.Contains(err.Error(), "service-remove s "+offer.Address) {
		t.Errorf("a second offer of the name: %v", err)
	}
	meshtest.Must(t, k.Close())

	k = keep(t, m[0], dir)
	if got := k.List(t.Context()); len(got) != 1 || got[0] != (types.ForwardStatus{Forward: offer}) {
		t.Errorf("after a restart: %v", got)
	}
	if got, err := io.ReadAll(meshtest.DialTCP(t, connectTCP(t, m[0], "s", zap.NewNop()))); string(got) != "hello" {
		t.Errorf("got %q, %v", got, err)
	}
	meshtest.WantRefusal(t, k.Remove("s", "2"), protocol.RefusedMissing, "service-list")
	meshtest.Must(t, k.Remove("s", ""))
	if _, offered := m[0].Ledger.GetKey(protocol.ServicesBucket, "s"); offered {
		t.Error("the name is still offered")
	}
	if got := keep(t, m[0], dir).List(t.Context()); len(got) != 0 {
		t.Errorf("after removal and a restart: %v", got)
	}
}

func TestAKeptPortThatIsTakenIsTriedAgain(t *testing.T) {
	t.Parallel()
	m, dir, other := meshtest.Start(t, "caller"), newDir(t), meshtest.Listen(t)
	connect := types.Forward{Kind: types.ForwardConnect, Name: "s", Address: other.Addr().String()}
	k := keep(t, m[0], dir)
	if _, err := k.Add(t.Context(), connect); err == nil || !strings.Contains(err.Error(), "cannot listen") || len(k.List(t.Context())) > 0 {
		t.Errorf("a new forward on a port that is taken: %v, and the list %v", err, k.List(t.Context()))
	}

	meshtest.Must(t, state.Save(dir, stateFile, stateVersion, []types.Forward{connect}))
	k = keep(t, m[0], dir)
	if w := k.Warnings(); len(w) != 1 || !strings.Contains(w[0].Message, "cannot listen on "+connect.Address) {
		t.Errorf("warnings: %v", w)
	}
	meshtest.Must(t, other.Close())
	nodetest.Wait(t, "the port to be taken over", func() bool { return len(k.Warnings()) == 0 })
}

func TestAKeeperRefusesBadInputAndReportsBadFiles(t *testing.T) {
	t.Parallel()
	m, dir := meshtest.Start(t, "node"), newDir(t)
	meshtest.Must(t, os.WriteFile(dir.Path(stateFile), []byte(`{"version":2}`), 0o600))
	if _, err := Keep(m[0], dir, zap.NewNop()); !errors.Is(err, state.ErrVersion) {
		t.Errorf("a later release's file: %v", err)
	}
	meshtest.Must(t, os.WriteFile(dir.Path(stateFile), nil, 0o600))
	k := keep(t, m[0], dir)
	for f, reason := range map[types.Forward]string{
		{Kind: "both", Name: "s", Address: "1"}:               "no kind of forward",
		{Kind: types.ForwardOffer, Name: "a b", Address: "1"}: "not a valid name",
		{Kind: types.ForwardConnect, Name: "s", Address: "0"}: "not an address",
	} {
		_, err := k.Add(t.Context(), f)
		meshtest.WantRefusal(t, err, protocol.RefusedInvalid, reason)
	}
	if w := k.Warnings(); len(w) != 1 || !strings.Contains(w[0].Message, "forwards.json is damaged") {
		t.Errorf("warnings: %v", w)
	}
}
