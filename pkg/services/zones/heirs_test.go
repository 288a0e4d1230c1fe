package zones

import (
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

func TestSuccessorsGetZonesAndRoles(t *testing.T) {
	w := newManaged(t, 5)
	owner, writer, admin, nextOwner, nextWriter := w.all[0], w.all[1], w.all[2], w.all[3], w.all[4]
	w.grant(admin, owner.self.String())
	w.appoint(admin)
	owner.ok(owner.Appoint(corp, Writer, writer.self))
	owner.ok(owner.Sign(corp))
	w.settle()
	writer.ok(nil, writer.set("mail A 192.0.2.2"))
	w.settle()
	ds := admin.info().DS

	for _, pair := range [][2]member{{owner, nextOwner}, {writer, nextWriter}} {
		w.stop(pair[0])
		w.decide(admin, w.root, func(a roster.Admin) (*roster.Statement, error) {
			return a.PinOn(pair[1].self, "", roster.Terms{Replaces: []peer.ID{pair[0].self}})
		})
		admin.impatient()
		w.awaitOwner(nextOwner.self)
	}
	nodetest.Wait(t, "the writer's successor", func() bool {
		return slices.Equal(nextWriter.info().Writers, []types.PeerID{types.PeerID(nextWriter.self)})
	})
	nextWriter.ok(nil, nextWriter.set("new A 192.0.2.3"))
	w.settle()
	w.expect("www A", "192.0.2.1")
	w.expect("mail A", "192.0.2.2")
	w.expect("new A", "192.0.2.3")
	if signers := admin.signers(); !slices.Contains(signers, ds) {
		t.Errorf("the zone is signed by %v, and its parent has %s", signers, ds)
	}
}
