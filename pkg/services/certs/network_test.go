package certs

import (
	"crypto/x509"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

func TestMain(m *testing.M) { nodetest.Main(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// noTunnel lets a node hold a host name.
type noTunnel struct{}

func (noTunnel) Subnet() netip.Prefix     { return netip.Prefix{} }
func (noTunnel) OnLAN(netip.Addr) bool    { return false }
func (noTunnel) Changed() <-chan struct{} { return nil }

// world is a managed network, whose first member is an admin.
type world struct {
	t       *testing.T
	nodes   *nodetest.Network
	root    crypto.PrivKey
	admin   *member
	running []*member
	joined  int
}

type member struct {
	*Service
	name, dir string
	id        peer.ID
	ahead     atomic.Int64 // of its clock
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{t: t, nodes: nodetest.NewNetwork(t)}
	w.root, _, _ = crypto.GenerateEd25519Key(nil)
	w.nodes.Token.Admin = must(peer.IDFromPrivateKey(w.root)).String()
	w.admin = w.join("admin", true)
	w.appoint(w.admin)
	return w
}

// admit starts a new member that has no address, and whose name an admin may confirm.
func (w *world) admit(name string, confirmed bool) *member {
	m := &member{name: name, dir: w.t.TempDir()}
	n := w.nodes.StartAlone(name, w.nodes.State(m.dir))
	m.id = n.ID()
	signer := n
	if len(w.running) > 0 {
		signer = w.running[0].node
	}
	w.decideOn(signer, func(a roster.Admin) (*roster.Statement, error) {
		return a.Pin(m.id, map[bool]string{true: name}[confirmed], nil)
	})
	hear(n, signer)
	w.nodes.Stop(n)
	w.resume(m)
	return m
}

// join is admit for a member with an address, and so with a name in DNS.
func (w *world) join(name string, confirmed bool) *member {
	m := w.admit(name, confirmed)
	w.joined++
	address := fmt.Sprint("10.1.0.", w.joined)
	machine := must(blockchain.Marshal(protocol.Machine{PeerID: m.id.String(), Hostname: name, Address: address}))
	w.ok(nodetest.Ledger(m.node).Put(protocol.MachinesBucket, address, machine))
	for _, other := range w.running {
		nodetest.Wait(w.t, other.name+" to hear of "+name, func() bool { return other.names.Directory().HostName(m.id) == name })
	}
	return m
}

func (w *world) resume(m *member) {
	n := w.nodes.Start(m.name, w.nodes.State(m.dir))
	now := func() time.Time { return time.Now().Add(time.Duration(m.ahead.Load())) }
	m.Service = must(start(n, must(dns.Join(n, noTunnel{})), nil, now))
	w.running = append(w.running, m)
	w.t.Cleanup(func() { // before its folder is removed
		if slices.Contains(w.running, m) {
			w.stop(m)
		}
	})
}

func (w *world) stop(m *member) {
	w.running = slices.DeleteFunc(w.running, func(other *member) bool { return other == m })
	w.ok(m.Close())
	w.ok(m.names.Close())
	w.nodes.Stop(m.node)
}

func (w *world) ok(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) wantError(err error, want string) {
	w.t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		w.t.Fatalf("want an error that says %q, got %v", want, err)
	}
}

func hear(n, from *node.Node) {
	for _, s := range must(from.Trust().Directory()).Roster().Statements() {
		_ = n.Trust().Submit(s.Text()) // it may have a later one
	}
}

// decideOn signs with the first admin key, and tells every node that runs.
func (w *world) decideOn(n *node.Node, sign func(roster.Admin) (*roster.Statement, error)) {
	w.ok(n.Trust().Submit(must(sign(must(must(n.Trust().Directory()).Roster().Admin(w.root, time.Now())))).Text()))
	for _, m := range w.running {
		hear(m.node, n)
	}
}

func (w *world) decide(sign func(roster.Admin) (*roster.Statement, error)) {
	w.decideOn(w.running[0].node, sign)
}

func (w *world) appoint(m *member) {
	w.decide(func(a roster.Admin) (*roster.Statement, error) { return a.Appoint(m.id) })
}

func (w *world) apply(policy string) {
	w.decide(func(a roster.Admin) (*roster.Statement, error) { return a.Apply(w.admin.id, policy, nil) })
}

func (m *member) authority() *authority { return must(m.view()).authority }

// serves returns why the member has no certificate for a label that verifies under a root, by its own clock.
func (w *world) serves(m *member, label string, under *authority) error {
	name, err := m.HostName(label)
	if err != nil {
		return err
	}
	c, err := m.Certificate(w.t.Context(), name)
	if err != nil {
		return err
	} else if under == nil {
		under = m.authority()
	}
	options := x509.VerifyOptions{DNSName: name, CurrentTime: m.now(), Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	options.Roots.AddCert(under.root.Standard)
	options.Intermediates.AddCert(must(x509.ParseCertificate(c.Certificate[1])))
	_, err = c.Leaf.Verify(options)
	return err
}

// waitServes waits for the admins' nodes to be in reach, and for a renewal that is under way.
func (w *world) waitServes(m *member, label string, under *authority) {
	w.t.Helper()
	nodetest.Wait(w.t, m.name+" to have a certificate", func() bool { return w.serves(m, label, under) == nil })
}
