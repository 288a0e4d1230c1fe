package egress

import (
	"context"
	"io"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/services/internal/meshtest"
)

// scriptedExit dials nothing. It answers with its name, or refuses with the code that it is set to.
type scriptedExit struct {
	id      peer.ID
	ledger  *blockchain.Ledger
	refusal atomic.Pointer[protocol.RefusalCode]
	asked   atomic.Int32
}

// startExits returns exits by name, and the mesh of the first of them, once that knows them all.
func startExits(t *testing.T, names ...string) (services.Mesh, map[string]*scriptedExit) {
	t.Helper()
	t.Parallel()
	members, exits := meshtest.Start(t, names...), map[string]*scriptedExit{}
	for i, m := range members {
		e := &scriptedExit{id: m.Node.ID(), ledger: m.Ledger}
		exits[names[i]] = e
		meshtest.Go(t, func(ctx context.Context) error {
			return m.Serve(ctx, services.Offer{Entry: services.Entry{Kind: services.Exit}, Handle: func(_ context.Context, c *services.Conn) {
				e.asked.Add(1)
				if code := e.refusal.Load(); code != nil {
					_ = services.WriteVerdict(c, services.Refuse(*code, "scripted"))
				} else if services.WriteVerdict(c, nil) == nil {
					_, _ = io.WriteString(c, names[i])
				}
			}})
		})
		nodetest.Wait(t, "the exit "+names[i], func() bool {
			found, _ := members[0].Lookup(t.Context(), services.Exit, e.id.String())
			return found.OwnerName == names[i]
		})
	}
	return members[0], exits
}

// taken returns the name of the exit that a connection went through, or the code of its refusal.
func taken(t *testing.T, dial DialFunc) string {
	t.Helper()
	c, err := dial(t.Context(), "site.test:80")
	if err != nil {
		return string(services.CodeOf(err))
	}
	defer c.Close()
	name, err := io.ReadAll(c)
	meshtest.Must(t, err)
	return string(name)
}

func wantTaken(t *testing.T, dial DialFunc, want string) {
	t.Helper()
	if got := taken(t, dial); got != want {
		t.Fatalf("took %q, want %q", got, want)
	}
}

func TestAnAutomaticExitIsKeptUntilItFails(t *testing.T) {
	mesh, exits := startExits(t, "self", "a", "b")
	dial := ThroughExits(mesh, nil, zap.NewNop())
	first := taken(t, dial)
	second, remote := map[string]string{"a": "b", "b": "a"}[first]
	if !remote {
		t.Fatalf("took %q, want another member", first)
	}
	wantTaken(t, dial, first)

	exits[first].refusal.Store(new(protocol.RefusedForbidden))
	wantTaken(t, dial, "forbidden")
	if n := exits[second].asked.Load(); n != 0 {
		t.Errorf("a target that one exit forbids was taken to another, %d times", n)
	}

	exits[first].refusal.Store(new(protocol.RefusedNoRoute))
	wantTaken(t, dial, second)
	exits[first].refusal.Store(nil)
	wantTaken(t, dial, first)

	exits[first].refusal.Store(new(protocol.RefusedBusy))
	wantTaken(t, dial, second)
	exits[first].refusal.Store(nil)
	wantTaken(t, dial, second)

	exits[first].refusal.Store(new(protocol.RefusedBusy))
	exits[second].refusal.Store(new(protocol.RefusedBusy))
	wantTaken(t, dial, "self")
}

// holdNames has each exit claim its name, and waits until that stands for it.
func holdNames(t *testing.T, mesh services.Mesh, exits map[string]*scriptedExit) {
	t.Helper()
	for name, e := range exits {
		meshtest.Must(t, e.ledger.Put(protocol.NamesBucket, name, blockchain.Data(`{"PeerID":"`+e.id.String()+`"}`)))
	}
	nodetest.Wait(t, "the names to settle", func() bool {
		for name := range exits {
			if _, err := mesh.FindMember(t.Context(), name); err != nil {
				return false
			}
		}
		return true
	})
}

func TestOnlyChosenExitsAreUsedAndInOrder(t *testing.T) {
	mesh, exits := startExits(t, "self", "a", "b")
	if _, err := ThroughExits(mesh, []string{"b"}, zap.NewNop())(t.Context(), "site.test:80"); err == nil || !strings.Contains(err.Error(), exits["b"].id.String()) {
		t.Fatalf("a name that the exit only calls itself gives %v", err)
	}
	holdNames(t, mesh, exits)
	dial := ThroughExits(mesh, []string{"absent", "B", exits["a"].id.String()}, zap.NewNop())
	wantTaken(t, dial, "b")
	exits["b"].refusal.Store(new(protocol.RefusedBusy))
	wantTaken(t, dial, "a")
	exits["a"].refusal.Store(new(protocol.RefusedBusy))
	wantTaken(t, dial, "busy")
	wantTaken(t, ThroughExits(mesh, []string{"absent"}, zap.NewNop()), "missing")
}

func TestAnExitIsBlamedForSilenceOnlyIfAnotherGetsThrough(t *testing.T) {
	mesh, exits := startExits(t, "a", "b")
	dial := ThroughExits(mesh, []string{exits["a"].id.String(), exits["b"].id.String()}, zap.NewNop())
	exits["a"].refusal.Store(new(protocol.RefusedNoAnswer))
	exits["b"].refusal.Store(new(protocol.RefusedClosedPort))
	wantTaken(t, dial, "closed-port")
	exits["a"].refusal.Store(nil)
	exits["b"].refusal.Store(nil)
	wantTaken(t, dial, "a")

	exits["a"].refusal.Store(new(protocol.RefusedNoAnswer))
	wantTaken(t, dial, "b")
	exits["a"].refusal.Store(nil)
	wantTaken(t, dial, "b")
}

// fixedMesh finds the same member for every word.
type fixedMesh struct {
	services.Mesh
	member peer.ID
}

func (m *fixedMesh) FindMember(context.Context, string) (peer.ID, error) { return m.member, nil }

func TestAnAddressDoesNotMoveToAnotherExit(t *testing.T) {
	mesh, exits := &fixedMesh{member: "a"}, []services.Entry{{Owner: "a"}, {Owner: "b"}}
	p := &picker{mesh: mesh, chosen: []string{"10.1.0.2"}}
	if picked, err := p.choose(t.Context(), exits); err != nil || picked[0].Owner != "a" {
		t.Fatalf("got %v, %v", picked, err)
	}
	for member, reason := range map[peer.ID]string{"b": "has gone to another member", "c": "offline or no exit"} {
		mesh.member = member
		_, err := p.choose(t.Context(), exits)
		meshtest.WantRefusal(t, err, protocol.RefusedMissing, reason)
	}
}
