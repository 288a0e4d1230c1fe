//go:build !race

package trust

import (
	"errors"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/sim"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	ledgerpolicy "github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// simNode is the real guard over a simulated node, for which it is the Links and the ledgerWriter.
type simNode struct {
	*sim.Node
	key   crypto.PrivKey
	guard *managed
	seen  *view // at the last check
}

func (s *schedule) newKey() (crypto.PrivKey, peer.ID) {
	var seed [32]byte
	for i := range seed {
		seed[i] = byte(s.Rand.Uint32())
	}
	key, _, err := crypto.GenerateEd25519Key(rand.NewChaCha8(seed))
	return key, must(peer.IDFromPrivateKey(must(key, err)))
}

// add starts a node that holds the token, and asks for an address.
func (s *schedule) add() *simNode {
	key, id := s.newKey()
	n := &simNode{key: key}
	g := must(New(Config{Network: s.token, Key: key, Logger: zap.NewNop()}))
	g.links, g.managed.clock, n.guard, n.seen = n, s.Wall, g.managed, g.managed.view.Load()
	c := blockchain.Config{Network: s.token.ID(), Policies: blockchain.Registry{}}
	g.Govern(&c)
	n.Node = s.AddAs(id, replica.Config{
		Network: c.Network, Mode: c.Mode, Lease: 10 * time.Second, Permit: c.Permit,
		Policies: must(ledgerpolicy.Builtin(c.Network).With(c.Policies)),
	})
	s.nodes, s.byID[id] = append(s.nodes, n), n
	n.Start()
	address := net.IPv4(10, 1, 0, byte(len(s.nodes))).String()
	machine := must(blockchain.Marshal(protocol.Machine{PeerID: id.String(), Address: address}))
	if err := n.Hold(entry.Name{Bucket: protocol.MachinesBucket, Key: address}, machine); err != nil {
		panic(err)
	}
	return n
}

// meet runs the admission exchange. Its two ends take turns, so it has one outcome.
func (s *schedule) meet(dialler, listener *sim.Node) bool {
	// Outsiders keep dialling, and checking their signatures anew would take most of the time.
	views := [2]*view{s.byID[dialler.ID].guard.view.Load(), s.byID[listener.ID].guard.view.Load()}
	if s.refused[views] {
		return false
	}
	a, b := net.Pipe()
	var answer error
	var far sync.WaitGroup
	far.Go(func() {
		defer b.Close()
		answer = s.byID[listener.ID].guard.vet(protocol.AdmissionStream{Stream: b}, dialler.ID)
	})
	err := s.byID[dialler.ID].guard.vet(protocol.AdmissionStream{Stream: a, Dialler: true}, listener.ID)
	_ = a.Close()
	far.Wait()
	s.refused[views] = errors.Join(err, answer) != nil
	return !s.refused[views]
}

// work does what managed.run does.
func (n *simNode) work(republish bool) {
	if !n.Running() {
		return
	}
	n.guard.expire()
	select {
	case <-n.guard.wake:
		n.guard.enforce(n, n.guard.view.Load())
	default:
	}
	if republish {
		n.guard.republish(n)
	}
}

func (n *simNode) roster() *roster.Roster { return n.guard.view.Load().roster }

// trail returns the statements behind the events that a newcomer beside n would list.
func (n *simNode) trail() (statements []roster.ID) {
	for _, e := range must(n.guard.Directory()).Audit(new(roster.Journal), nil) {
		statements = append(statements, e.Statement)
	}
	return statements
}

func (n *simNode) admits(other *simNode) bool { return n.guard.Admit(other.ID) == nil }

func (n *simNode) Links() []link.Info { return make([]link.Info, len(n.Neighbours())) }

func (n *simNode) Readmit() {
	for _, other := range n.Neighbours() {
		if n.guard.Admit(other.ID) != nil {
			n.HangUp(other)
		}
	}
}

func (n *simNode) GetKey(bucket, key string) (blockchain.Data, bool) {
	if held := n.Core.KeyState(entry.Name{Bucket: bucket, Key: key}).Holder(); held != nil && held.Owner != "" && !held.Deleted {
		return held.Value, true
	}
	return "", false
}

func (n *simNode) Put(bucket, key string, value blockchain.Data) error {
	return n.Write(replica.Write{Name: entry.Name{Bucket: bucket, Key: key}, Value: value})
}

func (n *simNode) Review(buckets ...string) {
	_ = n.Step(func() error { n.Core.Review(buckets...); return nil })
}

func (*simNode) SetLease(time.Duration) error { return nil }

func (n *simNode) Synced() <-chan struct{} {
	synced := make(chan struct{})
	if n.Core.Exchanged() {
		close(synced)
	}
	return synced
}
