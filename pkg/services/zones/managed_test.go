package zones

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// managed is a managed network. No node is an admin unless a test appoints it.
type managed struct {
	t     *testing.T
	nodes *nodetest.Network
	root  crypto.PrivKey
	all   []member // that are running
	dirs  map[peer.ID]string
}

// newManaged starts members, of which the first owns corp with a record at www. All have the grant for it.
func newManaged(t *testing.T, count int) *managed {
	t.Parallel()
	w := &managed{t: t, nodes: nodetest.NewNetwork(t), dirs: map[peer.ID]string{}}
	w.root, _, _ = crypto.GenerateEd25519Key(nil)
	id, _ := peer.IDFromPrivateKey(w.root)
	w.nodes.Token.Admin = id.String()
	for range count {
		w.join()
	}
	w.grant(w.all[0], "any")
	w.all[0].ok(w.all[0].Import(corp, []byte(head+"www A 192.0.2.1"), false))
	settle(w.all...)
	return w
}

// join starts a new member, which links with those that are running.
func (w *managed) join() member {
	dir := w.t.TempDir()
	m := w.launch(dir)
	w.dirs[m.self] = dir
	first := append(slices.Clone(w.all), m)[0]
	w.decide(first, w.root, func(a roster.Admin) (*roster.Statement, error) { return a.Pin(m.self, "", nil) })
	m.hear(first)
	for _, other := range w.all {
		other.hear(first)
	}
	w.nodes.Stop(m.node)
	m.Close()
	return w.resume(m)
}

func (w *managed) launch(dir string) member {
	return start(w.t, w.nodes.StartAlone(fmt.Sprint("node", len(w.dirs)), w.nodes.State(dir)))
}

func (w *managed) stop(m member) {
	w.all = slices.DeleteFunc(slices.Clone(w.all), func(other member) bool { return other.self == m.self })
	m.Close()
	w.nodes.Stop(m.node)
}

// resume starts a member again, and waits until it has caught up.
func (w *managed) resume(m member) member {
	m = start(w.t, w.nodes.Start(m.node.Name(), w.nodes.State(w.dirs[m.self])))
	w.all = append(w.all, m)
	return m
}

func (m member) roster() *roster.Roster {
	directory, err := m.node.Trust().Directory()
	m.ok(nil, err)
	return directory.Roster()
}

// hear gives a member the statements that another has.
func (m member) hear(from member) {
	for _, s := range from.roster().Statements() {
		_ = m.node.Trust().Submit(s.Text()) // it may have a later one
	}
}

// decide signs a statement on a member.
func (w *managed) decide(on member, key crypto.PrivKey, sign func(roster.Admin) (*roster.Statement, error)) {
	w.t.Helper()
	admin, err := on.roster().Admin(key, time.Now())
	on.ok(nil, err)
	s, err := sign(admin)
	on.ok(nil, err)
	on.ok(nil, on.node.Trust().Submit(s.Text()))
}

func (w *managed) endorse(on member, key crypto.PrivKey, hashes ...roster.ID) {
	w.t.Helper()
	w.decide(on, key, func(a roster.Admin) (*roster.Statement, error) { return a.Endorse(hashes) })
}

// preserve does what an admin's command does after each decision.
func (w *managed) preserve(on member) {
	w.t.Helper()
	due, err := on.Preserve()
	if on.ok(nil, err); due.Hashes != nil {
		w.endorse(on, w.root, due.Hashes...)
	}
	w.settle()
}

// settle waits until the running members have one roster and one ledger, and have no more to do.
func (w *managed) settle() {
	w.t.Helper()
	nodetest.Wait(w.t, "one view", func() bool {
		first := w.all[0]
		root, digest := first.ledger.Summary().Root, first.roster().Digest()
		return !slices.ContainsFunc(w.all, func(m member) bool {
			same := m.ledger.Summary().Root == root && m.roster().Digest() == digest
			m.update()
			return !same || m.ledger.Summary().Root != root
		})
	})
}

func (w *managed) grant(on member, to ...string) {
	w.t.Helper()
	w.decide(on, w.root, func(a roster.Admin) (*roster.Statement, error) {
		return a.Apply(on.self, fmt.Sprintf("grants: {zones: {%s: [%s]}}", corp, strings.Join(to, ",")), nil)
	})
	w.preserve(on)
}

// revokeOnly is a revocation by a release that knows of no archives.
func (w *managed) revokeOnly(on, revoked member) {
	w.t.Helper()
	w.stop(revoked)
	w.decide(on, w.root, func(a roster.Admin) (*roster.Statement, error) { return a.Revoke(revoked.self, "") })
}

func (w *managed) revoke(on, revoked member) {
	w.t.Helper()
	w.revokeOnly(on, revoked)
	w.preserve(on)
}

func (w *managed) appoint(m member) {
	w.decide(m, w.root, func(a roster.Admin) (*roster.Statement, error) { return a.Appoint(m.self) })
	w.settle()
}

// handOver has an admin's key hand corp over, and waits for the new owner.
func (w *managed) handOver(on member, key crypto.PrivKey, wanted Handover) {
	w.t.Helper()
	wanted.ByAdmin = true
	hash, err := on.HandOver(corp, wanted)
	on.ok(nil, err)
	w.endorse(on, key, hash)
	w.awaitOwner(wanted.To)
}

func (w *managed) awaitOwner(owner peer.ID) {
	w.t.Helper()
	for _, m := range w.all {
		nodetest.Wait(w.t, "the owner on "+m.node.Name(), func() bool { return m.info().Owner == types.PeerID(owner) })
	}
	w.settle()
}

func (w *managed) expect(question, want string) {
	w.t.Helper()
	for _, m := range w.all {
		m.expect(question, want)
	}
}

func (m member) info() types.Zone {
	info, _ := m.Info(corp)
	return info
}

// impatient has a member do at once what it would do after a while.
func (m member) impatient() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.upkeep = upkeep{}
	m.upkeep.schedule()
}
