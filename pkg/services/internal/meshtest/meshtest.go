// Package meshtest runs members, and servers for them to reach, inside a test's process.
package meshtest

import (
	"context"
	"net"
	"testing"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/services"
)

// Member is a node and its mesh.
type Member struct {
	*services.Local
	Node   *node.Node
	Ledger *blockchain.Ledger
}

// Start runs a network of members with these names until the test ends.
func Start(t testing.TB, names ...string) []*Member {
	t.Helper()
	network := nodetest.NewNetwork(t)
	var members []*Member
	for _, name := range names {
		n := network.Start(name)
		mesh, err := services.Start(n)
		Must(t, err)
		t.Cleanup(func() { _ = mesh.Close() })
		members = append(members, &Member{Local: mesh, Node: n, Ledger: nodetest.Ledger(n)})
	}
	return members
}

// Control returns a connection like one through the member's control socket.
func (m *Member) Control(context.Context) (net.Conn, error) {
	near, far := net.Pipe()
	m.ServeControl(far)
	return near, nil
}

// Remote returns the member's mesh as another process has it.
func (m *Member) Remote(t testing.TB) *services.Remote {
	remote := services.NewRemote(m.Control)
	t.Cleanup(func() { _ = remote.Close() })
	return remote
}

// Await returns an entry as soon as mesh finds it.
func Await(t testing.TB, mesh services.Mesh, kind services.Kind, name string) (e services.Entry) {
	t.Helper()
	nodetest.Wait(t, "the entry "+name, func() bool {
		var err error
		e, err = mesh.Lookup(t.Context(), kind, name)
		return err == nil
	})
	return e
}
